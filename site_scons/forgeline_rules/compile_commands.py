"""Keep compile_commands.json, which editors and clang-tidy read, in step with the C and C++ rules."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from typing import Any

from forgeline.contract.resources import write_atomically
from forgeline_rules.kinds.c_compile import CompileC
from forgeline_rules.nodes import built_node
from forgeline_rules.session import Session

_DATABASE = Path("compile_commands.json")


def update_compile_commands(session: Session, *, removing: bool) -> None:
    """A build of some targets or platforms keeps the entries of the others. The host's come first, for editors."""
    project, graph = session.project, session.analysis.graph
    if built_node(project.top, str(_DATABASE)):
        return
    before: list[dict[str, Any]] = []
    with contextlib.suppress(OSError, ValueError, TypeError):
        before = [{**entry} for entry in json.loads(_DATABASE.read_bytes())]
    current = {
        step.key: {
            "directory": project.root,
            "file": step.action.source,
            "output": step.key,
            "arguments": step.action.argv(),
        }
        for step in graph.steps()
        if isinstance(step.action, CompileC) and step.owner.label and session.nodes.has(step.key)
    }
    records = session.runner.journal.records
    kept = {
        entry["output"]: entry
        for entry in before
        if entry.get("output") in records and entry.get("directory") == project.root
    }
    entries = {key: entry for key, entry in kept.items() if key not in current} if removing else kept | current
    after = [entries[key] for key in sorted(entries, key=lambda key: (not key.startswith("build/host/"), key))]
    if after == before or not (current or kept):
        return
    try:
        if after:
            write_atomically(_DATABASE, json.dumps(after, indent=2).encode() + b"\n")
        else:
            _DATABASE.unlink(missing_ok=True)
    except OSError as error:
        project.console.warn(f"cannot write {_DATABASE}: {error.strerror}")
