"""A trial, and the log of them from which an interrupted run goes on."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from forgeline.contract.knobs import Knob

Outcome = Literal["measured", "same", "wrong", "crashed", "hung", "faulted", "unfit"]


class Trial(NamedTuple):
    asked: Mapping[str, Any]
    values: Mapping[str, Any]  # What the searched knobs came to, by `Knob.key`.
    outcome: Outcome
    seconds: float | None = None  # Of a call. None if it was dropped.
    note: str = ""  # Why it was dropped.
    code: str = ""  # A digest of its machine code.


class Log:
    """A line for each trial, appended as it ends, so that a kill costs only the trials that were under way."""

    def __init__(self, path: Path, *, fresh: bool) -> None:
        self._path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        if fresh:
            path.unlink(missing_ok=True)

    def read(self) -> Iterator[tuple[Trial, Sequence[Knob]]]:
        """Each trial, and the knobs that it was the first to have."""
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            with contextlib.suppress(ValueError, TypeError):  # The line that a kill tore.
                trial, knobs = json.loads(line)
                yield Trial(*trial), [Knob(*knob) for knob in knobs]

    def add(self, trial: Trial, knobs: Sequence[Knob]) -> None:
        with self._path.open("ab") as file:
            file.write(b"\n" + json.dumps([trial, knobs]).encode())
