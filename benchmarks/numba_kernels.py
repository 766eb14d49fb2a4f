"""Compare a `NumbaLibrary` with the same kernels under `@cuda.jit`: time on the GPU, and time to the first result.

python -m benchmarks.numba_kernels
"""

import importlib
import importlib.util
import multiprocessing
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import figures, tables
from benchmarks.figures import GPU, Aim, Figure, Work
from forgeline.contract.host import gpu_archs

_EXAMPLE = Path(__file__).parents[1] / "generators/numba_kernels"
_SCONSTRUCT = """\
import forgeline_rules
env = forgeline_rules.Environment()
env.Packages("generators/numba_kernels")
env.PyExtension(name="ahead_of_time", deps=["//generators/numba_kernels:kernels"])
"""
_JIT = "@cuda.jit"
_SIDES = (_JIT, "NumbaLibrary")
_ROUNDS, _LAUNCHES, _FIRST_CALLS = 9, 20, 3


class _Case(NamedTuple):
    scalars: tuple[np.float32, ...]
    source: Any
    result: Any
    grid: tuple[int, int, int]
    block: tuple[int, int, int]


def _cases(side_length: int) -> dict[str, _Case]:
    random, count, tiles = np.random.default_rng(0), side_length**2, side_length // 32
    floats, pixels = random.random(count, np.float32), random.integers(0, 256, 4 * count, np.uint8)
    square = floats.reshape(side_length, side_length)
    return {
        "saxpy": _Case((np.float32(2),), floats, np.ones_like(floats), (count // 256, 1, 1), (256, 1, 1)),
        "histogram": _Case((), pixels, np.zeros(256, np.uint32), (1024, 1, 1), (256, 1, 1)),
        "softplus_transposed": _Case((), square, np.zeros_like(square), (tiles, tiles, 1), (32, 8, 1)),
    }


def _prepare(side: str, name: str, case: _Case) -> tuple[Callable[[], object], Any]:
    """A function that launches the kernel on arrays that are already on the GPU, and the array that it writes."""
    from numba import cuda

    arguments = (*case.scalars, cuda.to_device(case.source), cuda.to_device(case.result))
    cuda.synchronize()
    if side == _JIT:
        importlib.import_module("forgeline.lang.outside.numba_bridge")  # It lets numba-cuda work with any NumPy.
        kernel = getattr(importlib.import_module("generators.numba_kernels.kernels"), name)[case.grid, case.block]
        return lambda: kernel(*arguments), arguments[-1]
    launcher = getattr(importlib.import_module("ahead_of_time"), name)
    return lambda: launcher(*arguments, *case.grid, *case.block, 0), arguments[-1]


def _first_call(side: str, name: str) -> float:
    """In a fresh process. Neither side pays for imports, or for making the CUDA context."""
    from numba import cuda

    launch, _ = _prepare(side, name, _cases(512)[name])
    start = time.perf_counter()
    launch()
    cuda.synchronize()
    return time.perf_counter() - start


def _gpu_seconds(launch: Callable[[], object]) -> float:
    from numba import cuda

    start, end = cuda.event(), cuda.event()
    launch()  # The GPU is then busy, so the time does not include waiting for the CPU.
    start.record()
    for _ in range(_LAUNCHES):
        launch()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000 / _LAUNCHES


def _row(name: str, case: _Case) -> list[str]:
    launches, results = zip(*(_prepare(side, name, case) for side in _SIDES), strict=True)
    theirs, ours = np.median([[_gpu_seconds(launch) for launch in launches] for _ in range(_ROUNDS)], axis=0)
    jitted, compiled = (result.copy_to_host() for result in results)
    if not np.array_equal(jitted, compiled) or np.array_equal(compiled, case.result):
        sys.exit(f"{name} gave a wrong result.")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        firsts = [[pool.apply(_first_call, (side, name)) for side in _SIDES] for _ in range(_FIRST_CALLS)]
    their_first, our_first = np.median(firsts, axis=0)
    work = Work(case.source.nbytes + case.result.nbytes * (1 + (name == "saxpy")))  # That also reads its result.
    figures.record(Figure("numba kernels", f"`{name}`", ours, f"`{_JIT}`", theirs, Aim(1), GPU, work))
    figures.record(Figure("numba kernels: first call", f"`{name}`", our_first, f"`{_JIT}`", their_first, Aim(20), GPU))
    return [
        name,
        *(*map(tables.duration, (theirs, ours)), tables.ratio(theirs / ours)),
        *(*map(tables.duration, (their_first, our_first)), tables.ratio(their_first / our_first)),
    ]


def main() -> None:
    if not gpu_archs() or not importlib.util.find_spec("numba_cuda"):
        print("The numba kernels are not timed: that needs an NVIDIA GPU, and the cuda extra.")
        return
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(_EXAMPLE, Path(folder, "generators", _EXAMPLE.name))
        Path(folder, "SConstruct").write_text(_SCONSTRUCT)
        build = [sys.executable, "-m", "SCons", "--silent", "--platforms=host-cuda", "//:ahead_of_time"]
        subprocess.run(build, cwd=folder, check=True)
        sys.path.append(str(Path(folder, "build/host-cuda")))
        rows = [_row(name, case) for name, case in _cases(8192).items()]
    header = ["Kernel", *_SIDES, "Speed", *(f"First call, {side}" for side in _SIDES), "Sooner"]
    tables.print_table("Kernels compiled ahead of time", header, rows)


if __name__ == "__main__":
    main()
