"""Compare what a call from Python costs, on arrays so small that the work itself is nothing.

python -m benchmarks.call_overhead
"""

import importlib
import subprocess
import sys
import sysconfig
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import figures, tables
from benchmarks.compilers import HALIDE, SIDES
from benchmarks.figures import Aim, Figure

_ROUNDS = 15
_CALLS = 5000

Function = Callable[..., object]


def _pipeline(compiler: Any) -> tuple[Any, list[Any]]:
    x, y = compiler.Var("x"), compiler.Var("y")
    source = compiler.ImageParam(compiler.Float(32), 2, "source")
    gain = compiler.Param(compiler.Float(32), "gain")
    result = compiler.Func("result")
    result[x, y] = source[x, y] * gain
    return result, [source, gain]


def _callable(side: str) -> Function:
    result, arguments = _pipeline(importlib.import_module(side))
    function: Function = result.compile_to_callable(arguments)
    return function


def _extension(side: str, folder: Path) -> Function:
    compiler, name = importlib.import_module(side), f"scale_{side}"
    result, arguments = _pipeline(compiler)
    source, archive, library = (str(folder / f"{name}{ending}") for ending in (".cpp", ".a", ".so"))
    kinds = compiler.OutputFileType
    result.compile_to({kinds.python_extension: source, kinds.static_library: archive}, arguments, name)
    flags = ["-O2", "-shared", "-fPIC", "-pthread"]
    if side == HALIDE:
        flags += [f"-I{sysconfig.get_path('include')}", f"-I{compiler.install_dir()}/include"]
    subprocess.run(["c++", *flags, source, archive, "-o", library], check=True)
    sys.path.insert(0, str(folder))
    function: Function = getattr(importlib.import_module(name), name)
    return function


def _row(name: str, functions: list[Function]) -> list[str]:
    source = np.arange(4, dtype=np.float32).reshape(2, 2)
    results = [np.zeros_like(source) for _ in functions]
    timers = [
        timeit.Timer(
            "function(source, 3.0, result)", globals={"function": function, "source": source, "result": result}
        )
        for function, result in zip(functions, results, strict=True)
    ]
    rounds = [[timer.timeit(_CALLS) / _CALLS for timer in timers] for _ in range(_ROUNDS)]
    if not all(np.array_equal(result, source * 3) for result in results):
        sys.exit(f"{name} gave a wrong result.")
    halides, ours = np.min(rounds, axis=0)
    figures.record(Figure("Calls from Python, on 2×2 arrays", name, ours, "Halide", halides, Aim()))
    return [name, *map(tables.duration, (halides, ours)), tables.ratio(halides / ours)]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            _row("Extension", [_extension(side, Path(folder)) for side in SIDES]),
            _row("compile_to_callable", [_callable(side) for side in SIDES]),
        ]
    tables.print_table("A call with two NumPy arrays and a scalar", ["Through", "Halide", "Forgeline", "Speed"], rows)


if __name__ == "__main__":
    main()
