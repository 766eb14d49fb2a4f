"""Errors and warnings, placed at the line of the user's code that is running."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import NoReturn

from forgeline.contract.errors import ForgelineError, Site

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_stand_in: ContextVar[Site | None] = ContextVar("stand_in_site", default=None)


class WrongTypeError(ForgelineError, TypeError):
    """A Python object of the wrong class. Halide raises TypeError for these."""


class WrongValueError(ForgelineError, ValueError):
    """A misuse for which Halide raises ValueError."""


class WrongAttributeError(ForgelineError, AttributeError):
    """An assignment to something that a generator declares."""


class WrongIndexError(ForgelineError, IndexError, KeyError):
    """An index past the end of a tuple or an RDom."""


def _user_frame() -> tuple[FrameType | None, int]:
    """The innermost frame outside this package, and how many frames above the caller it is."""
    frame: FrameType | None = sys._getframe(1)
    distance = 0
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, distance = frame.f_back, distance + 1
    return frame, distance


@contextmanager
def placed_at(site: Site | None) -> Iterator[None]:
    """For work that runs none of the user's code, but is done for what they wrote at `site`."""
    token = _stand_in.set(site)
    try:
        yield
    finally:
        _stand_in.reset(token)


def user_site() -> Site | None:
    if (site := _stand_in.get()) is not None:
        return site
    frame, _ = _user_frame()
    return None if frame is None else Site(frame.f_code.co_filename, frame.f_lineno)


def fail(message: str, site: Site | None = None) -> NoReturn:
    raise ForgelineError(message, site or user_site()) from None


def wrong_type(what: str, wanted: str, value: object) -> NoReturn:
    raise WrongTypeError(f"{what} must be {wanted}, not {type(value).__name__}", user_site()) from None


def unsupported(what: str, remedy: str = "", site: Site | None = None) -> NoReturn:
    fail(f"{what} is not supported" + (f"; {remedy}" if remedy else ""), site)


def warn(message: str, category: type[Warning] = UserWarning, site: Site | None = None) -> None:
    if site is None:
        warnings.warn(message, category, stacklevel=_user_frame()[1] + 1)
    else:
        warnings.warn_explicit(message, category, site.file, site.line)
