"""Steps' outputs, shared between builds and checkouts.

An entry is found by a step's facts and inputs. One key may have several entries, one for each set of headers that a C
compile turned out to read. An entry starts with the digest of the rest, so damage costs a warning and a rerun.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from forgeline.contract import reads
from forgeline.contract.resources import runtime_dir, write_atomically
from forgeline.contract.stores import Store
from forgeline_rules.engine.steps import Step


class Cache:
    def __init__(self, store: Store, warn: Callable[[str], None], *, read_only: bool = False) -> None:
        self._store = store
        self._is_usable = True
        self._warn = warn
        self._read_only = read_only
        # These differ between two checkouts that would make the same bytes.
        self._places = {"<runtime>": str(runtime_dir()), "<python>": sys.prefix, "<root>": os.getcwd()}

    def fetch(
        self, step: Step, inputs: Mapping[str, str], staged: Mapping[str, str], observe: Callable[[str], str]
    ) -> dict[str, str] | None:
        """Write the staged outputs from an entry whose reads all still hold, and return those reads."""
        key = self._key(step, inputs)
        for name, content in self._entries(key):
            seal, _, body = content.partition(b"\n")
            if seal != _seal(key, body):
                entry = f"{self._store.place}/{_shelf(key)}/{name}"
                self._warn(f"the cache entry {entry} for {step.subject} is damaged, and is not used")
                continue
            header, _, payload = body.partition(b"\n")
            portable_reads, files = json.loads(header)
            seen = {self._localised(read): value for read, value in portable_reads.items()}
            if all(observe(read) == value for read, value in seen.items()):
                for role, size, executable in files:
                    write_atomically(Path(staged[role]), payload[:size], executable=executable)
                    payload = payload[size:]
                return seen
        return None

    def store(self, step: Step, inputs: Mapping[str, str], staged: Mapping[str, str], seen: Mapping[str, str]) -> None:
        if self._read_only:
            return
        key = self._key(step, inputs)
        contents = {role: Path(path).read_bytes() for role, path in staged.items()}
        files = [(role, len(content), os.access(staged[role], os.X_OK)) for role, content in contents.items()]
        portable_reads = {self._portable(read): value for read, value in seen.items()}
        body = b"".join([json.dumps([portable_reads, files]).encode(), b"\n", *contents.values()])
        name = reads.text_digest(repr(sorted(portable_reads.items())))
        try:
            self._store.write(_shelf(key), name, _seal(key, body) + b"\n" + body)
        except OSError as error:
            self._read_only = True
            self._warn(f"cannot write to the cache {self._store.place}: {error.strerror}")

    def _key(self, step: Step, inputs: Mapping[str, str]) -> str:
        described = [step.verb, *step.outputs, *map("=".join, (*step.facts.items(), *inputs.items()))]
        return reads.text_digest(self._portable("\0".join(described)))

    def _entries(self, key: str) -> Iterator[tuple[str, bytes]]:
        try:
            yield from self._store.entries(_shelf(key)) if self._is_usable else ()
        except OSError as error:
            if self._is_usable:
                self._is_usable, self._read_only = False, True
                self._warn(f"cannot read the cache {self._store.place}: {error.strerror}; building without it")

    def _portable(self, text: str) -> str:
        for name, place in self._places.items():
            text = text.replace(place, name)
        return text

    def _localised(self, text: str) -> str:
        for name, place in self._places.items():
            text = text.replace(name, place)
        return text


def _shelf(key: str) -> str:
    return f"{key[:2]}/{key[2:]}"


def _seal(key: str, body: bytes) -> bytes:
    """Covers the key too, so that an entry copied under another name is not believed."""
    return reads.digest(key.encode() + body).encode()
