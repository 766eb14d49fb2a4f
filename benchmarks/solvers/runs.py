"""One solve, as each side reports it, and several of them interleaved."""

import ctypes
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.compilers import BenchmarkError
from generators.bundle.bal import Problem, project

HERE = Path(__file__).parent


class Run(NamedTuple):
    seconds: float
    initial_cost: float
    final_cost: float
    iterations: int
    linear_iterations: int = 0
    bytes: int = 0


def pointer(array: Any) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


def cost_of(problem: Problem) -> float:
    """In NumPy."""
    pixels = project(problem.cameras[problem.camera_indices], problem.points[problem.point_indices])
    return float(np.sum((pixels - problem.pixels) ** 2) / 2)


def check_cost(side: str, reported: float, problem: Problem) -> None:
    if not abs(reported / (expected := cost_of(problem)) - 1) < 1e-3:
        raise BenchmarkError(f"{side} reports a cost of {reported}, but NumPy finds {expected}")


def check_result(solver: Any, run: Run, problem: Problem) -> None:
    moved = problem._replace(cameras=solver.get_Camera().astype(float), points=solver.get_Point().astype(float))
    check_cost("Forgeline", run.final_cost, moved)


def timed(solve: Callable[[], Any]) -> Run:
    start = time.perf_counter()
    summary = solve()
    return Run(
        time.perf_counter() - start,
        summary.initial_cost,
        summary.final_cost,
        summary.iterations,
        summary.linear_iterations,
        summary.bytes,
    )


def fastest(sides: Mapping[str, Callable[[], Run]], rounds: int) -> dict[str, Run]:
    runs = [{name: side() for name, side in sides.items()} for _ in range(rounds)]
    return {name: min(each[name] for each in runs) for name in sides}
