"""The program that runs a `PyTest`: with pytest if its files define tests and no main block, and else as a script.

It is run by path, not imported.
"""

from __future__ import annotations

import ast
import importlib
import importlib.util
import json
import os
import runpy
import sys
import traceback
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path


def _statements(source: str) -> list[ast.stmt]:
    return ast.parse(Path(source).read_bytes(), source).body


def _defines_tests(source: str) -> bool:
    return any(
        (isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test"))
        or (isinstance(node, ast.ClassDef) and "Test" in node.name + "".join(map(ast.unparse, node.bases)))
        for node in _statements(source)
    )


def _has_main_block(source: str) -> bool:
    return any(isinstance(node, ast.If) and "__main__" in ast.unparse(node.test) for node in _statements(source))


def _run_script(script: str, arguments: list[str]) -> int:
    sys.argv = [script, *arguments]
    try:
        runpy.run_path(script, run_name="__main__")
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:
            frames = frames.tb_next
        traceback.print_exception(error.with_traceback(frames))
        return 1
    return 0


def _run(name: str, sources: list[str], arguments: list[str]) -> int:
    main = next((source for source in sources if Path(source).stem == name), sources[0])
    tests = [source for source in sources if _defines_tests(source)]
    if not tests or (_has_main_block(main) and tests == [main]):
        return _run_script(main, arguments)
    if importlib.util.find_spec("pytest") is None:
        sys.exit(f"{tests[0]} defines tests and has no main block, so it needs pytest; run: pip install pytest")
    report = os.environ.get("XML_OUTPUT_FILE")
    options = ["-q", "-p", "no:cacheprovider", "--import-mode=importlib", *([f"--junitxml={report}"] if report else [])]
    return int(importlib.import_module("pytest").main([*options, *tests, *arguments]))


class _BuiltModules:
    """Finds `package.extension` in the build folder, even where an `__init__.py` ties the package to its sources."""

    def __init__(self, root: str, built: str) -> None:
        self._root = root
        self._built = built

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        folders = [os.path.join(self._built, os.path.relpath(folder, self._root)) for folder in path or ()]
        return PathFinder.find_spec(name, folders)


def _main() -> int:
    plan, root = json.loads(sys.argv[1]), os.getcwd()
    sys.path[:0] = map(os.path.abspath, plan["folders"])
    sys.path.append(plan["fallback"])
    sys.meta_path.append(_BuiltModules(root, os.path.abspath(plan["built"])))
    return _run(plan["name"], plan["sources"], sys.argv[2:])


if __name__ == "__main__":
    sys.exit(_main())
