"""What each step was given and what it made, the last time it succeeded.

The journal has one line of JSON for each run, appended as the step ends, so a killed build keeps what it finished. A
record holds the digests of its outputs. An output that was replaced without its line being written, by a build that
was killed or by hand, matches no record and is made again.
"""

from __future__ import annotations

import contextlib
import json
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from forgeline.contract.errors import ForgelineError
from forgeline.contract.resources import write_atomically


class Record(NamedTuple):
    label: str
    platform: str
    facts: Mapping[str, str]
    inputs: Mapping[str, str]  # path -> digest
    reads: Mapping[str, str]
    outputs: Mapping[str, str]  # path -> digest


class Journal:
    def __init__(self, store: str) -> None:
        self._store = Path(store)
        self._lock = threading.Lock()
        self.records: dict[str, Record] = {}
        try:
            lines = self._store.read_bytes().split(b"\n")
        except FileNotFoundError:
            lines = []
        except OSError as error:
            place = self._store.parent
            raise ForgelineError(f"cannot read the journal in {place}: {error.strerror}; delete that folder") from None
        for line in filter(None, lines):
            with contextlib.suppress(ValueError, TypeError):  # A torn line costs one step's work.
                key, fields = json.loads(line)
                self._apply(key, _record(*fields) if fields else None)
        self._lines = len(lines)
        self.has_changed = False

    def set(self, key: str, record: Record | None) -> None:
        with self._lock, self._store.open("ab") as file:
            file.write(_line(key, record))
            self._apply(key, record)
            self._lines += 1
            self.has_changed = True

    def compact(self) -> None:
        """Drop superseded lines once they are a good part of the file."""
        if self._lines > len(self.records) * 5 // 4 + 50:
            write_atomically(self._store, b"".join(_line(key, record) for key, record in self.records.items()))
            self._lines = len(self.records)

    def _apply(self, key: str, record: Record | None) -> None:
        if record:
            self.records[key] = record
        else:
            self.records.pop(key, None)


def _record(label: str, platform: str, *tables: Mapping[str, str]) -> Record:
    """Raises TypeError for a line of another shape."""
    return Record(label, platform, *({**table} for table in tables))


def _line(key: str, record: Record | None) -> bytes:
    # The line break comes first, so that a torn line does not take the next one with it.
    return b"\n" + json.dumps([key, record], separators=(",", ":")).encode()
