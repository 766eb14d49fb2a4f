"""The routines that expressions may call. Each is named after its content, so one table serves every job."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace

from forgeline.contract.reads import text_digest
from forgeline.ir.expr import Expr, Op, call, var
from forgeline.ir.module import Routine
from forgeline.ir.stmt import Allocate, If
from forgeline.ir.types import BOOL
from forgeline.ir.visit import find, rewrite
from forgeline.lang.records import Writer

_DIGEST_DIGITS = 12
_EXISTS = var("exists$$", BOOL)
_routines: dict[str, Routine] = {}


def declare(routine: Routine) -> Routine:
    return _routines.setdefault(routine.name, routine)


def calls(routine: Routine, passed: Sequence[Expr]) -> list[Expr]:
    """An expression for each result of a routine that has not been declared yet."""
    writer = Writer()
    digest = text_digest(json.dumps([writer.write(routine), writer.table]))[:_DIGEST_DIGITS]
    name = declare(replace(routine, name=f"{routine.name}${digest}")).name
    return [call(f"{name}.{at}", type_, *passed, pure=True) for at, type_ in enumerate(routine.results)]


def called_by(expr: Expr) -> Routine | None:
    return _routines.get(expr.data[0].rpartition(".")[0]) if expr.op is Op.CALL else None


def result_number(expr: Expr) -> int:
    """Which of its routine's results a call stands for."""
    return int(expr.data[0].rpartition(".")[2])


def called_in(exprs: Iterable[Expr]) -> tuple[Routine, ...]:
    return tuple({routine.name: routine for each in find(exprs, Op.CALL) if (routine := called_by(each))}.values())


def guarded(routine: Routine) -> Routine:
    """It takes one more argument, and unless that is true it does nothing and gives zeros."""
    allocations = tuple(stmt for stmt in routine.body if isinstance(stmt, Allocate))
    body = (*allocations, If(_EXISTS, routine.body[len(allocations) :]))
    return replace(routine, name=f"{routine.name}$if", parameters=(*routine.parameters, _EXISTS), body=body)


def only_where(exists: Expr, expr: Expr) -> Expr:
    """What is beyond the last element may be anything, and must neither fail a check nor keep a loop going."""

    def guard(each: Expr) -> Expr:
        if (routine := called_by(each)) is None:
            return each
        name = declare(guarded(routine)).name
        return call(f"{name}.{result_number(each)}", each.type, *each.args, exists, pure=True)

    return rewrite(expr, guard, lambda part: part.has(Op.CALL))
