"""When each step ran, in the trace event format that Perfetto and chrome://tracing open."""

from __future__ import annotations

import contextlib
import json
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from forgeline.contract.resources import write_atomically


class Timeline:
    def __init__(self) -> None:
        self._start = time.perf_counter()
        self._events: list[dict[str, object]] = []
        self._lanes: dict[int, int] = {}
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def span(self, category: str, name: str) -> Iterator[dict[str, object]]:
        """Yields the event's details, for the caller to fill in."""
        details: dict[str, object] = {}
        began = time.perf_counter()
        try:
            yield details
        finally:
            times = {"ts": round((began - self._start) * 1e6), "dur": round((time.perf_counter() - began) * 1e6)}
            with self._lock:
                lane = self._lanes.setdefault(threading.get_ident(), len(self._lanes))
                self._events.append(
                    {"name": name, "cat": category, "ph": "X", "pid": 1, "tid": lane, **times, "args": details}
                )

    def write(self, path: str) -> None:
        write_atomically(Path(path), json.dumps({"traceEvents": self._events, "displayTimeUnit": "ms"}).encode())
