"""The arithmetic on named sizes that an example's shape may hold."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping

from forgeline.contract.knobs import Size

_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS = {"min": min, "max": max}


def names_in(size: Size) -> list[str]:
    if isinstance(size, int) or size.isidentifier():
        return [] if isinstance(size, int) else [size]
    names = (node.id for node in ast.walk(ast.parse(size)) if isinstance(node, ast.Name))
    return [name for name in names if name not in _FUNCTIONS]


def size_of(size: Size, sizes: Mapping[str, int]) -> int:
    def value(node: ast.expr) -> int:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name):
                return sizes[name]
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](value(left), value(right))
            case ast.Call(ast.Name(name), arguments):
                return _FUNCTIONS[name](map(value, arguments))
        raise ValueError(f"{size!r} is not a size")

    if isinstance(size, int):
        return size
    return sizes[size] if size in sizes else value(ast.parse(size, mode="eval").body)
