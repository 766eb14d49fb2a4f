"""Things that are slow to make and the same for every project, kept in the user's cache.

A file's name holds the checksum of its content, so one that was cut short or overwritten is made again, and is never
loaded. A cache that is full or cannot be written only costs the time to make things each run.
"""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Callable
from pathlib import Path

from forgeline.contract.resources import cache_dir, scratch_dir, write_atomically


def cached_bytes(key: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gave for this key, a relative path, in this or an earlier run. An empty result is not kept."""
    if found := _find(key, ""):
        return found[1]
    content = make()
    if content:
        with contextlib.suppress(OSError):
            write_atomically(cache_dir() / key / _sealed(content, ""), content)
    return content


def cached_library(key: str, name: str, make: Callable[[], bytes]) -> Path:
    """The same, as a file that can be loaded."""
    if found := _find(key, name):
        return found[0]
    content = make()
    path = cache_dir() / key / _sealed(content, name)
    try:
        write_atomically(path, content, executable=True)
    except OSError:
        path = scratch_dir() / path.name
        write_atomically(path, content, executable=True)
    return path


def _find(key: str, name: str) -> tuple[Path, bytes] | None:
    with contextlib.suppress(OSError):
        for path in (cache_dir() / key).iterdir():
            content = path.read_bytes()
            if path.name == _sealed(content, name):
                return path, content
    return None


def _sealed(content: bytes, name: str) -> str:
    return f"{len(content)}-{zlib.crc32(content):08x}-{name}".rstrip("-")
