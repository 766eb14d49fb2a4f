"""Beside Caspar, in float32: the time to build a solver, and that of its iterations."""

import ctypes
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import figures, tables
from benchmarks.figures import GPU, Aim, Figure
from benchmarks.solvers.runs import HERE, Run, check_cost, check_result, fastest, pointer, timed
from benchmarks.workloads import ROOT
from generators.bundle import bal
from generators.bundle.bundle import bundle

_LIBRARY = "libcaspar_driver.so"
_ITERATIONS = 10
_LINEAR_ITERATIONS = 20  # Caspar's default.


def _processor_seconds(*command: object) -> float:
    before = os.times()
    subprocess.run([*map(str, command)], check=True)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def compare_builds(folder: Path, arch: int) -> None:
    """From Python source to objects for one architecture, in processor time. Caspar's library stays in `folder`."""
    with tempfile.TemporaryDirectory() as scratch:
        sources = Path(scratch, "caspar")
        script = "import sys, forgeline, generators.bundle.bundle; forgeline.main()"
        target = f"target=host-cuda-cuda_capability_{arch}-no_runtime"
        os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
        options = ["-g", "bundle", "-o", scratch, "-e", "object", target, "dtype=float32"]
        ours = _processor_seconds(sys.executable, "-c", script, *options)
        writing = _processor_seconds(sys.executable, HERE / "caspar_source.py", sources)
        nvcc = ["nvcc", "-O3", "--use_fast_math", "-Xcompiler=-fPIC", f"-gencode=arch=compute_{arch},code=sm_{arch}"]
        files = sorted(sources.glob("*.c[cu]"))
        compiling = sum(_processor_seconds(*nvcc, "-c", file, "-o", f"{file}.o") for file in files)
        objects = [f"{file}.o" for file in files]
        _processor_seconds(
            *nvcc, f"-I{sources}", "-shared", HERE / "caspar_driver.cc", *objects, "-o", folder / _LIBRARY
        )
    times = {
        "Forgeline": ours,
        "Caspar, writing CUDA": writing,
        "Caspar, nvcc": compiling,
        "Caspar": writing + compiling,
    }
    figures.record(Figure("Compiling a solver for CUDA", "`bundle`", ours, "Caspar", times["Caspar"], Aim(5)))
    rows = [[name, tables.duration(seconds), tables.ratio(seconds / ours)] for name, seconds in times.items()]
    tables.print_table(f"Building the solver for sm_{arch}", ["", "Processor time", "Beside the first"], rows)


class _Caspar:
    def __init__(self, folder: Path, problem: bal.Problem) -> None:
        self._library = ctypes.CDLL(str(folder / _LIBRARY))
        self._library.create.restype = ctypes.c_void_p
        self._arrays = [np.ascontiguousarray(array, np.float32) for array in problem[:2]]
        factors = [problem.camera_indices, problem.point_indices, problem.pixels.astype(np.float32)]
        counts = map(len, [*self._arrays, problem.pixels])
        self._solver = ctypes.c_void_p(self._library.create(*counts, *map(pointer, factors)))

    def run(self, iterations: int, tolerance: float, damping: float, goal: float = 0) -> Run:
        self._library.restart(self._solver, *(each for array in self._arrays for each in (len(array), pointer(array))))
        results, start = np.zeros(5), time.perf_counter()
        reals = map(ctypes.c_double, (tolerance, damping, goal))
        self._library.solve(self._solver, iterations, _LINEAR_ITERATIONS, *reals, pointer(results))
        return Run(time.perf_counter() - start, results[0], results[1], *map(int, results[2:]))

    def destroy(self) -> None:
        self._library.destroy(self._solver)


def _ours(solver: Any, problem: bal.Problem, **options: float) -> Run:
    solver.set_Camera(problem.cameras)
    solver.set_Point(problem.points)
    solver.solve(max_iterations=0)  # Caspar's arrays too are on the device when its clock starts.
    return timed(lambda: solver.solve(**options))


def _print(title: str, runs: dict[str, Run], *, per_iteration: bool) -> None:
    times = {name: run.seconds / (max(run.iterations, 1) if per_iteration else 1) for name, run in runs.items()}
    if caspars := [seconds for name, seconds in times.items() if name.startswith("Caspar")]:
        aim = Aim(1.1 if per_iteration else 0)
        figures.record(Figure("Solvers: CUDA, float32", title, times["Forgeline"], "Caspar", min(caspars), aim, GPU))
    rows = [
        [
            name,
            f"{run.final_cost:,.0f}",
            f"{run.iterations}, {run.linear_iterations}",
            tables.megabytes(run.bytes),
            tables.duration(times[name]),
            tables.ratio(times[name] / times["Forgeline"]),
        ]
        for name, run in runs.items()
    ]
    tables.print_table(title, ["", "Last cost", "Iterations, linear ones", "Memory", "Time", "Beside the first"], rows)


def compare(name: str, problem: bal.Problem, target: str, folder: Path, rounds: int) -> None:
    """First with the same number of linear iterations on both sides, and then each as it likes, to the same cost."""
    caspar = _Caspar(folder, problem) if (folder / _LIBRARY).exists() else None
    title = f"{name} ({len(problem.cameras):,} cameras, {len(problem.points):,} points, {len(problem.pixels):,} pixels)"
    with bundle(target, dtype="float32") as solver:
        problem.load_into(solver)
        fixed = dict.fromkeys(("cost_tolerance", "step_tolerance", "linear_tolerance"), 0.0)
        fixed |= {"max_iterations": _ITERATIONS, "max_linear_iterations": _LINEAR_ITERATIONS}
        sides = {"Forgeline": lambda: _ours(solver, problem, **fixed)}
        runs = fastest(sides | ({"Caspar": lambda: caspar.run(_ITERATIONS, 1e-30, 1e-4)} if caspar else {}), rounds)
        _print(f"{title}: one iteration", runs, per_iteration=True)
        check_result(solver, runs["Forgeline"], problem)
        for side, run in runs.items():
            check_cost(side, run.initial_cost, problem)

        goal = 1.003 * max(run.final_cost for run in runs.values())
        sides = {"Forgeline": lambda: _ours(solver, problem, target_cost=goal)}
        if caspar:
            sides["Caspar, default options"] = lambda: caspar.run(100, 1e-4, 1.0, goal)
            sides["Caspar, less damped and exact"] = lambda: caspar.run(100, 1e-2, 1e-4, goal)
        _print(f"{title}: to a cost of {goal:,.0f}", fastest(sides, rounds), per_iteration=False)
    if caspar:
        caspar.destroy()
