"""One damped Gauss-Newton step by preconditioned conjugate gradients, cut into the steps that the runtime asks for.

Each piece of work is written once, under the steps that need it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from forgeline.contract.target import Target
from forgeline.ir import expr as ir
from forgeline.ir.expr import Expr
from forgeline.ir.module import IS_QUERY, Module
from forgeline.ir.stmt import Break, If, Move, Return, Transfer
from forgeline.ir.types import FLOAT64
from forgeline.lang.element.solving import model
from forgeline.lang.element.solving.lowering import state, updates
from forgeline.lang.element.solving.lowering.chains import Chain
from forgeline.lang.element.solving.lowering.code import Variable, count_of
from forgeline.lang.element.solving.lowering.schedule import Schedule
from forgeline.lang.element.solving.lowering.shares import Shares
from forgeline.lang.element.solving.lowering.state import Step, during
from forgeline.lang.element.solving.model import Pool, Problem

_Changes = dict[Expr, Expr]
_NOUGHT = ir.const(0, FLOAT64)
_IS_WANTED = ~during(Step.ITERATE) | ir.eq(state.IS_DONE, 0)


def _start() -> _Changes:
    cleared = (state.IS_DONE, state.ITERATIONS, state.ALPHA, state.REMAINDER, state.GAINED, state.LAST_GAIN)
    return dict.fromkeys(cleared, _NOUGHT) | {state.DAMPING: model.DAMPING}


def _after_setup(decrease: Expr, gradient: Expr) -> _Changes:
    return {state.DECREASE: decrease, state.GRADIENT_SQUARED: gradient}


def _choose_length(curvature: Expr) -> _Changes:
    """Rounding can make the curvature negative. The step so far still stands, and a NaN reaches the runtime."""
    has_broken = ir.le(curvature, 0)
    alpha = ir.select(has_broken, 0, state.REMAINDER // curvature)
    return {
        state.ALPHA: alpha,
        state.LAST_GAIN: alpha * state.REMAINDER,
        state.GAINED: state.GAINED + alpha * state.REMAINDER,
        state.ITERATIONS: state.ITERATIONS + ir.select(has_broken, _NOUGHT, 1),
        state.IS_DONE: ir.select(has_broken, 2, _NOUGHT),
    }


def _choose_direction(remainder: Expr) -> _Changes:
    is_first = during(Step.PREPARE)
    first = ir.select(is_first, remainder, state.FIRST_REMAINDER)
    is_large = ir.lt(first * model.TOLERANCE * model.TOLERANCE, remainder)
    is_gaining = ir.lt(state.GAINED * model.TOLERANCE, state.LAST_GAIN * state.ITERATIONS)
    goes_on = (
        (is_first | is_large | is_gaining)
        & ir.lt(0, remainder)
        & ir.lt(state.ITERATIONS, ir.cast(FLOAT64, model.LIMIT))
    )
    return {
        state.BETA: ir.select(is_first, 0, remainder // state.REMAINDER),
        state.REMAINDER: remainder,
        state.FIRST_REMAINDER: first,
        state.GAINED: state.GAINED + ir.select(ir.eq(remainder, remainder), 0, remainder),
        state.IS_DONE: ir.select(goes_on, _NOUGHT, 1),
    }


def _after_retracting(damped: Expr, step: Expr, values: Expr) -> _Changes:
    decrease = state.DECREASE + state.GAINED + damped
    return {state.DECREASE: decrease, state.STEP_SQUARED: step, state.VALUES_SQUARED: values}


class _Method:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._problem = schedule, schedule.problem
        self._shares = {term.name: Shares(self._problem, term) for term in self._problem.terms}
        self._eliminated = [pool for pool in self._problem.pools if pool.is_eliminated]
        self._kept = [pool for pool in self._problem.pools if not pool.is_eliminated]

    def _each(self, pools: Sequence[Pool], update: Callable[[Variable], Sequence[Expr] | None]) -> None:
        for pool in pools:
            name = f"{update.__name__}_{pool.name}"
            self._schedule.each(name, count_of(pool), lambda code, k, pool=pool: update(Variable(code, pool, k)))  # type: ignore[misc]

    def _sweep(self, pools: Sequence[Pool], share: Callable[[Shares, int], list[Expr]]) -> None:
        for pool in pools:
            for term, place in self._problem.views(pool):
                terms = share(self._shares[term.name], place)
                name = f"{share.__name__}_{term.name}_{term.operands[place].name}"
                self._schedule.sweep(name, term, place, terms, term.costly(place) if share is Shares.setup else ())
            self._schedule.fold(pool.name, len(terms))

    def write(self) -> None:
        schedule, eliminated, kept = self._schedule, self._eliminated, self._kept
        chained = [pool for pool in kept if pool.is_chained]
        with schedule.when(during(Step.PREPARE)):
            schedule.control("start", 0, _start)
            for pools in (eliminated, kept):
                self._sweep(pools, Shares.setup)
                self._each(pools, updates.set_up)
            schedule.control("after_setup", 2, _after_setup)
            for pool in chained:
                Chain(schedule, pool).factor()
        with schedule.when(during(Step.FINISH)):
            self._each(kept if eliminated else [], updates.point_along_step)
        with schedule.when(during(Step.ITERATE, Step.FINISH), _IS_WANTED):
            self._sweep(eliminated, Shares.product)
        with schedule.when(during(Step.ITERATE), _IS_WANTED):
            self._each(eliminated if kept else [], updates.follow)
            self._sweep(kept, Shares.product)
            self._each(kept, updates.multiply)
            schedule.control("choose_length", 1, _choose_length)
        with schedule.when(during(Step.PREPARE, Step.ITERATE), _IS_WANTED):
            self._each(kept, updates.advance)
            for pool in chained:
                Chain(schedule, pool).solve()
            self._each(chained, updates.measure_remainder)
            schedule.control("choose_direction", 1, _choose_direction)
            self._each(kept, updates.turn)
        with schedule.when(during(Step.FINISH)):
            self._each(self._problem.pools, updates.retract)
            schedule.control("after_retracting", 3, _after_retracting)
        with schedule.when(during(Step.EVALUATE, Step.FINISH)):
            for term in self._problem.terms:
                shares = self._shares[term.name]
                place = term.variables[0] if shares.eliminated is None else shares.eliminated
                schedule.sweep(f"cost_{term.name}", term, place, [shares.cost], is_total=True)
            schedule.control("total_cost", 1, lambda cost: {state.COST: cost})


def lower_solver(problem: Problem, name: str, target: Target) -> Module:
    """The result needs no passes."""
    schedule = Schedule(problem, target)
    host, buffers = schedule.host, [each for each in problem.signature.arguments if each.is_buffer]
    host.add(If(IS_QUERY, (Return(),)))
    if schedule.on_gpu:
        host.add(*(Transfer(each.name, Move.TO_DEVICE) for each in buffers))
    with host.loop("repeat", ir.ZERO, model.REPEATS):
        if not schedule.on_gpu:
            host.add(If(~_IS_WANTED, (Break(),)))
        _Method(schedule).write()
    if schedule.on_gpu:
        host.add(Transfer(model.STATE, Move.WROTE_DEVICE))
        with host.when(during(Step.FINISH)):
            host.add(*(Transfer(pool.buffer("trial"), Move.WROTE_DEVICE) for pool in problem.pools))
    return Module(
        name, target, problem.signature, host.finished(), kernels=tuple(schedule.kernels), is_flat=True, is_final=True
    )
