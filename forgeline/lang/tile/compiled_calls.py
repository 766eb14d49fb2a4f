"""Calling an `@fl.function` on scalars, or on each element of tiles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from forgeline.ir import expr as ir
from forgeline.ir.expr import Expr, Op
from forgeline.ir.module import Routine
from forgeline.ir.stmt import Allocate, If
from forgeline.ir.types import BOOL
from forgeline.ir.visit import find, rewrite
from forgeline.lang import routines
from forgeline.lang.expr import to_ir, wrap
from forgeline.lang.script import parameters, values
from forgeline.lang.script.compiled import Compiled
from forgeline.lang.script.embedding import call_on_expressions
from forgeline.lang.tile import program as p
from forgeline.lang.tile import visit
from forgeline.lang.tile.elementwise import rounded
from forgeline.lang.tile.engine import current
from forgeline.lang.tile.errors import TypeInferenceError
from forgeline.lang.tile.value import TileValue

_EXISTS = ir.var("exists$$", BOOL)


def call_function(function: Compiled, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    source, engine = function.source, current(function.source.name)
    if source.is_generator:
        raise TypeInferenceError(f"{source.name} is a stream; in a kernel, loop over it with `for`")
    arguments = parameters.matched(source, list(args), keywords)
    tiles = {name: value for name, value in arguments.items() if isinstance(value, TileValue)}
    rank = max(value.ndim for value in tiles.values())
    return engine.call(
        function, arguments, {name: rounded(each, each.type).with_rank(rank) for name, each in tiles.items()}
    )


def result_exprs(function: Compiled, arguments: Mapping[str, Any], elements: Mapping[str, Expr]) -> Any:
    """An expression, or tuples of them."""
    given = {**arguments, **{name: wrap(expr) for name, expr in elements.items()}}
    return values.mapped(to_ir, call_on_expressions(function.source, given))


def only_where(exists: Expr, expr: Expr) -> Expr:
    """What is beyond a partial tile may be anything, and must neither fail a check nor keep a loop going."""

    def guarded(call: Expr) -> Expr:
        routine = routines.called_by(call)
        if routine is None:
            return call
        allocations = tuple(stmt for stmt in routine.body if isinstance(stmt, Allocate))
        body = (*allocations, If(_EXISTS, routine.body[len(allocations) :]))
        name = routines.declare(
            replace(routine, name=f"{routine.name}$if", parameters=(*routine.parameters, _EXISTS), body=body)
        ).name
        return ir.call(name + call.data[0].removeprefix(routine.name), call.type, *call.args, exists, pure=True)

    return rewrite(expr, guarded, lambda part: part.has(Op.CALL))


def routines_in(body: p.Operations) -> tuple[Routine, ...]:
    exprs = [expr for operation in visit.walk(body) for expr in visit.own_exprs(operation)]
    found = (routines.called_by(call) for call in find(exprs, Op.CALL))
    return tuple({routine.name: routine for routine in found if routine}.values())
