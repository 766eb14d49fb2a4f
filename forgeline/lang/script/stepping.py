"""A stream as routines without memory, for a kernel whose loops need their length before they start."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from forgeline.contract.errors import ForgelineError, blame
from forgeline.contract.signature import Results, Signature
from forgeline.ir.depth import deep_recursion
from forgeline.ir.expr import ONE, Expr, load, var
from forgeline.ir.module import CAPACITY_BUFFER, COUNT_BUFFER, Routine, result_buffer, state_buffer
from forgeline.ir.stmt import Return, Stmt, Store
from forgeline.ir.types import INT32, Type
from forgeline.ir.visit import map_stmts
from forgeline.lang.script import machine, parameters, reading
from forgeline.lang.script.annotations import ValueType, leaves
from forgeline.lang.script.calls import read_body
from forgeline.lang.script.code import Code, Local
from forgeline.lang.script.flow import Leave, Region
from forgeline.lang.script.frame import Frame
from forgeline.lang.script.scalars import Value
from forgeline.lang.script.source import Source


class Steps(NamedTuple):
    length: Routine  # From the arguments, the number of items.
    step: Routine  # From the arguments and a state, an item's members and the next state. The first state is zeros.
    item: ValueType


def read_steps(source: Source, arguments: Mapping[str, Value]) -> Steps:
    """The arguments are `spread`. Those that are variables become the routines' first parameters."""
    inputs, item = tuple(each for each in arguments.values() if isinstance(each, Expr)), reading.declared_result(source)
    assert item is not None
    arguments = parameters.gathered(source, arguments)
    with deep_recursion(), blame(source.site):
        return Steps(_count(source, arguments, inputs), _step(source, arguments, inputs, item), item)


def _count(source: Source, arguments: Mapping[str, Value], inputs: tuple[Expr, ...]) -> Routine:
    code = Code(None)
    count = code.variable("count", INT32)
    read_body(Frame(code, source), arguments, lambda _: code.store(count, count + ONE))
    code.emit(Store(result_buffer(0), (), count))
    return reading.as_routine(source.name, code, inputs, (INT32,))


def _step(source: Source, arguments: Mapping[str, Value], inputs: tuple[Expr, ...], item: ValueType) -> Routine:
    code, members = Code(None), leaves(item)
    reading.read_items(Frame(code, source), arguments, item)
    built = machine.build_machine(code, Signature((), results=Results(tuple(each.name for each in members))))
    if any(local.shape and local.name in {field.name for field in built.state} for local in code.locals):
        raise ForgelineError(f"{source.name} keeps an array, so in a kernel only an @fl.function can loop over it")
    state = [var(f"{field.name}.state", Type.parse(field.type)) for field in built.state]
    saved = [Local(state_buffer(field.name), Type.parse(field.type)) for field in built.state]
    code.locals += [*saved, Local(CAPACITY_BUFFER, INT32), Local(COUNT_BUFFER, INT32)]
    end, items = code.fresh_name("left"), {result_buffer(at) for at in range(len(members))}

    def for_one_item(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Store) and stmt.buffer in items:
            return Store(stmt.buffer, (), stmt.value)
        return Leave(end) if isinstance(stmt, Return) else stmt

    places = map(result_buffer, itertools.count(len(members)))
    code.block = [
        Store(CAPACITY_BUFFER, (), ONE),
        *(Store(local.name, (), given) for local, given in zip(saved, state, strict=True)),
        Region(end, map_stmts(tuple(built.body), for_one_item)),
        *(Store(next(places), (), load(local.name, local.type)) for local in saved),
    ]
    return reading.as_routine(source.name, code, (*inputs, *state), (*members, *(each.type for each in state)))
