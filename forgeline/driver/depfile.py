"""The files that a run of `main()` depended on, as a rule that Make and Ninja read."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from forgeline.driver import origins


class Dependencies:
    """The user's modules, the files opened while `watching`, and one file of Forgeline that an upgrade replaces."""

    def __init__(self) -> None:
        self._opened: set[str] = set()
        self._is_watching = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self._is_watching = True
        sys.addaudithook(self._audit)
        try:
            yield
        finally:
            self._is_watching = False  # An audit hook cannot be removed.

    def makefile_rule(self, outputs: Iterable[Path]) -> bytes:
        modules = (vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__"))
        paths = {os.path.abspath(path) for path in (*self._opened, *filter(None, modules))}
        inputs = sorted(path for path in paths if origins.is_users(path) and _is_input(path))
        lines = [" ".join(_escaped(str(path)) for path in outputs) + ":", *map(_escaped, [*inputs, __file__])]
        return os.fsencode(" \\\n  ".join(lines) + "\n")

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._is_watching and event == "open":
            path, _, flags = arguments
            if not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_TRUNC):
                self._opened.add(os.fsdecode(path))


def _is_input(path: str) -> bool:
    return os.path.isfile(path) and "__pycache__" not in path and not path.startswith(("/proc/", "/sys/"))


def _escaped(path: str) -> str:
    return re.sub(r"([ #:])", r"\\\1", path).replace("$", "$$")
