"""`forgeline query`: what a target depends on, what depends on it, and where its params' values come from."""

from __future__ import annotations

import argparse
import json
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from forgeline.commands.project import ask
from forgeline.contract.errors import ForgelineError
from forgeline.contract.resources import write_atomically

Answer = Mapping[str, Any]

_PICTURES = (".svg", ".png", ".pdf")
_FORMAT_OF_SUFFIX = {".json": "json", **dict.fromkeys((".dot", ".gv", *_PICTURES), "dot")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("query", help="deps(LABEL), rdeps(LABEL), params(LABEL), or a pattern such as //imaging/...")
    option("--format", choices=list(_FORMATS), help="text (the default), json, or Graphviz's dot")
    option("--json", dest="format", action="store_const", const="json", help="short for --format=json")
    option("-o", "--output", type=Path, metavar="FILE", help="write here; Graphviz draws a .svg, .png or .pdf")
    option("--platforms", default="host", metavar="A,B", help="the platforms to answer for (default: host)")
    option("--param", action="append", default=[], metavar="//pkg:name:key=value", help="as for scons")


def run(options: argparse.Namespace) -> None:
    suffix = options.output.suffix if options.output else ""
    lay_out = _FORMATS[options.format or _FORMAT_OF_SUFFIX.get(suffix, "text")]
    text = "".join(f"{line}\n" for line in lay_out(ask(options.query, options.platforms, options.param)))
    if options.output:
        write_atomically(options.output, _drawn(text, suffix) if suffix in _PICTURES else text.encode())
    else:
        print(text, end="")


def _drawn(graph: str, suffix: str) -> bytes:
    if not shutil.which("dot"):
        raise ForgelineError(f"drawing a {suffix} file needs Graphviz's dot; install graphviz, or write a .dot file")
    done = subprocess.run(["dot", f"-T{suffix[1:]}"], input=graph.encode(), capture_output=True, check=False)
    if done.returncode:
        raise ForgelineError(f"dot failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def _title(library: Answer) -> str:
    return f"{library['label']} [{' '.join(filter(None, [library['platform'], library['variant']]))}]"


def _assignment(param: Answer) -> str:
    return f"{param['name']} = {json.dumps(param['value'], ensure_ascii=False)}"


def _as_text(answer: Answer) -> Iterator[str]:
    yield from (target["label"] for target in answer.get("targets", ()))
    for library in answer.get("libraries", ()):
        yield _title(library)
        width = max((len(_assignment(param)) for param in library["params"]), default=0)
        yield from (f"  {_assignment(param):{width}}  {param['origin']}" for param in library["params"])


def _as_json(answer: Answer) -> Iterator[str]:
    yield json.dumps(answer, indent=2, ensure_ascii=False)


def _as_dot(answer: Answer) -> Iterator[str]:
    yield from ("digraph forgeline {", "  rankdir=LR;", "  node [shape=box];")
    for target in answer.get("targets", ()):
        yield f"  {_quoted(target['label'])} [label={_quoted(target['label'], target['kind'])}];"
        yield from (f"  {_quoted(target['label'])} -> {_quoted(dep)};" for dep in target["deps"])
    for library in answer.get("libraries", ()):
        for param in library["params"]:
            yield f"  {_quoted(param['origin'])} -> {_quoted(_title(library))} [label={_quoted(_assignment(param))}];"
    yield "}"


def _quoted(*lines: str) -> str:
    return '"' + "\\n".join(line.replace("\\", "\\\\").replace('"', '\\"') for line in lines) + '"'


_FORMATS = {"text": _as_text, "json": _as_json, "dot": _as_dot}
