"""Arguments' names, changed where C, C++ or Python would read them as something else."""

from __future__ import annotations

import keyword
import re
from collections.abc import Callable

from forgeline.contract.outputs import C_KEYWORDS
from forgeline.contract.signature import Signature

_OTHER_WORDS = """
    alignas alignof and and_eq asm bitand bitor catch class co_await co_return co_yield compl complex concept const_cast
    consteval constexpr constinit decltype delete dynamic_cast errno explicit export friend linux mutable namespace new
    noexcept not not_eq nullptr operator or or_eq private protected public reinterpret_cast requires static_assert
    static_cast stderr stdin stdout template this thread_local throw try typeid typename typeof unix using virtual xor
    xor_eq
"""
_C_RESERVED = C_KEYWORDS.union(_OTHER_WORDS.split())


def _is_reserved_in_c(name: str) -> bool:
    # A name in capitals may be one of the includer's macros, and one that ends in _t may hide a type.
    return name in _C_RESERVED or name.isupper() or name.endswith("_t")


def c_parameter_names(signature: Signature) -> list[str]:
    """For the arguments, and then for a stream's state or the addresses of a function's results."""
    count = len(signature.result_types)
    further = ["state"] if signature.state else ["result"] if count == 1 else [f"result_{at}" for at in range(count)]
    return _safe_names([*(argument.name for argument in signature.arguments), *further], _is_reserved_in_c)


def c_field_names(signature: Signature) -> list[str]:
    return _safe_names([field.name.partition("$")[0] for field in signature.state], _is_reserved_in_c)


def python_parameter_names(signature: Signature) -> list[str]:
    return _safe_names([argument.name for argument in signature.arguments], keyword.iskeyword)


def _safe_names(wanted: list[str], is_reserved: Callable[[str], bool]) -> list[str]:
    names: list[str] = []
    for each in wanted:
        name = re.sub(r"\W|^(?=\d)|^$", "_", each, flags=re.ASCII)
        if is_reserved(name):
            name += "_"
        while name in names:
            name += "_"
        names.append(name)
    return names
