"""The chain rule within one definition: from the adjoints of its values to those of what it reads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from forgeline.arith.slopes import SLOPES
from forgeline.ir import expr as ir
from forgeline.ir.expr import Expr, Op
from forgeline.ir.types import FLOAT32, Type
from forgeline.ir.visit import postorder

# From a node and its adjoint, the adjoint of each leading operand; None for one that the node is flat in.
Rule = Callable[[Expr, Expr], Sequence[Expr | None]]


def adjoint_type(type_: Type) -> Type:
    return type_ if type_.is_float else FLOAT32


def _apply(name: str, *args: Expr) -> Expr:
    return ir.intrinsic(name, args[0].type, *args)


def _over(a: Expr | float, b: Expr) -> Expr:
    return ir.binary(Op.DIV, a, b)


def _routed(condition: Expr, adjoint: Expr) -> list[Expr]:
    return [ir.select(condition, adjoint, 0), ir.select(condition, 0, adjoint)]


_SLOPES: dict[str, Callable[[Expr, Expr], Expr]] = {
    **SLOPES,
    "inverse": lambda x, y: -(y * y),
    "inverse_sqrt": lambda x, y: y * y * y * -0.5,
    "abs": lambda x, y: ir.select(ir.lt(0, x), ir.const(1, x.type), -1),
}
_GRADIENTS: dict[str, Callable[..., list[Expr]]] = {
    "pow": lambda a, b, y: [b * _apply("pow", a, b - 1), y * _apply("log", a)],
    "atan2": lambda a, b, y: [_over(b, a * a + b * b), _over(-a, a * a + b * b)],
    "absd": lambda a, b, y: [ir.select(ir.lt(b, a), ir.const(sign, a.type), -sign) for sign in (1, -1)],
    "fma": lambda a, b, c, y: [b, a, ir.const(1, a.type)],
    "saturating_cast": lambda a, y: [ir.const(1, y.type)],
}


def _intrinsic(node: Expr, adjoint: Expr) -> list[Expr]:
    name = node.data.removeprefix("fast_")
    if name in _SLOPES:
        slopes = [_SLOPES[name](node.args[0], node)]
    else:
        slopes = _GRADIENTS[name](*node.args, node) if name in _GRADIENTS else []
    return [_scaled(adjoint, slope) for slope in slopes]


def _scaled(adjoint: Expr, slope: Expr) -> Expr:
    """A branch that a select did not take may have an infinite slope, which must not turn its zero into NaN."""
    return ir.select(ir.eq(adjoint, 0), 0, adjoint * slope)


_RULES: dict[Op, Rule] = {
    Op.ADD: lambda node, adjoint: [adjoint, adjoint],
    Op.SUB: lambda node, adjoint: [adjoint, -adjoint],
    Op.MUL: lambda node, adjoint: [adjoint * node.args[1], adjoint * node.args[0]],
    Op.DIV: lambda node, adjoint: [_scaled(adjoint, _over(part, node.args[1])) for part in (1, -node)],
    Op.MOD: lambda node, adjoint: [adjoint, -(adjoint * _apply("floor", _over(*node.args)))],
    Op.MIN: lambda node, adjoint: _routed(ir.le(*node.args), adjoint),
    Op.MAX: lambda node, adjoint: _routed(ir.le(*node.args[::-1]), adjoint),
    Op.SELECT: lambda node, adjoint: [None, *_routed(node.args[0], adjoint)],
    Op.INTRINSIC: _intrinsic,
    **dict.fromkeys((Op.CAST, Op.LIKELY, Op.PROMISE, Op.REQUIRE, Op.PRINT), lambda node, adjoint: [adjoint]),
}


def backpropagate(seeds: Iterable[tuple[Expr, Expr]]) -> dict[Expr, Expr]:
    """Given values and their adjoints, the adjoint of each load and variable that they vary smoothly with."""
    adjoints: dict[Expr, Expr] = {}

    def add(node: Expr, adjoint: Expr) -> None:
        adjoint = ir.cast(adjoint_type(node.type), adjoint)
        adjoints[node] = adjoints[node] + adjoint if node in adjoints else adjoint

    for value, seed in seeds:
        add(value, seed)
    for node in reversed(postorder(list(adjoints))):
        if node in adjoints and node.type.is_float and node.op in _RULES:
            for operand, share in zip(node.args, _RULES[node.op](node, adjoints[node]), strict=False):
                if share is not None:
                    add(operand, share)
    return {node: adjoint for node, adjoint in adjoints.items() if node.op in (Op.LOAD, Op.VAR)}
