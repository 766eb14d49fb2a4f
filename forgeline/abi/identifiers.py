"""Arguments' names, changed where C, C++ or Python would read them as something else."""

from __future__ import annotations

import keyword
import re
from collections.abc import Callable

from forgeline.contract.signature import Signature

_C_WORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return co_yield compl
    complex concept const const_cast consteval constexpr constinit continue decltype default delete do double
    dynamic_cast else enum errno explicit export extern false float for friend goto if inline int linux long mutable
    namespace new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast
    requires restrict return short signed sizeof static static_assert static_cast stderr stdin stdout struct switch
    template this thread_local throw true try typedef typeid typename typeof union unix unsigned using virtual void
    volatile while xor xor_eq
"""
_C_RESERVED = frozenset(_C_WORDS.split())


def c_parameter_names(signature: Signature) -> list[str]:
    # A name in capitals may be one of the includer's macros, and one that ends in _t may hide a type.
    return _safe_names(signature, lambda name: name in _C_RESERVED or name.isupper() or name.endswith("_t"))


def python_parameter_names(signature: Signature) -> list[str]:
    return _safe_names(signature, keyword.iskeyword)


def _safe_names(signature: Signature, is_reserved: Callable[[str], bool]) -> list[str]:
    names: list[str] = []
    for argument in signature.arguments:
        name = re.sub(r"\W|^(?=\d)|^$", "_", argument.name, flags=re.ASCII)
        if is_reserved(name):
            name += "_"
        while name in names:
            name += "_"
        names.append(name)
    return names
