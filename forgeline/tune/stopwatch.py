"""Elapsed time, less what other programs took, where that can be known."""

from __future__ import annotations

import os
import resource
import time


def _times_blocked() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw


def _has_one_thread() -> bool:
    try:
        return len(os.listdir("/proc/self/task")) == 1
    except OSError:
        return False


class Stopwatch:
    def __init__(self) -> None:
        if not _times_blocked():
            time.sleep(1e-4)  # Shows whether this system counts waits at all.
        self._blocked = _times_blocked()
        self._thread, self._wall = time.thread_time(), time.perf_counter()

    def seconds(self, *, is_all_on_the_cpu: bool) -> float:
        """Work that one thread did, without waiting for anything, takes its CPU time however busy the machine is."""
        wall, thread = time.perf_counter() - self._wall, time.thread_time() - self._thread
        # Some sandboxes count CPU time in whole ticks, or count no waits.
        is_exact = 0 < self._blocked == _times_blocked() and thread > 0 and round(thread * 1e9) % 1_000_000 != 0
        return min(wall, thread) if is_all_on_the_cpu and is_exact and _has_one_thread() else wall
