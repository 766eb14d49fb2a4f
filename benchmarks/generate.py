"""Run a generator file's command line under either compiler.

    python -m benchmarks.generate halide generators/blur/blur.py -g blur -o out -e stmt target=host

Under Halide, the file and its helpers get the `halide` module when they import `forgeline`. It has no tunables, so
each has its default, which is the hand schedule.
"""

import importlib
import runpy
import sys
from typing import Any


def _add_tunables(halide: Any) -> None:
    halide.register_tunable = lambda name, default: default
    halide.IntegerFragment = halide.PowerOfTwoFragment = lambda low, high, default=None: (
        low if default is None else default
    )
    halide.EnumFragment = lambda choices, default=None: choices[0] if default is None else default
    halide.BooleanFragment = lambda default=False: default


def main() -> None:
    compiler_name, source, *arguments = sys.argv[1:]
    compiler = importlib.import_module(compiler_name)
    if compiler_name == "halide":
        _add_tunables(compiler)
    sys.modules["forgeline"] = compiler
    runpy.run_path(source, run_name="generator_source")
    sys.argv = [source, *arguments]
    compiler.main()


if __name__ == "__main__":
    main()
