"""The program that runs a `PyTest`: with pytest if its files define tests and no main block, and else as a script.

It is run by path, not imported, and afterwards lists the user's modules that the test imported.
"""

from __future__ import annotations

import ast
import importlib
import importlib.util
import json
import os
import runpy
import sys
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


def _run(name: str, sources: list[str], arguments: list[str]) -> int:
    main = next((source for source in sources if Path(source).stem == name), sources[0])
    tests = [source for source in sources if _defines_tests(source)]
    if not tests or (_has_main_block(main) and tests == [main]):
        sys.argv = [main, *arguments]
        runpy.run_path(main, run_name="__main__")
        return 0
    if importlib.util.find_spec("pytest") is None:
        sys.exit(f"{tests[0]} defines tests and has no main block, so it needs pytest; run: pip install pytest")
    report = os.environ.get("XML_OUTPUT_FILE")
    options = ["-q", "-p", "no:cacheprovider", "--import-mode=importlib", *([f"--junitxml={report}"] if report else [])]
    return int(importlib.import_module("pytest").main([*options, *tests, *arguments]))


def _write_imports(root: str, listing: str) -> None:
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    paths = {os.path.normpath(os.path.join(root, file)) for file in files if isinstance(file, str)}
    users = [path for path in paths if not path.startswith((sys.prefix + os.sep, sys.base_prefix + os.sep + "lib"))]
    Path(listing).write_text(json.dumps(sorted(path.removeprefix(root + os.sep) for path in users)))


def _main() -> int:
    plan, root = json.loads(sys.argv[1]), os.getcwd()
    sys.path[:0] = map(os.path.abspath, plan["folders"])
    sys.path.append(plan["fallback"])
    try:
        return _run(plan["name"], plan["sources"], sys.argv[2:])
    finally:
        if listing := os.environ.get("FL_TEST_IMPORTS"):
            _write_imports(root, listing)


if __name__ == "__main__":
    sys.exit(_main())
