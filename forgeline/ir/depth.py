"""Room on the stack for the passes that recurse.

They recurse only from Python to Python, which takes no C stack, so Python's own limit is all that is in the way.
The language refuses pipelines that nest deeper than this allows.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator

_FRAMES = 500_000
_lock = threading.Lock()
_earlier_limits: list[int] = []


@contextlib.contextmanager
def deep_recursion(frames: int = _FRAMES) -> Iterator[None]:
    with _lock:
        _earlier_limits.append(sys.getrecursionlimit())
        sys.setrecursionlimit(max(frames, _earlier_limits[-1]))
    try:
        yield
    finally:
        with _lock:
            earlier = _earlier_limits.pop()
            if not _earlier_limits:  # Until then, another thread may need the room that it asked for.
                sys.setrecursionlimit(earlier)
