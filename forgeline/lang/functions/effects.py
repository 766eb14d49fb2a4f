"""Expressions that do something besides giving a value."""

from __future__ import annotations

from collections.abc import Iterable

from forgeline.ir import expr as ir
from forgeline.ir.expr import Op
from forgeline.lang.expr import Expr, to_condition, to_ir, wrap
from forgeline.lang.sites import fail
from forgeline.lang.types import Type, value_type


def _message_parts(parts: Iterable[object]) -> tuple[ir.Expr, ...]:
    return tuple(ir.string(part) if isinstance(part, str) else to_ir(part, "a part of a message") for part in parts)


def failure_message(parts: Iterable[object]) -> tuple[ir.Expr, ...]:
    """Halide's wording, with a space before each part."""
    return _message_parts(["Requirement Failed: (false)", *(each for part in parts for each in (" ", part))])


def print_(*parts: object) -> Expr:
    """Print the parts on one line each time that the expression is evaluated, and give the first."""
    return print_when(True, *parts)


def print_when(condition: object, *parts: object) -> Expr:
    message = _message_parts(parts)
    if not message:
        fail("print() needs at least one value to print.")
    test = to_condition(condition, "The condition of print_when")
    return wrap(ir.node(Op.PRINT, message[0].type, (message[0], test, *message)))


def require(condition: object, value: object, *message: object) -> Expr:
    """`value`; but if the condition is false, the pipeline fails with the message."""
    node, test = to_ir(value), to_condition(condition, "The condition of require")
    return wrap(ir.node(Op.REQUIRE, node.type, (node, test, *failure_message(message))))


def undef(type_: Type) -> Expr:
    """A value that is never stored: a definition that depends on it leaves memory as it was."""
    return wrap(ir.node(Op.UNDEF, value_type(type_)))


def memoize_tag(value: object, *key: object) -> Expr:
    """`value`. A memoized Func's key always holds all that it depends on, so the tag has nothing to add."""
    return wrap(to_ir(value))
