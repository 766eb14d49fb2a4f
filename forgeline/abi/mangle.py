"""The symbols of a compiled function.

Those that it exports are plain C names, or Itanium C++ names inside a namespace. The internal ones are always Itanium
names, which tell a reader of a profile or a backtrace the types, the variant and the content:

    blur[abi:avx2][abi:id_5f1c09d2](Buffer<float, 2>, int)
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from forgeline.abi import solvers
from forgeline.abi.streams import state_tag
from forgeline.contract.platforms import variant_name
from forgeline.contract.signature import Argument, Signature
from forgeline.contract.solver_shape import SolverShape
from forgeline.contract.target import Target

_BUILTIN_CODES = {
    "bool": "b",
    "int8": "a",
    "uint8": "h",
    "int16": "s",
    "uint16": "t",
    "int32": "i",
    "uint32": "j",
    "int64": "x",
    "uint64": "y",
    "float16": "t",
    "bfloat16": "t",
    "float32": "f",
    "float64": "d",
}
_LONG_CODES = {"int64": "l", "uint64": "m"}
_INTERNAL_CODES = {**_BUILTIN_CODES, **_LONG_CODES, "float16": "Dh", "bfloat16": "8bfloat16", "handle": "Pv"}
IDENTITY_DIGITS = 8
_BASE_36 = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"

# A type is spelt from the outside in: ("P", "v") is a pointer to void.
_Type = tuple[str, ...]


class Symbols(NamedTuple):
    """Linker names, without the underscore that Mach-O adds."""

    function: str
    argv: str
    metadata: str
    variant: str
    set_variant: str
    # Only for a stream, whose `function` is its `init`.
    next: str = ""
    fill: str = ""
    finalize: str = ""
    step: str = ""
    solver: tuple[str, ...] = ()  # A solver's create, destroy and solve, and then each of its methods.


def symbols(signature: Signature, name: str, namespace: str, target: Target) -> Symbols:
    """Name the entry points of `name`. `namespace` is empty, or like "a::b"."""
    given = [_parameter_type(argument, target) for argument in signature.arguments]
    results = [("P", *_parameter_type(Argument("", "scalar", each), target)) for each in signature.result_types]
    state: _Type = ("P", _source_name(state_tag(name, namespace)))
    parameters: dict[str, list[_Type]] = {
        f"{name}_init" if signature.state else name: [state, *given] if signature.state else given + results,
        f"{name}_argv": [("P", "P", "v")],
        f"{name}_metadata": [],
        f"{name}_variant": [],
        f"{name}_set_variant": [("P", "K", "c")],
    }
    if signature.state:
        parameters[f"{name}_next"] = [state, *results]
        parameters[f"{name}_fill"] = [state, ("i",), *results]
        parameters[f"{name}_finalize"] = [state]
        parameters[f"{name}_step"] = [("P", "v"), ("i",), ("P", "P", "v")]

    def linked(entries: dict[str, list[_Type]]) -> list[str]:
        return [_mangle(namespace.split("::"), *entry) if namespace else entry[0] for entry in entries.items()]

    solver = _solver_parameters(signature.solver, name, namespace) if signature.solver else {}
    return Symbols(*linked(parameters))._replace(solver=tuple(linked(solver)))  # type: ignore[arg-type]


def _solver_parameters(shape: SolverShape, name: str, namespace: str) -> dict[str, list[_Type]]:
    solver: _Type = ("P", _source_name(solvers.struct_tag(name, namespace)))
    options, summary = ("P", "K", _source_name("fl_solver_options_t")), ("P", _source_name("fl_solver_summary_t"))
    parameters: dict[str, list[_Type]] = {"create": [], "destroy": [solver], "solve": [solver, options, summary]}
    for method in shape.methods:
        pointer = ("P",) if method.action == "get" else ("P", "K")
        parameters[method.name] = [solver, (*pointer, _BUILTIN_CODES[solvers.element_type(shape, method)]), ("i",)]
    return {f"{name}_{entry}": types for entry, types in parameters.items()}


def body_symbol(signature: Signature, name: str, target: Target, identity: str, tags: Sequence[str] = ()) -> str:
    """The code behind the exported functions. `identity` is a digest of the function's definition."""
    codes = [
        f"6BufferI{_INTERNAL_CODES[each.type]}Li{each.dimensions}EE" if each.is_buffer else _INTERNAL_CODES[each.type]
        for each in signature.arguments
    ]
    return _internal([name], [*tags, variant_name(target)], identity, codes)


def task_symbol(name: str, loop: str, target: Target, identity: str, tags: Sequence[str] = ()) -> str:
    """One turn of a parallel loop, which takes its index and its closure."""
    return _internal([name, loop], [*tags, variant_name(target)], identity, ["i", "Pv"])


def kernel_symbol(path: Sequence[str], parameters: Sequence[Argument], identity: str, tags: Sequence[str] = ()) -> str:
    """A GPU kernel, to which each buffer is a pointer."""
    qualifiers = {"scalar": "", "input": "PK", "output": "P", "inout": "P"}
    return _internal(path, tags, identity, [qualifiers[each.role] + _INTERNAL_CODES[each.type] for each in parameters])


def _internal(path: Sequence[str], tags: Sequence[str], identity: str, codes: Sequence[str]) -> str:
    """No C++ compiler has to arrive at the same name, so a repeated type is simply spelt again."""
    all_tags = [*tags, f"id_{identity[:IDENTITY_DIGITS]}"] if identity else tags
    name = "".join(map(_identifier, path)) + "".join(f"B{_identifier(tag)}" for tag in all_tags)
    return f"_Z{f'N{name}E' if len(path) > 1 else name}{''.join(codes) or 'v'}"


def _identifier(text: str) -> str:
    return _source_name(re.sub(r"[^\w$]|^(?=\d)|^$", "_", text, flags=re.ASCII))


def _parameter_type(argument: Argument, target: Target) -> _Type:
    if argument.is_buffer:
        return ("P", _source_name("halide_buffer_t"))
    if argument.type == "handle":
        return ("P", "v")
    int64_is_long = target.bits == 64 and target.os in ("linux", "android")
    if int64_is_long and argument.type in _LONG_CODES:
        return (_LONG_CODES[argument.type],)
    return (_BUILTIN_CODES[argument.type],)


def _mangle(namespaces: Sequence[str], name: str, parameters: Sequence[_Type]) -> str:
    # Each enclosing namespace takes a place among the things that later parts may refer back to.
    seen: list[_Type] = [("namespace", part) for part in namespaces]
    qualified = "".join(_source_name(part) for part in (*namespaces, name))
    encoded = "".join(_encode(parameter, seen) for parameter in parameters)
    return f"_ZN{qualified}E{encoded or 'v'}"


def _encode(spelling: _Type, seen: list[_Type]) -> str:
    outer, inner = spelling[0], spelling[1:]
    if not inner and len(outer) == 1:
        return outer
    if spelling in seen:
        return _back_reference(seen.index(spelling))
    encoded = outer + (_encode(inner, seen) if inner else "")
    seen.append(spelling)
    return encoded


def _back_reference(position: int) -> str:
    return "S_" if position == 0 else f"S{_in_base_36(position - 1)}_"


def _in_base_36(number: int) -> str:
    leading, last = divmod(number, 36)
    return (_in_base_36(leading) if leading else "") + _BASE_36[last]


def _source_name(identifier: str) -> str:
    return f"{len(identifier.encode())}{identifier}"
