"""Note every file, folder and environment variable that Python code looks at.

Audit hooks see files being opened and folders being listed. They do not see `stat` or `os.environ`, so those are
wrapped. Nothing is undone afterwards: a tracker lives in a process that runs one job.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from forgeline.contract import reads
from forgeline.driver import origins

_NOT_FILES = ("/dev/", "/proc/", "/sys/")


class _Pause(threading.local):
    depth = 0


class Tracker:
    def __init__(self) -> None:
        self.root = os.getcwd()
        self.seen: dict[str, str] = {}
        self._written: set[str] = set()
        self._pause = _Pause()

    def start(self) -> None:
        sys.addaudithook(self._audit)
        for name in ("stat", "lstat", "access"):
            setattr(os, name, self._noting_status(getattr(os, name)))
        self._wrap_environment()

    def finish(self) -> dict[str, str]:
        """Stop noting, and return the reads. What the job wrote for itself is no input."""
        self._pause.depth += 1
        return {read: value for read, value in self.seen.items() if reads.split_read(read)[1] not in self._written}

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._pause.depth += 1
        try:
            yield
        finally:
            self._pause.depth -= 1

    def note(self, kind: str, subject: str = "") -> None:
        """Observes before the job does: a file saved in between then looks changed, which errs on the safe side."""
        read = reads.read_of(kind, subject)
        if not self._pause.depth and read not in self.seen:
            with self.paused():
                self.seen[read] = reads.observe(read)

    def note_path(self, kind: str, path: object) -> None:
        if not self._pause.depth and (name := self._tracked_name(path)):
            self.note(kind, name)

    def _tracked_name(self, path: object) -> str | None:
        if not isinstance(path, str | bytes | os.PathLike):
            return None
        absolute = os.path.abspath(os.fsdecode(path))
        if origins.is_toolchain(absolute) or absolute.startswith(_NOT_FILES) or "__pycache__" in absolute:
            return None
        return origins.relative_to(self.root, absolute)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            path, _, flags = arguments
            if not flags & (os.O_TRUNC | os.O_APPEND | os.O_EXCL | os.O_WRONLY):
                self.note_path(reads.CONTENT, path)
            elif name := self._tracked_name(path):
                self._written.add(name)
        elif event in ("os.listdir", "os.scandir"):
            self.note_path(reads.LISTING, os.curdir if arguments[0] is None else arguments[0])
        elif event == "os.mkdir" and (name := self._tracked_name(arguments[0])):
            with self.paused():
                if not os.path.exists(name):
                    self._written.add(name)
        elif event in ("ctypes.dlopen", "sqlite3.connect"):
            self.note_path(reads.CONTENT, arguments[0])

    def _noting_status(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def noting(path: object, *arguments: Any, **keywords: Any) -> Any:
            self.note_path(reads.STATUS, path)
            return function(path, *arguments, **keywords)

        # shutil asks these sets whether a function takes such arguments.
        for supports in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if function in supports:
                supports.add(noting)
        return noting

    def _wrap_environment(self) -> None:
        """Every way to read `os.environ` ends in one of the methods wrapped here."""
        environment: Any = type(os.environ)
        get, put, iterate = environment.__getitem__, environment.__setitem__, environment.__iter__
        own: set[str] = set()  # What the job has set is no input.

        def noting_get(mapping: Any, key: str | bytes) -> Any:
            if (name := os.fsdecode(key)) not in own:
                self.note(reads.VARIABLE, name)
            return get(mapping, key)

        def noting_put(mapping: Any, key: str | bytes, value: str | bytes) -> None:
            own.add(os.fsdecode(key))
            put(mapping, key, value)

        whole = reads.read_of(reads.ENVIRONMENT)
        at_start = reads.observe(whole)

        def noting_iterate(mapping: Any) -> Any:
            if not self._pause.depth:
                self.seen[whole] = at_start
            return iterate(mapping)

        environment.__getitem__, environment.__setitem__, environment.__iter__ = noting_get, noting_put, noting_iterate
