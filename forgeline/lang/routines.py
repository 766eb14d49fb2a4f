"""The routines that expressions may call. Each is named after its content, so one table serves every job."""

from __future__ import annotations

from forgeline.ir.expr import Expr, Op
from forgeline.ir.module import Routine

_routines: dict[str, Routine] = {}


def declare(routine: Routine) -> Routine:
    return _routines.setdefault(routine.name, routine)


def called_by(expr: Expr) -> Routine | None:
    return _routines.get(expr.data[0].rpartition(".")[0]) if expr.op is Op.CALL else None
