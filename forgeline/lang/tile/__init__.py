"""Tile kernels: `from forgeline.lang import tile as tl`.

The names are loaded when one is first used, so that compiling a program loads nothing that reads one.
"""

from __future__ import annotations

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from forgeline.lang.tile.public import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name.isidentifier() and (name == "__all__" or not name.startswith("_")):
        if name != "__all__" and importlib.util.find_spec(f"{__name__}.{name}") is not None:
            return importlib.import_module(f"{__name__}.{name}")
        public = importlib.import_module(f"{__name__}.public")
        if name == "__all__" or name in public.__all__:
            return globals().setdefault(name, getattr(public, name))
        from forgeline.contract.errors import suggestion

        raise AttributeError(f"module {__name__!r} has no attribute {name!r}{suggestion(name, public.__all__)}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__getattr__("__all__"))
