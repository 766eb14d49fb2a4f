"""The steps that the runtime asks for, and the scalars of the method. `runtime/solver/shape.h` has the same numbers."""

from __future__ import annotations

import enum

from forgeline.ir import expr as ir
from forgeline.ir.expr import Expr
from forgeline.ir.types import FLOAT64
from forgeline.lang.element.solving.model import STATE, STEP


class Step(enum.IntEnum):
    EVALUATE = 0  # The cost of the trial values.
    PREPARE = 1  # Linearise, and start conjugate gradients.
    ITERATE = 2
    FINISH = 3  # Make the trial values from the solution, and evaluate them.


def during(*steps: Step) -> Expr:
    return ir.any_of(ir.eq(STEP, int(step)) for step in steps)


(
    COST,
    IS_DONE,  # With conjugate gradients: 1, or 2 if they broke down.
    ITERATIONS,
    DECREASE,  # Twice what the linear model expects of the step.
    GRADIENT_SQUARED,
    STEP_SQUARED,
    VALUES_SQUARED,
    DAMPING,
    ALPHA,
    BETA,
    REMAINDER,  # rᵀ M⁻¹ r
    FIRST_REMAINDER,
    GAINED,  # The part of DECREASE that conjugate gradients have found,
    LAST_GAIN,  # and what the latest iteration added to it.
) = (ir.load(STATE, FLOAT64, ir.const(slot)) for slot in range(14))
