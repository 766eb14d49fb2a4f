"""Compare functions and streams with numba's njit, with loops written in C, and with plain Python generators.

python -m benchmarks.scripts
"""

import ctypes
import functools
import subprocess
import sys
import tempfile
import time
import types
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numba
import numpy as np

from benchmarks import figures, tables
from benchmarks import script_kernels as kernels
from benchmarks.figures import Aim, Figure
from generators.coding.runs import runs

_ROUNDS = 25
_STREAMS, _BY_HAND = "Streams", ("C at -O2", 1 / 1.2)
_HEADER = ("Function", "Peer", "Its time", "Forgeline", "Speed")
_HEIGHTS = (1_000, 100_000)

Call = Callable[[], object]


def _under_numba(function: Any) -> Any:
    """The same code object, in which the functions that it calls are numba's too."""
    plain = function.py_func
    callees = {name: plain.__globals__.get(name) for name in plain.__code__.co_names}
    compiled = {name: _under_numba(callee) for name, callee in callees.items() if hasattr(callee, "py_func")}
    return numba.njit(types.FunctionType(plain.__code__, plain.__globals__ | compiled))


def _runs_of_bytes(size: int) -> Any:
    random = np.random.default_rng(0)
    return np.repeat(random.integers(0, 256, size, np.uint8), random.integers(1, 8, size))[:size].copy()


def _workloads() -> dict[Any, Callable[[], list[Any]]]:
    def noise(*shape: int) -> Any:
        return np.random.default_rng(0).random(shape, np.float32)

    def integers(count: int, end: int) -> Any:
        return np.random.default_rng(count).integers(0, end, count, np.int32)

    starts = np.cumsum(integers(20_001, 16), dtype=np.int32)
    return {
        kernels.histogram: lambda: [_runs_of_bytes(1 << 20), np.zeros(256, np.int32)],
        kernels.saxpy: lambda: [np.float32(3), noise(1 << 16), np.zeros(1 << 16, np.float32)],
        kernels.stencil: lambda: [noise(400, 400), np.zeros((400, 400), np.float32)],
        kernels.longest_collatz: lambda: [10_000],
        kernels.count_primes: lambda: [np.zeros(1 << 19, np.uint8)],
        kernels.insertion_sort: lambda: [(noise(3000) * 1e6).astype(np.int32), np.zeros(3000, np.int32)],
        kernels.fractal: lambda: [np.zeros((256, 384), np.int32)],
        kernels.correlate: lambda: [integers(20_063, 100), integers(64, 100), np.zeros(20_000, np.int32)],
        kernels.flat_product: lambda: [128, noise(128 * 128), noise(128 * 128), np.zeros(128 * 128, np.float32)],
        kernels.edit_distance: lambda: [_runs_of_bytes(700), _runs_of_bytes(800), np.zeros(801, np.int32)],
        kernels.count_found: lambda: [np.sort(integers(50_000, 100_000)), integers(10_000, 100_000)],
        kernels.sparse_product: lambda: [
            *(starts, integers(starts[-1], 5000), integers(starts[-1], 100)),
            *(integers(5000, 100), np.zeros(20_000, np.int32)),
        ],
        kernels.weigh_runs: lambda: [_runs_of_bytes(1 << 20)],
        kernels.weigh_lines: lambda: [1000],
    }


def _row(group: str, name: str, peer: str, aim: float, theirs: Call, ours: Call) -> list[str]:
    if theirs() != ours():
        sys.exit(f"{name} gave a wrong result.")
    best = [float("inf")] * 2
    for _ in range(_ROUNDS):
        for side, call in enumerate((theirs, ours)):
            start = time.perf_counter()
            call()
            best[side] = min(best[side], time.perf_counter() - start)
    figures.record(Figure(group, name, best[1], peer, best[0], Aim(aim)))
    return [name, peer, *map(tables.duration, best), tables.ratio(best[0] / best[1])]


def _check_arrays(name: str, theirs: Sequence[Any], ours: Sequence[Any]) -> None:
    # numba's `float` has 64 bits, which moves a few points at the edge of the fractal.
    allowed = 1e-3 if name == "fractal" else 0
    if any(np.mean(np.not_equal(a, b)) > allowed for a, b in zip(theirs, ours, strict=True)):
        sys.exit(f"{name} gave a wrong result.")


def _beside_numba() -> None:
    rows = []
    for function, arguments in _workloads().items():
        sides, given = (_under_numba(function), function.compile_to_callable()), (arguments(), arguments())
        for side, own in zip(sides, given, strict=True):
            side(*own)
        _check_arrays(function.__name__, *given)
        # Both are timed on the same arrays, since their alignment matters more than most differences here.
        calls = (functools.partial(side, *given[0]) for side in sides)
        rows.append(_row("Functions", f"`{function.__name__}`", "numba", 1, *calls))
    tables.print_table("The same source under numba's njit", _HEADER, rows)


def _beside_c() -> None:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("script_loops.c"), Path(folder, "loops.so")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        by_hand = ctypes.CDLL(str(library))
    data = _runs_of_bytes(1 << 20)
    weigh_runs, weigh_lines = (each.compile_to_callable() for each in (kernels.weigh_runs, kernels.weigh_lines))
    rows = [
        _row(
            *(_STREAMS, "`weigh_runs`", *_BY_HAND),
            lambda: by_hand.weigh_runs(ctypes.c_void_p(data.ctypes.data), data.size),
            lambda: weigh_runs(data),
        ),
        _row(_STREAMS, "`weigh_lines`", *_BY_HAND, lambda: by_hand.weigh_lines(1000), lambda: weigh_lines(1000)),
    ]
    tables.print_table("A stream consumed in compiled code", _HEADER, rows)


def _from_python() -> None:
    data, ours, under_numba = _runs_of_bytes(1 << 16), runs.compile_to_callable(), _under_numba(runs)
    rows = [
        _row(_STREAMS, "`list(runs(data))`", "Python", 3, lambda: list(runs.py_func(data)), lambda: list(ours(data))),
        _row(_STREAMS, "`list(runs(data))`", "numba", 1, lambda: list(under_numba(data)), lambda: list(ours(data))),
    ]
    tables.print_table("A stream consumed in Python, on 65,536 bytes", _HEADER, rows)


def _strip_memory() -> None:
    rows = []
    for height in _HEIGHTS:
        command = [sys.executable, "-m", "benchmarks.strip_memory", str(height)]
        rows.append([f"{height:,}", tables.megabytes(int(subprocess.check_output(command)))])
    tables.print_table("The strip filter on a file 2,000 pixels wide", ["Rows", "Peak memory"], rows)


def main() -> None:
    _beside_numba()
    _beside_c()
    _from_python()
    _strip_memory()


if __name__ == "__main__":
    main()
