"""Load an object made for this machine into this process."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from forgeline.codegen.llvm.backend import initialize
from forgeline.contract.errors import ForgelineError

_library_numbers = itertools.count()


@cache
def _linker() -> Any:
    initialize()
    # Only JITLink reaches, from position-independent code, symbols that are more than 2 GiB away.
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


class Library:
    """Loaded code, which stays in memory for as long as this object does."""

    def __init__(self, name: str, tracker: Any) -> None:
        self._name = name
        self._trackers = [tracker]

    def address(self, symbol: str) -> int:
        try:
            tracker = _linker().lookup(self._name, symbol)
        except RuntimeError as error:
            raise _link_error(error) from None
        self._trackers.append(tracker)
        return int(tracker[symbol])


def load(
    object_bytes: bytes, libraries: Iterable[str | os.PathLike[str]] = (), symbols: Mapping[str, int] | None = None
) -> Library:
    """Undefined symbols are sought in `symbols`, in the shared `libraries`, and then in the process."""
    builder = llvm.JITLibraryBuilder().add_object_img(object_bytes).add_current_process()
    for path in libraries:
        llvm.load_library_permanently(os.fspath(path))
    for symbol, address in (symbols or {}).items():
        builder.import_symbol(symbol, address)
    name = f"library{next(_library_numbers)}"
    try:
        return Library(name, builder.link(_linker(), name))
    except RuntimeError as error:
        raise _link_error(error) from None


def _link_error(error: RuntimeError) -> ForgelineError:
    return ForgelineError(f"cannot link the compiled code: {error}")
