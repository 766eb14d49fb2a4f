"""The time to a given cost, beside Ceres and SciPy. Ours includes taking the arrays and sorting the factors."""

import ctypes
import functools
import importlib.util
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import figures, tables
from benchmarks.compilers import BenchmarkError
from benchmarks.figures import Aim, Figure
from benchmarks.solvers.runs import HERE, Run, check_cost, check_result, cost_of, fastest, pointer, timed
from forgeline.run.runtime_library import runtime
from generators.bundle import bal
from generators.bundle.bundle import bundle

_CERES_SETTINGS = {
    "dense Schur": (b"DENSE_SCHUR", 0),
    "sparse Schur": (b"SPARSE_SCHUR", 0),
    "iterative Schur": (b"ITERATIVE_SCHUR", 0),
    "iterative explicit Schur": (b"ITERATIVE_SCHUR", 1),
}


def _with_angles(cameras: bal.Array) -> bal.Array:
    sines = np.maximum(np.linalg.norm(cameras[:, :3], axis=1, keepdims=True), 1e-300)
    return np.hstack([cameras[:, :3] / sines * 2 * np.arctan2(sines, cameras[:, 3:4]), cameras[:, 4:]])


def _ceres_library(folder: Path) -> ctypes.CDLL | None:
    library = folder / "libceres_driver.so"
    if not library.exists():
        # Debian's Ceres aligns Eigen's types to 16 bytes, whatever this processor could do.
        flags = ["-O3", "-march=native", "-DNDEBUG", "-DEIGEN_MAX_ALIGN_BYTES=16", "-I/usr/include/eigen3"]
        command = ["c++", *flags, "-shared", "-fPIC", HERE / "ceres_driver.cc", "-o", library, "-lceres", "-lglog"]
        if subprocess.run(command, check=False).returncode:  # type: ignore[arg-type]
            print("Ceres is left out: it needs libceres-dev")
            return None
    return ctypes.CDLL(str(library))


def _ceres(library: ctypes.CDLL, problem: bal.Problem, setting: tuple[bytes, int], threads: int, goal: float) -> Run:
    cameras, points, results = _with_angles(problem.cameras), problem.points.copy(), np.zeros(4)
    variables = (len(cameras), pointer(cameras), len(points), pointer(points))
    observations = (len(problem.pixels), *map(pointer, problem[2:]))
    library.solve(*variables, *observations, *setting, threads, ctypes.c_double(goal), pointer(results))
    return Run(results[3], results[0], results[1], int(results[2]))


def _scipy(problem: bal.Problem, goal: float) -> Run:
    """As its cookbook does it: a trust region, with sparse differences and scaled variables."""
    from scipy import optimize, sparse

    split, count = len(problem.cameras) * 9, len(problem.pixels)
    by_camera, by_point = problem.camera_indices.astype(int), problem.point_indices.astype(int)
    columns = np.hstack([by_camera[:, None] * 9 + np.arange(9), split + by_point[:, None] * 3 + np.arange(3)])
    pattern = sparse.csr_matrix((np.ones(count * 24), (np.arange(count * 24) // 12, columns.repeat(2, 0).ravel())))

    def residuals(x: bal.Array) -> bal.Array:
        cameras, points = bal.with_quaternions(x[:split].reshape(-1, 9)), x[split:].reshape(-1, 3)
        return np.ravel(bal.project(cameras[by_camera], points[by_point]) - problem.pixels)

    def stop_at_goal(intermediate_result: Any) -> None:
        if intermediate_result.cost <= goal:
            raise StopIteration

    first, start = np.concatenate([_with_angles(problem.cameras).ravel(), problem.points.ravel()]), time.perf_counter()
    options = {"x_scale": "jac", "ftol": 1e-4, "callback": stop_at_goal}
    result = optimize.least_squares(residuals, first, jac_sparsity=pattern, **options)
    return Run(time.perf_counter() - start, cost_of(problem), result.cost, result.njev)


def _ours(problem: bal.Problem, dtype: str, goal: float) -> Run:
    with bundle(dtype=dtype) as solver:

        def load_and_solve() -> Any:
            problem.load_into(solver)
            return solver.solve(target_cost=goal)

        run = timed(load_and_solve)
        check_result(solver, run, problem)
    return run


def compare(
    subject: str,
    problem: bal.Problem,
    goal: float,
    thread_counts: Sequence[int],
    peers: Sequence[str],
    folder: Path,
    rounds: int,
) -> None:
    ceres = _ceres_library(folder) if "ceres" in peers else None
    has_scipy = "scipy" in peers and importlib.util.find_spec("scipy")
    once = {"SciPy": _scipy(problem, goal)} if has_scipy else {}
    for threads in thread_counts:
        runtime().fl_set_num_threads(threads)
        sides: dict[str, Callable[[], Run]] = {
            f"Forgeline, {dtype}": functools.partial(_ours, problem, dtype, goal) for dtype in ("float64", "float32")
        }
        for name, setting in _CERES_SETTINGS.items():
            sides |= (
                {f"Ceres, {name}": functools.partial(_ceres, ceres, problem, setting, threads, goal)} if ceres else {}
            )
        runs = fastest(sides, rounds) | once
        rows = []
        for name, run in runs.items():
            check_cost(name, run.initial_cost, problem)
            if run.final_cost > goal and name.startswith("Forgeline"):
                raise BenchmarkError(f"{name} stopped at a cost of {run.final_cost}")
            slowdown = tables.ratio(run.seconds / runs["Forgeline, float64"].seconds)
            rows.append([name, f"{run.final_cost:,.0f}", str(run.iterations), tables.duration(run.seconds), slowdown])
        for peer, aim in (("Ceres", 1), ("SciPy", 10)):
            if times := [run.seconds for name, run in runs.items() if name.startswith(peer)]:
                workload, ours = f"{subject}, to a cost of {goal:,.0f}", runs["Forgeline, float64"].seconds
                figures.record(Figure("Solvers: CPU, float64", workload, ours, peer, min(times), Aim(aim), threads))
        title = f"From a cost of {cost_of(problem):,.0f} to {goal:,.0f}, with {threads} threads"
        tables.print_table(title, ["", "Last cost", "Iterations", "Time", "Beside the first"], rows)
