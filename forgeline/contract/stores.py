"""Where a cache keeps its entries: the interface that the build uses, and a folder on this machine."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from forgeline.contract.resources import write_atomically


class Store(Protocol):
    """Called from many threads at once. A store that cannot be used raises `OSError`."""

    @property
    def place(self) -> str:
        """Its name in messages."""

    def entries(self, shelf: str) -> Iterator[tuple[str, bytes]]:
        """The name and content of each entry on a shelf, which is a relative path."""

    def write(self, shelf: str, name: str, content: bytes) -> None: ...


class FolderStore:
    def __init__(self, folder: str) -> None:
        self.place = folder

    def entries(self, shelf: str) -> Iterator[tuple[str, bytes]]:
        names: list[str] = []
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            names = [name for name in os.listdir(Path(self.place, shelf)) if not name.startswith(".")]
        for name in names:
            try:
                yield name, Path(self.place, shelf, name).read_bytes()
            except FileNotFoundError:  # Any part of a cache may be deleted at any time.
                continue
            except OSError:
                yield name, b""

    def write(self, shelf: str, name: str, content: bytes) -> None:
        write_atomically(Path(self.place, shelf, name), content)
