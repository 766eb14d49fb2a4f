"""Wait for files to change. Polling works alike on every file system, network mounts and containers included."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable

READ_AGAIN_STATUS = 75  # how a watching build tells `forgeline watch` that the build files have changed

_SHORTEST_PAUSE = 0.01
_SETTLING_PAUSE = 0.004
_PAUSE_PER_SECOND_OF_LOOKING = 8
_CLOCK_TICK_NS = 10_000_000

_Stamp = tuple[int, int, int] | None


def _stamp(path: str) -> _Stamp:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ctime_ns, found.st_ino, found.st_size


class Poller:
    def __init__(self, paths: Iterable[str] = ()) -> None:
        self._stamps: dict[str, _Stamp] = {}
        self.add(paths)

    def add(self, paths: Iterable[str], read_since: int | None = None) -> None:
        """A new path that was saved after `read_since`, a time in nanoseconds, counts as changed already."""
        for path in paths:
            if path not in self._stamps:
                stamp = _stamp(path)
                is_newer = stamp and read_since and stamp[0] > read_since - _CLOCK_TICK_NS
                self._stamps[path] = None if is_newer else stamp

    def changed(self) -> set[str]:
        """The paths that were saved, made or deleted since the last call."""
        now = {path: stamp for path, old in self._stamps.items() if (stamp := _stamp(path)) != old}
        self._stamps |= now
        return set(now)

    def wait(self, give_up: Callable[[], bool] = lambda: False) -> set[str]:
        """Returns once some paths have changed and then kept still, since a save is often several writes."""
        found: set[str] = set()
        while not give_up():
            began = time.process_time()
            more = self.changed()
            if found and not more:
                break
            found |= more
            idle_pause = max(_SHORTEST_PAUSE, (time.process_time() - began) * _PAUSE_PER_SECOND_OF_LOOKING)
            time.sleep(_SETTLING_PAUSE if found else idle_pause)
        return found
