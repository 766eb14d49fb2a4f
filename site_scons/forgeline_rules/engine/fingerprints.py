"""Digests of files and folders, remembered between builds.

A digest is reused while the file's size, inode, mtime and ctime are unchanged. No program can set the ctime, so an edit
that restores the size and the mtime is still seen.
"""

from __future__ import annotations

import contextlib
import json
import os
import stat
import time
from pathlib import Path

from forgeline.contract import reads
from forgeline.contract.resources import write_atomically

# A file may be written twice within one tick of its file system's clock, and then its stamp shows only the first.
_SECOND = 1_000_000_000
_FINE_TICK = _SECOND // 50
_COARSE_TICK = 2 * _SECOND


def stamp_of(found: os.stat_result) -> str:
    return f"{found.st_size} {found.st_ino} {found.st_mtime_ns} {found.st_ctime_ns}"


def _has_settled(found: os.stat_result) -> bool:
    return time.time_ns() - found.st_ctime_ns > (_FINE_TICK if found.st_ctime_ns % _SECOND else _COARSE_TICK)


def files_below(folder: str) -> list[str]:
    """Every file at any depth, in a fixed order."""
    paths = (os.path.join(folder, name) for name in reads.names_in(folder))
    return [file for path in paths for file in (files_below(path) if _is_real_folder(path) else [path])]


def _is_real_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


class Fingerprints:
    """Each path is looked at once in a build, until `forget` is called for it."""

    def __init__(self, store: str) -> None:
        self._store = Path(store)
        self._remembered: dict[str, list[str]] = {}
        with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
            stored = json.loads(self._store.read_bytes())
            self._remembered = {path: [stamp, value] for path, (stamp, value) in stored.items()}
        self._files: dict[str, str] = {}
        self._reads: dict[str, str] = {}
        self._unsaved = False

    def of_file(self, path: str) -> str:
        if path not in self._files:
            self._files[path] = self._look_at(path)
        return self._files[path]

    def of_tree(self, path: str) -> str:
        """The digest of a file, or of all that a folder holds."""
        value = self.of_file(path)
        if value != reads.FOLDER:
            return value
        return reads.text_digest(repr([(file[len(path) :], self.of_file(file)) for file in files_below(path)]))

    def of_read(self, read: str) -> str:
        if read not in self._reads:
            kind, subject = reads.split_read(read)
            if kind == reads.CONTENT:
                return self.of_file(subject)
            self._reads[read] = reads.observe(read)
        return self._reads[read]

    def any_edited(self, suffix: str) -> bool:
        """Whether some file of this kind differs from when a build last looked at it."""
        known = [(path, value) for path, (_, value) in self._remembered.items() if path.endswith(suffix)]
        return any(self.of_file(path) not in (value, reads.ABSENT) for path, value in known)

    def forget(self, path: str) -> None:
        self._reads.pop(reads.read_of(reads.STATUS, path), None)
        self._files.pop(path, None)
        if os.path.isdir(path):
            for file in files_below(path):
                self._files.pop(file, None)

    def save(self) -> None:
        if self._unsaved:
            kept = {
                path: entry for path, entry in self._remembered.items() if path in self._files or os.path.exists(path)
            }
            write_atomically(self._store, json.dumps(kept).encode())
            self._unsaved = False

    def _look_at(self, path: str) -> str:
        try:
            found = os.stat(path)
        except (OSError, ValueError):
            return reads.ABSENT
        stamp = stamp_of(found)
        remembered = self._remembered.get(path)
        if remembered and remembered[0] == stamp:
            return remembered[1]
        can_remember = stat.S_ISREG(found.st_mode) and _has_settled(found)
        value = reads.file_digest(path)
        if can_remember:
            self._remembered[path] = [stamp, value]
            self._unsaved = True
        return value
