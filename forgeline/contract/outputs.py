"""The kinds of file that compiling a function can make, and the names of its files and symbols."""

from __future__ import annotations

import re
from collections.abc import Iterable

from forgeline.contract.errors import ForgelineError, suggestion
from forgeline.contract.platforms import variant_name
from forgeline.contract.target import Target

_SUFFIXES = {
    "object": ".o",
    "static_library": ".a",
    "c_header": ".h",
    "assembly": ".s",
    "llvm_assembly": ".ll",
    "bitcode": ".bc",
    "stmt": ".stmt",
    "stmt_html": ".stmt.html",
    "device_code": ".device_code",
    "schedule": ".schedule.py",
    "python_extension": ".py.cpp",
}
_WINDOWS_SUFFIXES = {"object": ".obj", "static_library": ".lib"}
_SHORT_KINDS = {"o": "object", "h": "c_header", "html": "stmt_html", "py.c": "python_extension"}
_UNSUPPORTED_KINDS = (
    *("c_source", "cpp", "cpp_stub", "compiler_log", "conceptual_stmt", "conceptual_stmt_html"),
    *("featurization", "function_info_header", "hlpipe", "pytorch_wrapper", "registration"),
)
SAME_FOR_ALL_VARIANTS = ("c_header", "python_extension", "schedule")
_C_KEYWORDS = """
    auto bool break case char const continue default do double else enum extern false float for goto if inline int long
    register restrict return short signed sizeof static struct switch true typedef union unsigned void volatile while
"""
C_KEYWORDS = frozenset(_C_KEYWORDS.split())


def emit_kinds(names: Iterable[str]) -> list[str]:
    """Check the names of kinds of output, and spell out Halide's short ones."""
    kinds = list(dict.fromkeys(_SHORT_KINDS.get(name, name) for name in names))
    for kind in kinds:
        if kind not in _SUFFIXES:
            problem = "is not supported" if kind in _UNSUPPORTED_KINDS else f"is unknown{suggestion(kind, _SUFFIXES)}"
            raise ForgelineError(f"the kind of output '{kind}' {problem} (the kinds are {', '.join(_SUFFIXES)})")
    return kinds


def suffix(kind: str, target: Target) -> str:
    return _WINDOWS_SUFFIXES.get(kind, _SUFFIXES[kind]) if target.os == "windows" else _SUFFIXES[kind]


def split_function(function: str) -> tuple[str, str]:
    if not all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", part) for part in function.removeprefix("::").split("::")):
        raise ForgelineError(f"'{function}' cannot name a function: use a C identifier, or namespace::identifier")
    namespace, _, name = function.removeprefix("::").rpartition("::")
    if name in C_KEYWORDS:
        raise ForgelineError(f"'{name}' is a keyword of C, so it cannot name a function; give another function_name")
    return namespace, name


def exported_names(name: str) -> list[str]:
    """The function, and the companions that every compiled function has."""
    return [name + ending for ending in ("", "_argv", "_metadata", "_variant", "_set_variant")]


def variant_symbol(namespace: str, name: str, target: Target) -> str:
    """The symbol of one variant of a function that picks among several at run time."""
    return "_".join([*filter(None, namespace.split("::")), name, "", variant_name(target)])
