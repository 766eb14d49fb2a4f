"""Writing one selector's table into `<name>.tuned.toml`. `contract.tuned` gives the format."""

from __future__ import annotations

import fcntl
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from forgeline.contract.errors import ForgelineError
from forgeline.contract.resources import write_atomically
from forgeline.contract.toml_file import read_toml
from forgeline.contract.tuned import FORMAT, RECORD

_HEADING = "# Written by `forgeline tune`, to be committed. To fix a value, set it in the param file.\n"


def check_replaceable(root: Path, name: str, selector: str, knobs: Collection[str]) -> None:
    """A table that a person wrote may hold params that no run of the tuner would write again."""
    if not (root / name).exists():
        return
    file = read_toml(root / name, name)
    table = file.table.get("target", {}).get(selector, {})
    for key in () if RECORD in table else table:
        if key not in knobs:
            message = f"tuning would replace this table, and '{key}' is not a tunable; move it to the param file"
            raise ForgelineError(message, file.site("target", selector, key))


def write_table(
    root: Path, name: str, selector: str, record: Mapping[str, Any], shapes: Sequence[Mapping[str, Any]]
) -> None:
    """The file is read again under a lock, since a run for other hardware may have ended meanwhile."""
    first = {key: value for key, value in shapes[0].items() if key != "params"}
    table = {**shapes[0]["params"], RECORD: {"format": FORMAT, **record, "shapes": [first, *shapes[1:]]}}
    path = Path(os.path.realpath(root / name))
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        document = read_toml(path, name).table if path.exists() else {}
        tables = {**document.pop("target", {}), selector: table}
        lines = [*_assignments(document), *(line for each in sorted(tables) for line in _table(each, tables[each]))]
        write_atomically(path, (_HEADING + "".join(f"{line}\n" for line in lines)).encode())
    finally:
        os.close(folder)


# The toml package loses or mangles nested lists and tables within arrays, so these few forms are written here.
def _table(selector: str, table: Mapping[str, Any]) -> Iterator[str]:
    heading = f"target.{_key(selector)}"
    yield from ("", f"[{heading}]", *_assignments(table, but=RECORD))
    if RECORD in table:
        yield from ("", f"[{heading}.{RECORD}]", *_assignments(table[RECORD], but="shapes"))
        for shape in table[RECORD]["shapes"]:
            yield from ("", f"[[{heading}.{RECORD}.shapes]]", *_assignments(shape))


def _assignments(table: Mapping[str, Any], but: str | None = None) -> list[str]:
    return [f"{_key(key)} = {_value(value)}" for key, value in table.items() if key != but]


def _key(key: str) -> str:
    return key if re.fullmatch(r"[\w-]+", key, re.ASCII) else _value(key)


def _value(value: object) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(_assignments(value))} }}" if value else "{}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, str):
        return json.dumps(value.encode(errors="replace").decode(), ensure_ascii=False).replace("\x7f", "\\u007f")
    return str(value).lower() if isinstance(value, bool) else str(value)
