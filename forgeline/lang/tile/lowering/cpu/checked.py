"""Drop the masks that guard against an index which a check has already refused. On a CPU, a failed check ends the turn.

check 0 <= i < n;  x = load a[i] where 0 <= i < n      ->      check 0 <= i < n;  x = load a[i]
"""

from __future__ import annotations

import dataclasses
from typing import Any

from forgeline.arith.affine import operands
from forgeline.ir.expr import Expr, Op, all_of
from forgeline.lang.tile import program as p


def without_checked_masks(body: p.Operations, known: frozenset[Expr] = frozenset()) -> p.Operations:
    result = []
    for op in body:
        changes: dict[str, Any] = {field: without_checked_masks(getattr(op, field), known) for field in op.BODIES}
        if isinstance(op, p.Check):
            known |= set(operands(op.condition, Op.AND))
        elif isinstance(op, p.Load | p.Store):
            changes["mask"] = all_of(part for part in operands(op.mask, Op.AND) if part not in known)
        result.append(dataclasses.replace(op, **changes) if changes else op)  # type: ignore[type-var]
    return tuple(result)
