"""Show the generators and aliases that Python files register, with their params and signatures.

Each file is loaded alone, as a rule loads its source.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import multiprocessing
import os
import sys
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path
from typing import Any

from forgeline.commands.project import find_root
from forgeline.contract.errors import ForgelineError, Site
from forgeline.contract.host import host_target
from forgeline.driver import origins
from forgeline.driver.evaluate import own_names
from forgeline.driver.failures import describe_exception
from forgeline.driver.importing import Importer
from forgeline.driver.tracking import Tracker
from forgeline.lang import registry

Description = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="a Python file")
    parser.add_argument("--output", "--format", choices=("text", "json"), default="text", help="(default: text)")


def run(options: argparse.Namespace) -> int:
    """A file that fails to load does not hide the others."""
    described: list[Description] = []
    status = 0
    for file in options.files:
        try:
            described += _describe_apart(file)
        except ForgelineError as error:
            print(error, file=sys.stderr)
            status = 1
    print(json.dumps(described, indent=2) if options.output == "json" else "\n\n".join(map(_as_text, described)))
    return status


def _describe_apart(file: Path) -> list[Description]:
    """In a process of its own: two files may use one name, and loading changes the interpreter for good."""
    if not file.is_file():
        raise ForgelineError("there is no such file", Site(str(file)))
    root = Path.cwd()
    with contextlib.suppress(ForgelineError):
        root = find_root()
    source = origins.relative_to(str(root), os.path.abspath(file))
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        try:
            described = process.submit(_describe_file, root, source).result()
        except BrokenExecutor:
            raise ForgelineError("loading the file ended its process", Site(source)) from None
    if not described:
        print(f"{source}: it registers no generator", file=sys.stderr)
    return described


def _describe_file(root: Path, source: str) -> list[Description]:
    os.chdir(root)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What the file prints is no part of the listing.
    importer = Importer(Tracker(), [source], [os.path.dirname(source)])
    try:
        with registry.fresh_job(importer.module_names):
            importer.load()
            return [_describe(registry.find(name)) for name in own_names(source, importer.module_names)]
    except BaseException as error:
        raise ForgelineError(describe_exception(error, Site(source))) from None


def _describe(entry: registry.Entry) -> Description:
    values = {param.name: entry.presets.get(param.name, param.default) for param in entry.params}
    kinds = {param.name: param.type for param in entry.params}
    arguments, tunables = _evaluated(entry)
    values |= tunables
    kinds |= {name: type(value).__name__ for name, value in tunables.items()}
    return {
        "name": entry.name,
        "site": str(entry.site),
        "alias_of": entry.alias_of,
        "params": [{"name": name, "type": kind, "value": _plain(values[name])} for name, kind in kinds.items()],
        "arguments": [argument._asdict() for argument in arguments],
    }


def _evaluated(entry: registry.Entry) -> tuple[Sequence[registry.DeclaredArgument], dict[str, object]]:
    """The arguments and tunables on the host, with what `configure()` adds; else what the class declares."""
    if not entry.is_buildable:
        return entry.arguments, {}
    try:
        definition = entry.define(host_target())
    except Exception as error:
        print(f"{describe_exception(error)}\n{entry.name} is listed with its declared arguments", file=sys.stderr)
        return entry.arguments, {}
    tunables = {knob.name: definition.params[knob.name] for knob in definition.space.knobs}
    if definition.signature.solver:  # Its signature is that of one step, which only the runtime calls.
        return entry.arguments, tunables
    arguments = definition.signature.arguments
    declared = [registry.DeclaredArgument(each.name, each.role, (each.type,), each.dimensions) for each in arguments]
    return declared, tunables


def _plain(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, str | int | float | None) else str(value)


def _as_text(entry: Description) -> str:
    kind = f"alias of {entry['alias_of']}" if entry["alias_of"] else "generator"
    rows = []
    for param in entry["params"]:
        value = "(must be given)" if param["value"] is None else f"= {json.dumps(param['value'], ensure_ascii=False)}"
        rows.append(("param", param["name"], f"{param['type']} {value}"))
    for argument in entry["arguments"]:
        dimensions = "?" if argument["dimensions"] is None else argument["dimensions"]
        shape = "" if argument["role"] == "scalar" else f", {dimensions}-dimensional"
        rows.append((argument["role"], argument["name"], (" and ".join(argument["types"]) or "?") + shape))
    width = max((len(name) for _, name, _ in rows), default=0)
    lines = [f"    {role:<6}  {name:<{width}}  {detail}" for role, name, detail in rows]
    return "\n".join([f"{entry['name']}: {kind}, at {entry['site']}", *lines])
