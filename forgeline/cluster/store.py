"""A cache's entries behind an fsspec URL."""

from __future__ import annotations

import errno
import functools
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

_Answer = TypeVar("_Answer")

_SECONDS_TO_LIST = 10.0
_SECONDS_TO_COPY = 120.0
_PASSWORD_OR_QUERY = re.compile(r"(?<=://)[^/\s]*@|\?\S*")


class RemoteStore:
    def __init__(self, url: str) -> None:
        self._url = url
        self.place = _PASSWORD_OR_QUERY.sub("", url)

    def entries(self, shelf: str) -> Iterator[tuple[str, bytes]]:
        for path in self._within(_SECONDS_TO_LIST, self._list, shelf):
            if (content := self._within(_SECONDS_TO_COPY, self._read, path)) is not None:
                yield path.rpartition("/")[2], content

    def write(self, shelf: str, name: str, content: bytes) -> None:
        self._within(_SECONDS_TO_COPY, self._write, shelf, name, content)

    @functools.cached_property
    def _opened(self) -> tuple[Any, str]:
        import fsspec

        files, root = fsspec.core.url_to_fs(self._url)
        return files, root.rstrip("/")

    def _list(self, shelf: str) -> list[str]:
        files, root = self._opened
        try:
            paths: list[str] = files.ls(f"{root}/{shelf}", detail=False)
        except FileNotFoundError:
            return []
        return [path for path in paths if not path.rpartition("/")[2].startswith(".")]

    def _read(self, path: str) -> bytes | None:
        try:
            return bytes(self._opened[0].cat_file(path))
        except FileNotFoundError:
            return None

    def _write(self, shelf: str, name: str, content: bytes) -> None:
        files, root = self._opened
        files.makedirs(f"{root}/{shelf}", exist_ok=True)
        files.pipe_file(f"{root}/{shelf}/{name}", content)

    def _within(self, seconds: float, operation: Callable[..., _Answer], *arguments: object) -> _Answer:
        """File systems have no common time limit or error type. A call that hangs is left behind in its thread."""
        outcome: Future[_Answer] = Future()

        def call() -> None:
            try:
                outcome.set_result(operation(*arguments))
            except Exception as error:
                outcome.set_exception(OSError(errno.EIO, _PASSWORD_OR_QUERY.sub("", str(error) or repr(error))))

        threading.Thread(target=call, daemon=True).start()
        try:
            return outcome.result(seconds)
        except TimeoutError:
            raise OSError(errno.ETIMEDOUT, f"no answer in {seconds:g} s") from None
