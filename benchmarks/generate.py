"""Run a generator file's command line under either compiler.

    python -m benchmarks.generate halide generators/blur/blur.py -g blur -o out -e stmt target=host

Under Halide, the file and its helpers get the `halide` module when they import `forgeline`.
"""

import importlib
import runpy
import sys


def main() -> None:
    compiler_name, source, *arguments = sys.argv[1:]
    compiler = importlib.import_module(compiler_name)
    if compiler_name == "halide":
        importlib.import_module("benchmarks.halide_peer")
    sys.modules["forgeline"] = compiler
    runpy.run_path(source, run_name="generator_source")
    sys.argv = [source, *arguments]
    compiler.main()


if __name__ == "__main__":
    main()
