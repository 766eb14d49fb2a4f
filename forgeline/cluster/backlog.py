"""Hold jobs back until the cluster has room for them, and let the largest go first.

Dask gives a job that needs resources to a worker at once, as if all took equally long. Sent together, a build's jobs
would leave some workers idle at its end, while others still work through long ones.
"""

from __future__ import annotations

import contextlib
import heapq
import itertools
import threading
from collections.abc import Iterator


class Backlog:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: list[tuple[int, int, threading.Event]] = []
        self._arrivals = itertools.count()
        self._room = 1
        self._away = 0

    def set_room(self, jobs: int) -> None:
        """One job always goes, so that it can find out that no worker takes it."""
        with self._lock:
            self._room = max(jobs, 1)
            self._admit()

    @contextlib.contextmanager
    def turn(self, size: int) -> Iterator[None]:
        admitted = threading.Event()
        with self._lock:
            heapq.heappush(self._waiting, (-size, next(self._arrivals), admitted))
            self._admit()
        admitted.wait()
        try:
            yield
        finally:
            with self._lock:
                self._away -= 1
                self._admit()

    def __len__(self) -> int:
        return len(self._waiting)

    def _admit(self) -> None:
        while self._waiting and self._away < self._room:
            self._away += 1
            heapq.heappop(self._waiting)[-1].set()
