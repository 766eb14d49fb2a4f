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
    from forgeline.lang.script.annotations import In as In
    from forgeline.lang.script.annotations import InOut as InOut
    from forgeline.lang.script.annotations import Out as Out
    from forgeline.lang.script.annotations import Tensor as Tensor
    from forgeline.lang.script.function import function as function
    from forgeline.lang.script.function import stream as stream

_NEED_NUMPY = ("Buffer", "BufferDimension")
# A file of kernels or scripts needs no more than these, so it and a pipeline need not load each other's language.
_LIGHT_HOMES = {
    **dict.fromkeys(("In", "InOut", "Out", "Tensor"), "forgeline.lang.script.annotations"),
    **dict.fromkeys(("function", "stream"), "forgeline.lang.script.function"),
    **dict.fromkeys(("BFloat", "Bool", "Float", "Int", "UInt"), "forgeline.lang.types"),
    "alias": "forgeline.lang.registry",
}


def _load(module: str) -> Any:
    from forgeline.contract.collector import long_lived

    with long_lived():
        return importlib.import_module(module)


def _public_names() -> list[str]:
    return list(dict.fromkeys([*_load("forgeline.lang.public").__all__, *_LIGHT_HOMES, *_NEED_NUMPY]))


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return [public for public in _public_names() if not public.startswith("_")]
    if name in _LIGHT_HOMES:
        return globals().setdefault(name, getattr(_load(_LIGHT_HOMES[name]), name))
    if name.isidentifier() and not name.startswith("__"):
        if name.islower() and importlib.util.find_spec(f"{__name__}.{name}") is not None:
            return importlib.import_module(f"{__name__}.{name}")
        if name in _public_names():
            home = "forgeline.lang.buffer" if name in _NEED_NUMPY else "forgeline.lang.public"
            return globals().setdefault(name, getattr(_load(home), name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return _public_names()
