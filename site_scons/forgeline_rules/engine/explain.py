"""Say why a step must run, in the user's terms."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from forgeline.contract import reads
from forgeline_rules.engine.fingerprints import Fingerprints
from forgeline_rules.engine.journal import Record
from forgeline_rules.engine.steps import Step

PARAM = "param "  # the prefix of a fact that is a generator's param
TOOL = "tool "  # the prefix of a fact that is a tool's digest
COMMAND = "command"

_CAUSES_SHOWN = 5
_QUOTED_NUMBER, _UNQUOTED = re.compile(r'"(-?[\d.]+)"'), r"\1"  # `--param` gives every value as text.
_FILE_NAMES = {"definition": "the definition"}


def causes(step: Step, record: Record | None, fingerprints: Fingerprints) -> list[str]:
    if record is None:
        return ["not built before"]
    inputs = {path: fingerprints.of_tree(path) for path in step.inputs}
    found = [
        *_changed_facts(step, record.facts),
        *_changed_inputs(record.inputs, inputs),
        *(
            _changed_read(read, value, now)
            for read, value in record.reads.items()
            if (now := fingerprints.of_read(read)) != value
        ),
        *_changed_outputs(step, record.outputs, fingerprints),
    ]
    unique = list(dict.fromkeys(found)) or ["an input would be rebuilt"]
    more = [f"and {len(unique) - _CAUSES_SHOWN} more"] if len(unique) > _CAUSES_SHOWN else []
    return unique[:_CAUSES_SHOWN] + more


def _changed_facts(step: Step, before: Mapping[str, str]) -> Iterator[str]:
    for name in dict.fromkeys([*step.facts, *before]):
        old, new = before.get(name), step.facts.get(name)
        if old == new:
            continue
        if name.startswith(TOOL):
            yield f"{name.removeprefix(TOOL)} changed"
        elif name == COMMAND:
            yield _changed_command(old or "", new or "")
        elif name.startswith(PARAM):
            param = name.removeprefix(PARAM)
            where = f" in {step.origins[name]}" if name in step.origins else ""
            change = f"{old or _last_value(step, param)} → {new or 'its default'}"
            yield f"{param} {_QUOTED_NUMBER.sub(_UNQUOTED, change)}{where}"
        else:
            yield f"{name} {old or 'none'} → {new or 'none'}"


def _last_value(step: Step, param: str) -> str:
    """What a param that the build did not set came to, by the source's default or an alias."""
    try:
        return json.dumps(json.loads(Path(step.outputs["params"]).read_bytes())[param]["value"])
    except (OSError, ValueError, LookupError):
        return "unset"


def _changed_command(old: str, new: str) -> str:
    old_words, new_words = old.split(), new.split()
    removed = [f"without {word}" for word in old_words if word not in new_words]
    added = [f"with {word}" for word in new_words if word not in old_words]
    return f"the command changed ({', '.join(added + removed)})" if added or removed else "the command changed"


def _changed_inputs(before: Mapping[str, str], now: Mapping[str, str]) -> Iterator[str]:
    for path in dict.fromkeys([*now, *before]):
        if path not in before:
            yield f"{path} is a new input"
        elif path not in now:
            yield f"{path} is no longer an input"
        elif before[path] != now[path]:
            yield _changed_file(path, before[path], now[path])


def _changed_file(path: str, old: str, new: str) -> str:
    name = _FILE_NAMES.get(os.path.splitext(path)[1][1:], path)
    return f"{name} {'appeared' if old == reads.ABSENT else 'is gone' if new == reads.ABSENT else 'changed'}"


def _changed_read(read: str, old: str, new: str) -> str:
    kind, subject = reads.split_read(read)
    wordings = {
        reads.VARIABLE: f"the environment variable {subject} changed",
        reads.ENVIRONMENT: "the environment, all of which it reads, changed",
        reads.LISTING: f"the files in {subject} changed",
    }
    return wordings.get(kind) or _changed_file(subject, old, new)


def _changed_outputs(step: Step, before: Mapping[str, str], fingerprints: Fingerprints) -> Iterator[str]:
    for path in step.outputs.values():
        now = fingerprints.of_tree(path)
        if now == reads.ABSENT:
            yield f"{path} is missing"
        elif now != before.get(path):
            yield f"{path} is not what the last finished build wrote"
