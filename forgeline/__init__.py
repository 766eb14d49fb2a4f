"""Forgeline: Python generators compiled to fast CPU and CUDA code.

Names are loaded when they are first used, so that the build rules can import `forgeline.contract` for next to nothing.
"""

from __future__ import annotations

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from forgeline.lang.buffer import Buffer as Buffer
    from forgeline.lang.public import *  # noqa: F403

_NEED_NUMPY = ("Buffer", "BufferDimension")


def _public_names() -> list[str]:
    return [*importlib.import_module("forgeline.lang.public").__all__, *_NEED_NUMPY]


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return [public for public in _public_names() if not public.startswith("_")]
    if name.isidentifier() and not name.startswith("__"):
        if name.islower() and importlib.util.find_spec(f"{__name__}.{name}") is not None:
            return importlib.import_module(f"{__name__}.{name}")
        if name in _public_names():
            home = "forgeline.lang.buffer" if name in _NEED_NUMPY else "forgeline.lang.public"
            return globals().setdefault(name, getattr(importlib.import_module(home), name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return _public_names()
