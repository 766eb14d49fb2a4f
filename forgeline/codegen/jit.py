"""Load an object made for this machine into this process."""

from __future__ import annotations

import ctypes
import itertools
import struct
from collections.abc import Mapping
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from forgeline.codegen.llvm.backend import initialize
from forgeline.contract.errors import ForgelineError

_ELF64 = b"\x7fELF\x02"
_ELF64_SYMBOL = struct.Struct("<I2xH16x")  # Where its name starts, and its section, which is 0 if it is undefined.

_library_numbers = itertools.count()


@cache
def _linker() -> Any:
    initialize()
    # Only JITLink reaches, from position-independent code, symbols that are more than 2 GiB away.
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


class Library:
    """Loaded code, which stays in memory for as long as this object does.

    Undefined symbols are sought in `symbols`, and then among the global ones of the process.
    """

    def __init__(self, object_bytes: bytes, symbols: Mapping[str, int]) -> None:
        self._name = f"library{next(_library_numbers)}"
        self._object = object_bytes
        self._symbols = symbols
        builder = llvm.JITLibraryBuilder().add_object_img(object_bytes).add_current_process()
        for symbol, address in symbols.items():
            builder.import_symbol(symbol, address)
        self._trackers = [builder.link(_linker(), self._name)]

    def address(self, symbol: str) -> int:
        """The first call links the code."""
        try:
            tracker = _linker().lookup(self._name, symbol)
        except RuntimeError as error:
            raise ForgelineError(self._explain(error)) from None
        self._trackers.append(tracker)
        return int(tracker[symbol])

    def _explain(self, error: RuntimeError) -> str:
        """LLVM says which symbols it could not supply, but not for want of which."""
        wanted = [name for name in _undefined_symbols(self._object) if name not in self._symbols]
        missing = [name for name in wanted if not hasattr(ctypes.CDLL(None), name)]
        if not missing:
            return f"cannot link the compiled code: {error}"
        return (
            f"the compiled code calls {', '.join(missing)}, which this process does not have; "
            "load its library first, with ctypes.CDLL(path, ctypes.RTLD_GLOBAL)"
        )


def load(object_bytes: bytes, symbols: Mapping[str, int] | None = None) -> Library:
    return Library(object_bytes, symbols or {})


def _undefined_symbols(object_bytes: bytes) -> list[str]:
    if not object_bytes.startswith(_ELF64):
        return []
    with llvm.ObjectFileRef.from_data(object_bytes) as file:
        tables = {part.name(): part.data() for part in file.sections() if part.name() in (b".symtab", b".strtab")}
    names = tables[b".strtab"]
    starts = [start for start, section in _ELF64_SYMBOL.iter_unpack(tables[b".symtab"]) if start and not section]
    return [names[start : names.index(0, start)].decode() for start in starts]
