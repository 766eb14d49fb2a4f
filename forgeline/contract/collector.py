"""Spare the compiler most of Python's garbage collections.

Importing and compiling make many objects that live on, and few cycles, so the collector would walk the same objects
again and again to find nothing.
"""

from __future__ import annotations

import contextlib
import gc
import threading
from collections.abc import Iterator

_NEW_OBJECTS = 200_000  # Between collections. It bounds the memory that cycles can hold.
_FEW_OBJECTS = 5_000
_lock = threading.Lock()
_earlier_thresholds: list[int] = []


@contextlib.contextmanager
def rare_collections() -> Iterator[None]:
    with _lock:
        threshold = gc.get_threshold()[0]
        _earlier_thresholds.append(threshold)
        gc.set_threshold(threshold and max(threshold, _NEW_OBJECTS))  # Zero means never.
    try:
        yield
    finally:
        with _lock:
            gc.set_threshold(_earlier_thresholds.pop())


@contextlib.contextmanager
def long_lived() -> Iterator[None]:
    """For imports, and the last work of a process. What is made joins the oldest generation without being searched."""
    with rare_collections():
        count = gc.get_count()[0]
        yield
        if gc.get_count()[0] - count > _FEW_OBJECTS and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
