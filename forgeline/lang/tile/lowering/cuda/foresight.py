"""Settle the host's choices among kernels while compiling, for a program that foresees its call.

if n <= 256:      launch short          assert not n <= 256 and n <= 32768
elif n <= 32768:  launch wide     ->    launch wide
else:             launch long

The assertion opens the function, so a call that it refuses has had no effect.
"""

from __future__ import annotations

from collections.abc import Iterable

from forgeline.arith.fold import fold
from forgeline.contract.target import Target
from forgeline.ir.expr import FALSE, TRUE, Expr, Op, const
from forgeline.ir.module import GPU_ARCH, emulated_arch
from forgeline.ir.stmt import Assert, Block, Fault
from forgeline.ir.visit import rewrite, substitute
from forgeline.lang.tile import program as p
from forgeline.lang.tile import visit
from forgeline.lang.tile.lowering.cuda.thread import both


def _folded(expr: Expr) -> Expr:
    if expr.op is Op.SELECT and all(arg.op is Op.CONST for arg in expr.args):
        return expr.args[1 if expr.args[0] is TRUE else 2]
    constant = fold(expr)
    return expr if constant is None else constant


class Foresight:
    def __init__(self, program: p.Program, target: Target) -> None:
        foreseen = () if target.has("no_asserts") else program.foreseen
        self._values = {expr: const(value, expr.type) for expr, value in foreseen}
        self._scalars: dict[str, Expr] = {}  # In terms of the arguments.
        self._assumed: list[Expr] = []
        if foreseen and (len(target.cubin_archs) == 1 or target.has("cuda_emulated")):
            self._values[GPU_ARCH] = const(emulated_arch(target))
        for operation in visit.walk(program.body) if foreseen else ():
            if isinstance(operation, p.Map) and not operation.result.shape:
                self._scalars[operation.result.name] = substitute(operation.expr, self._scalars)

    def _where(self, outcome: Expr, conditions: Iterable[Expr]) -> dict[Expr, Expr]:
        """Those that come out so, each with its form in terms of the arguments."""
        forms = {each: substitute(each, self._scalars) for each in conditions} if self._values else {}
        return {each: form for each, form in forms.items() if rewrite(form, _folded, memo=self._values) is outcome}

    def rules_out(self, conditions: Iterable[Expr]) -> bool:
        """Whether they cannot all hold. If so, the guard sees to it."""
        failing = self._where(FALSE, conditions)
        if failing:
            self._assumed.append(~both(failing.values()))
        return bool(failing)

    def unsettled(self, conditions: tuple[Expr, ...]) -> tuple[Expr, ...]:
        """The guard sees to it that the others hold."""
        holding = self._where(TRUE, conditions)
        self._assumed += holding.values()
        return tuple(each for each in conditions if each not in holding)

    @property
    def guard(self) -> Block:
        message = ("these arguments need a kernel that was not compiled",)
        return (Assert(both(self._assumed), Fault.SPECIALIZE, message),) if self._assumed else ()
