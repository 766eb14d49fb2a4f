"""Time every side of a case in turn, on the same inputs, and check what each gives."""

import ctypes
import functools
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from benchmarks.cpu_tiles.cases import Case

EAGER, COMPILED, BLAS = "eager", "torch.compile", "NumPy"
_LEAST_ROUNDS = 3
_TURN_OF_THREADS = 0.25  # The idle threads of OpenBLAS spin for 2²⁸ cycles, or about 0.1 s.
_TOLERANCE = 1e-5  # Of the error's norm, beside the norm of what float64 gives.
_TRIM_THRESHOLD, _MMAP_MAX = -1, -4

Side = Callable[[], Any]


def keep_freed_memory() -> None:
    """PyTorch allocates its results. Left alone, glibc would make it pay for fresh pages in every call."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(_MMAP_MAX, 0)
        libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1)


def _into(output: Any, kernel: Callable[..., object], *arguments: object) -> Any:
    kernel(*arguments)
    return output


def sides_of(
    case: Case, sizes: Sequence[int], kernels: Mapping[str, Callable[..., object]], peers: Sequence[str]
) -> tuple[dict[str, Side], list[str], int]:
    """Those that give the right result, what is wrong with the others, and the bytes that a call must move."""
    torch.manual_seed(0)
    inputs = case.inputs(*sizes)
    expected = case.function(*(each.double() if each.is_floating_point() else each for each in inputs))
    arrays, output = [each.numpy() for each in inputs], torch.empty(expected.shape).numpy()
    sides: dict[str, Side] = {
        name: functools.partial(_into, output, kernel, *arrays, output, *case.scalars)
        for name, kernel in kernels.items()
    }
    if EAGER in peers:
        sides[EAGER] = functools.partial(case.function, *inputs)
    if COMPILED in peers:
        torch.compiler.reset()
        sides[COMPILED] = functools.partial(torch.compile(case.function, dynamic=False), *inputs)
    if BLAS in peers and case.is_product:
        sides[BLAS] = functools.partial(np.matmul, *arrays, out=output)
    failures = []
    for name, side in list(sides.items()):
        output.fill(np.nan)
        error = float((torch.as_tensor(side()) - expected).norm() / expected.norm())
        if not error < _TOLERANCE:
            failures.append(f"{case.name} {tuple(sizes)}: {name} is off by {error:.2g}")
            del sides[name]
    read = output.nbytes if case.is_lookup else sum(each.nbytes for each in arrays)
    return sides, failures, read + output.nbytes


def least_seconds(sides: Mapping[str, Side], seconds: float, threads: int) -> dict[str, float]:
    """Sides take turns. With several threads a turn is long enough for the last side's idle ones to stop spinning."""
    clock, turn = (time.thread_time, 0.005) if threads == 1 else (time.perf_counter, _TURN_OF_THREADS)
    best = dict.fromkeys(sides, float("inf"))
    deadline, rounds = time.perf_counter() + seconds, 0
    while rounds < _LEAST_ROUNDS or time.perf_counter() < deadline:
        rounds += 1
        for name, side in sides.items():
            end, calls = time.perf_counter() + turn, 0
            while calls < 2 or time.perf_counter() < end:
                start = clock()
                side()
                best[name], calls = min(best[name], clock() - start), calls + 1
    return best
