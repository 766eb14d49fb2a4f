"""Choosing among values: `select`, `mux`, `min`, `max`, `clamp`, and hints about which is chosen."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from forgeline.ir import expr as ir
from forgeline.ir.expr import Op
from forgeline.lang import promotion
from forgeline.lang.expr import Expr, show, to_condition, to_ir, wrap
from forgeline.lang.pipeline.packets import packet
from forgeline.lang.sites import WrongValueError, fail, user_site
from forgeline.lang.tuples import is_tuple, members


def _extreme(op: Op, values: tuple[object, ...]) -> Expr:
    if len(values) < 2:
        raise WrongValueError(f"{op.name.lower()}() must have at least 2 arguments", user_site())
    result = to_ir(values[-1])
    for value in values[-2::-1]:
        result = promotion.arithmetic(op, to_ir(value), result)
    return wrap(result)


def min_(*values: object) -> Expr:
    """As in Halide's Python bindings, an int here is an int32, and widens a narrower operand."""
    return _extreme(Op.MIN, values)


def max_(*values: object) -> Expr:
    return _extreme(Op.MAX, values)


def _limits(function: str, value: ir.Expr, low: object, high: object) -> list[ir.Expr]:
    limits = []
    for position, given in (("second", low), ("third", high)):
        node = to_ir(given)
        limit = promotion.lossless_cast(value.type, node)
        if limit is None:
            fail(
                f"Type mismatch in call to {function}. First argument ({show(value)}) has type {value.type}, but "
                f"{position} argument ({show(node)}) has type {node.type}. Use an explicit cast."
            )
        limits.append(limit)
    return limits


def clamp(value: object, low: object, high: object) -> Expr:
    node = to_ir(value)
    lowest, highest = _limits("clamp", node, low, high)
    return wrap(promotion.arithmetic(Op.MAX, promotion.arithmetic(Op.MIN, node, highest), lowest))


def unsafe_promise_clamped(value: object, low: object, high: object) -> Expr:
    """Tell bounds inference that `value` is within the limits, without making it so."""
    node = to_ir(value)
    return wrap(ir.promise(node, *_limits("unsafe_promise_clamped", node, low, high)))


def likely(value: object) -> Expr:
    """Mark the usual choice of a select, min or max, so that loops get a middle part that assumes it."""
    return wrap(ir.likely(to_ir(value)))


def likely_if_innermost(value: object) -> Expr:
    return wrap(ir.likely(to_ir(value), innermost_only=True))


def choose(condition: ir.Expr, if_true: ir.Expr, if_false: ir.Expr) -> ir.Expr:
    """A signed integer constant takes the type of the other value; otherwise the two must agree."""
    if if_true.op is Op.CONST and if_true.type.kind == "int":
        if_true = promotion.cast(if_false.type, if_true)
    if if_false.op is Op.CONST and if_false.type.kind == "int":
        if_false = promotion.cast(if_true.type, if_false)
    if if_true.type is not if_false.type:
        fail(
            f"The second and third arguments to a select do not have a matching type: {show(if_true)} has type "
            f"{if_true.type}, and {show(if_false)} has type {if_false.type}. Cast one of them."
        )
    return ir.select(condition, if_true, if_false)


def select(*arguments: object) -> Any:
    """`select(c1, v1, c2, v2, …, otherwise)`: the value after the first true condition.

    The values may be tuples, and then the conditions may be too.
    """
    if len(arguments) < 3:
        raise WrongValueError("select() must have at least 3 arguments", user_site())
    if len(arguments) % 2 == 0:
        raise WrongValueError("select() must have an odd number of arguments", user_site())
    conditions, values = arguments[:-1:2], arguments[1::2]
    if len(set(map(is_tuple, conditions))) > 1:
        fail("select() on Tuples may not mix Expr and Tuple for the condition elements.")
    result = members(arguments[-1])
    for condition, value in zip(conditions[::-1], values[::-1], strict=True):
        tests = members(condition) if is_tuple(condition) else members(condition) * len(result)
        chosen = members(value)
        if not len(tests) == len(chosen) == len(result):
            fail("select() on Tuples requires all Tuples to have identical sizes.")
        checked = [to_condition(wrap(test), "The first argument to a select") for test in tests]
        result = tuple(map(choose, checked, chosen, result))
    return tuple(map(wrap, result)) if is_tuple(arguments[-1]) else wrap(result[0])


def mux(index: object, values: Any) -> Any:
    """`values[index]`, or the last value when the index is out of range. The values may be tuples."""
    position = promotion.require_integer(to_ir(index), "The index of a mux")
    options = list(values)
    if not options:
        fail("mux() requires a non-empty list of values.")
    rows = [members(option) for option in options]
    if len({tuple(member.type for member in row) for row in rows}) > 1:
        fail("mux() requires all the values to have the same type.")
    result = rows[-1]
    for number, row in reversed(list(enumerate(rows[:-1]))):
        if number <= position.type.maximum:
            result = tuple(ir.select(ir.eq(position, number), a, b) for a, b in zip(row, result, strict=True))
    return tuple(map(wrap, result)) if is_tuple(options[0]) else wrap(result[0])


def _packet(function: str, values: Iterable[object]) -> Expr:
    nodes = [to_ir(value) for value in values]
    if len({node.type for node in nodes}) != 1:
        fail(f"{function}() requires a non-empty list of values that all have the same type.")
    return wrap(packet(nodes))


def scatter(values: Iterable[object]) -> Expr:
    """On the left of an update, several coordinates that are stored to in order, once all values are computed."""
    return _packet("scatter", values)


def gather(values: Iterable[object]) -> Expr:
    """On the right of an update, a value for each coordinate of its `scatter`."""
    return _packet("gather", values)
