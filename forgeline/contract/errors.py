"""The one error type that users see: where, what, and what to do."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Site(NamedTuple):
    """A place in a user's file. Line 0 stands for the whole file."""

    file: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class ForgelineError(RuntimeError):
    """A fault in the user's input, worded in the user's names."""

    code: int | None = None  # What compiled code returned, if that is what failed.

    def __init__(self, message: str, site: Site | None = None) -> None:
        super().__init__(message, site)
        self.message = message
        self.site = site

    def __str__(self) -> str:
        return f"{self.site}: {self.message}" if self.site else self.message


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return "; did you mean 'x'?" for the closest known name, or nothing if none is close."""
    import difflib  # Only a failing build pays for this import.

    close = difflib.get_close_matches(name, sorted(known), n=1)
    return f"; did you mean '{close[0]}'?" if close else ""


@contextmanager
def blame(site: Site | None) -> Iterator[None]:
    """Give this place to an error raised inside that has none."""
    try:
        yield
    except ForgelineError as error:
        error.site = error.site or site
        error.args = (error.message, error.site)
        raise
