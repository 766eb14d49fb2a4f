"""`sum`, `argmin` and the like: each defines a Func over the free variables of an expression, and calls it.

All take `([rdom,] expr[, name])`. With an RDom, only it is reduced, and the variables of any other stay free.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from forgeline.ir import expr as ir
from forgeline.ir.expr import Op
from forgeline.ir.types import Number, Type
from forgeline.ir.visit import find, substitute
from forgeline.lang import promotion
from forgeline.lang.expr import Expr, to_ir, wrap
from forgeline.lang.names import owner_of, owners
from forgeline.lang.overloads import bind, take_last
from forgeline.lang.pipeline.calls import loads
from forgeline.lang.pipeline.defining import define
from forgeline.lang.pipeline.func import Func
from forgeline.lang.pipeline.state import FuncState
from forgeline.lang.pipeline.variables import Domain, RDom, fresh_var, is_loop_var, is_pure_var
from forgeline.lang.sites import fail, wrong_type


class _Reduction:
    def __init__(self, function: str, args: Sequence[Any], keywords: dict[str, Any]) -> None:
        given = list(args)
        named = take_last(given, str, None) or take_last(given, Func, keywords.pop("name", function))
        self.func: FuncState = (named if isinstance(named, Func) else Func(named))._state
        *rdom, expr = bind(function, given, keywords, "expr", "rdom expr")
        value = to_ir(expr, f"the expression of {function}")
        self.domain = _explicit(function, rdom[0]) if rdom else _implicit(function, value)
        roots = [value] if self.domain.predicate is None else [value, self.domain.predicate]
        self.free = [var for var in find(roots, Op.VAR) if is_loop_var(var) and owner_of(var.data) is not self.domain]
        self.point = [var if is_pure_var(var) else ir.var(fresh_var()) for var in self.free]
        self.value = substitute(value, {var.data: own for var, own in zip(self.free, self.point, strict=True)})

    def result(self, initial: Sequence[ir.Expr], step: Callable[..., Sequence[ir.Expr]]) -> tuple[Expr, ...]:
        define(self.func, self.point, initial)
        define(self.func, self.point, step(*loads(self.func, self.point)))
        return tuple(map(wrap, loads(self.func, self.free)))


def _explicit(function: str, rdom: object) -> Domain:
    if not isinstance(rdom, RDom):
        wrong_type(f"the first of two arguments of {function}", "an RDom", rdom)
    return rdom._defined()


def _implicit(function: str, value: ir.Expr) -> Domain:
    domains = owners([value], Domain)
    if not domains:
        fail(f"Expression passed to {function} must reference a reduction domain.")
    if len(domains) > 1:
        fail(
            f"Inline reduction {function} refers to reduction variables from multiple reduction domains: "
            f"{domains[0].label} and {domains[1].label}. Name the one to reduce, as in {function}(r, e)."
        )
    return domains[0]


def _folding(function: str, op: Op, identity: Callable[[Type], Number]) -> Callable[..., Expr]:
    def reduce(*args: Any, **keywords: Any) -> Expr:
        reduction = _Reduction(function, args, keywords)
        value = reduction.value
        initial = ir.const(identity(value.type), value.type)
        return reduction.result([initial], lambda total: [promotion.arithmetic(op, total, value)])[0]

    return reduce


def _locating(function: str, is_minimum: bool) -> Callable[..., tuple[Expr, ...]]:
    """The coordinates of the first extreme, and then its value."""

    def reduce(*args: Any, **keywords: Any) -> tuple[Expr, ...]:
        reduction = _Reduction(function, args, keywords)
        value = reduction.value
        candidate = [*(ir.var(dimension.var) for dimension in reduction.domain.reductions), value]
        worst = ir.const(value.type.maximum if is_minimum else value.type.minimum, value.type)

        def step(*best: ir.Expr) -> list[ir.Expr]:
            is_better = promotion.arithmetic(Op.LT, *((value, best[-1]) if is_minimum else (best[-1], value)))
            return [ir.select(is_better, new, old) for new, old in zip(candidate, best, strict=True)]

        return reduction.result([*[ir.ZERO] * (len(candidate) - 1), worst], step)

    return reduce


sum_ = _folding("sum", Op.ADD, lambda type_: 0)
product = _folding("product", Op.MUL, lambda type_: 1)
minimum = _folding("minimum", Op.MIN, lambda type_: type_.maximum)
maximum = _folding("maximum", Op.MAX, lambda type_: type_.minimum)
argmin = _locating("argmin", is_minimum=True)
argmax = _locating("argmax", is_minimum=False)
