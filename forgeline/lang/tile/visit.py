"""Walks over tile programs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from forgeline.arith.fold import fold
from forgeline.ir.expr import Expr, const
from forgeline.ir.visit import rewrite, substitute
from forgeline.lang.tile import program as p

Part = TypeVar("Part")


def walk(body: p.Operations) -> Iterator[p.Operation]:
    """Every operation at any depth, in program order."""
    for operation in body:
        yield operation
        for field in operation.BODIES:
            yield from walk(getattr(operation, field))


def results(operation: p.Operation) -> tuple[p.Value, ...]:
    """The values that are visible after it."""
    if isinstance(operation, p.Loop):
        return tuple(carry.result for carry in operation.carries)
    if isinstance(operation, p.If):
        return tuple(merge.result for merge in operation.merges)
    return (operation.result,) if hasattr(operation, "result") else ()


def values(body: p.Operations) -> dict[str, p.Value]:
    """Every value that is defined at any depth, by name."""
    found: dict[str, p.Value] = {}
    for operation in walk(body):
        carried = [carry.value for carry in operation.carries] if isinstance(operation, p.Loop) else []
        found |= {value.name: value for value in (*carried, *results(operation))}
    return found


def own_exprs(operation: p.Operation) -> list[Expr]:
    """What the operation itself reads, and not its bodies. An operand that is a value is given as its `element`."""
    match operation:
        case p.Map():
            return [operation.expr]
        case p.Load():
            return [*(index.expr for index in operation.indices), operation.mask]
        case p.Store():
            return [*(index.expr for index in operation.indices), operation.mask, operation.value.element]
        case p.Reduce() | p.Scan():
            return [operation.source.element]
        case p.Dot():
            return [value.element for value in (operation.left, operation.right, operation.addend) if value]
        case p.Take():
            return [operation.source.element, *operation.positions]
        case p.Check():
            return [operation.condition, *(part for part in operation.message if isinstance(part, Expr))]
        case p.Print():
            return [part for part in operation.message if isinstance(part, Expr)]
        case p.Allocate():
            return list(operation.array.shape)
        case p.Loop():
            bounds = [expr for each in operation.ranges for expr in (each.begin, each.end, each.axis.size)]
            return bounds + [value.element for each in operation.carries for value in (each.initial, each.update)]
        case p.If():
            merged = [value.element for merge in operation.merges for value in (merge.then, merge.otherwise)]
            return [operation.condition, *merged]
    raise TypeError(operation)


def _map_kind(part: Part, kind: type, change: Callable[[Any], Any]) -> Part:
    done: dict[int, Any] = {}

    def mapped(item: Any) -> Any:
        if isinstance(item, kind):
            return change(item)
        if type(item) is tuple:
            return tuple([mapped(member) for member in item])
        if type(item).__module__ != p.__name__:
            return item
        if id(item) not in done:
            done[id(item)] = type(item)(*[mapped(getattr(item, each.name)) for each in dataclasses.fields(item)])
        return done[id(item)]

    changed: Part = mapped(part)
    return changed


def map_exprs(part: Part, change: Callable[[Expr], Expr]) -> Part:
    """Change every expression in any part of a program, those of its axes and arrays too."""
    return _map_kind(part, Expr, change)


def map_axes(part: Part, change: Callable[[p.Axis], p.Axis]) -> Part:
    return _map_kind(part, p.Axis, change)


def at_block_sizes(expr: Expr, sizes: Sequence[int]) -> Expr:
    variables = {p.block_variable(number).data: size for number, size in enumerate(sizes)}
    constants = {name: const(variables[name]) for name in expr.free & variables.keys()}
    return rewrite(substitute(expr, constants), lambda part: fold(part) or part)


def with_block_sizes(program: p.Program, sizes: Sequence[int]) -> p.Program:
    """With a constant in place of each block variable, and those sizes as `given`."""
    names = {p.block_variable(number).data for number in range(len(sizes))}

    def change(expr: Expr) -> Expr:
        return expr if names.isdisjoint(expr.free) else at_block_sizes(expr, sizes)

    chosen = (dataclasses.replace(each, given=size) for each, size in zip(program.block_sizes, sizes, strict=True))
    return dataclasses.replace(program, body=map_exprs(program.body, change), block_sizes=tuple(chosen))
