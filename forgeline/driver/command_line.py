"""`main()`: Halide's generator command line, so that Make, CMake or Bazel can run a generator file."""

from __future__ import annotations

import argparse
import atexit
import contextlib
import gc
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from forgeline.contract.assignments import parse_assignments
from forgeline.contract.errors import ForgelineError, suggestion
from forgeline.contract.outputs import emit_kinds
from forgeline.contract.resources import write_atomically
from forgeline.contract.target import Target
from forgeline.driver import artifacts
from forgeline.driver.depfile import Dependencies
from forgeline.lang import registry


def main(argv: Sequence[str] | None = None) -> None:
    """Run one of the registered generators. `argv` starts with the program's name. Exits with status 1 on an error."""
    atexit.register(gc.freeze)  # Or Python's exit would search the whole compiler for garbage, several times.
    program, *arguments = sys.argv if argv is None else argv
    options = _parser(program).parse_intermixed_args(arguments)
    try:
        with _time_limit(options.timeout):
            _generate(options)
    except Exception as error:
        from forgeline.driver.failures import describe_exception

        raise SystemExit(describe_exception(error)) from None


def _parser(program: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(os.path.basename(program), description="Compile a generator of this file.")
    option = parser.add_argument
    option("-g", dest="generator", default="", help="the generator or alias to compile")
    option("-f", dest="function", default="", help="the function's name, or namespace::name (default: GENERATOR)")
    option("-n", dest="base", default="", help="the base name of the files (default: the function's name)")
    option("-o", dest="folder", default="", help="the folder to write to")
    option("-e", dest="emit", default="", help="the kinds of output, with commas (default: static_library,c_header)")
    option("-r", dest="runtime", default="", help="also write the runtime alone, under this name")
    option("-t", dest="timeout", type=float, default=0, help="give up after this many seconds")
    option("-v", dest="verbose", type=int, default=0, help="1 prints the path of each file")
    option("-p", dest="plugins", help="accepted and not needed: nothing is loaded as a plugin")
    option("-d", dest="gradient", type=int, choices=[0], help="1, for a gradient module, is not supported")
    option("--depfile", help="write the files that the outputs depend on here, for Make or Ninja")
    option("values", nargs="*", metavar="name=value", help="target=TARGET[,TARGET…], and the generator's params")
    return parser


def _generate(options: argparse.Namespace) -> None:
    values = parse_assignments(options.values)
    if not (options.generator or options.runtime):
        raise ForgelineError(f"name a generator with -g, or a runtime with -r; {_registered()}")
    if not options.folder:
        raise ForgelineError("name the folder to write to with -o")
    if not values.get("target"):
        raise ForgelineError("name a target, as in target=host or target=x86-64-linux-avx2,x86-64-linux")
    labels = values.pop("target").split(",")
    targets = [Target.parse(label) for label in labels]
    kinds = emit_kinds((options.emit or "static_library,c_header").split(","))

    dependencies = Dependencies()
    files: dict[str, bytes] = {}
    if options.generator:
        artifacts.check_targets(targets)
        entry = _entry(options.generator)
        params = _params(values) if values else {}
        with dependencies.watching() if options.depfile else contextlib.nullcontext():
            definitions = [entry.define(target, params) for target in targets]
        function = options.function or options.generator
        base = options.base or function.rpartition("::")[2]
        made = artifacts.function_files(definitions, function, kinds, labels)
        files |= {base + ending: content for ending, content in made.items()}
    if options.runtime:
        made = artifacts.runtime_only_files(targets, kinds)
        if not made and not files:
            raise ForgelineError("a runtime is written as a static_library or an object; name one of them with -e")
        if clash := next((options.runtime + ending for ending in made if options.runtime + ending in files), None):
            raise ForgelineError(f"the runtime and the function would both be {clash}; give -r another name")
        files |= {options.runtime + ending: content for ending, content in made.items()}

    outputs = {Path(options.folder, name): content for name, content in sorted(files.items())}
    if options.depfile:
        outputs[Path(options.depfile)] = dependencies.makefile_rule(outputs)
    for path, content in outputs.items():
        write_atomically(path, content)
        if options.verbose:
            print(path)


def _params(values: dict[str, str]) -> dict[str, object]:
    from forgeline.contract.params import parse_value

    return {key: parse_value(key, text) for key, text in values.items()}


def _entry(name: str) -> registry.Entry:
    entries = registry.entries()
    if name not in entries:
        raise ForgelineError(f"there is no generator '{name}'{suggestion(name, entries) or '; ' + _registered()}")
    return entries[name]


def _registered() -> str:
    return f"the generators are: {', '.join(sorted(registry.entries())) or '(none is registered)'}"


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    def give_up() -> None:
        print(
            f"the generator was stopped after {seconds:g} s; if it needs longer, raise -t", file=sys.stderr, flush=True
        )
        os._exit(1)  # An exception cannot reach a thread that is inside LLVM or a loop that catches it.

    timer = threading.Timer(seconds, give_up)
    if seconds > 0:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
