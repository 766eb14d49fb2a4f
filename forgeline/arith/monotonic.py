"""Which way an index moves as one variable grows, and where an inequality in it holds."""

from __future__ import annotations

from forgeline.arith.affine import Affine, affine_of, is_scalar_index, operands
from forgeline.arith.facts import Facts
from forgeline.ir.expr import Expr, Op, le, var
from forgeline.ir.types import INT32

_MOST_STEPS = 64


def direction(expr: Expr, name: str, facts: Facts) -> int | None:
    """1 if it never falls, -1 if it never rises, 0 if it does not depend on the variable, else None."""
    memo: dict[Expr, int | None] = {}

    def agree(ways: list[int | None]) -> int | None:
        moving = set(ways) - {0}
        return 0 if not moving else moving.pop() if len(moving) == 1 else None

    def signed(part: Expr, factor: Expr) -> int | None:
        way, (low, high) = visit(part), facts.range_of(factor)
        if factor.op is Op.CONST:
            low = high = factor.data
        if way is None or name in factor.free or low < 0 < high:
            return None
        return way if low >= 0 else -way

    def compute(part: Expr) -> int | None:
        op, args = part.op, part.args
        if op is Op.VAR:
            return 1
        if not part.type.is_index and not part.type.is_float:
            return None
        if op is Op.SUB:
            right = visit(args[1])
            return agree([visit(args[0]), right and -right])
        if op in (Op.ADD, Op.MIN, Op.MAX):
            return agree([visit(arg) for arg in args])
        if op in (Op.LIKELY, Op.PROMISE, Op.CAST) or (op is Op.INTRINSIC and part.data in ("floor", "ceil")):
            return visit(args[0])
        if op is Op.SELECT and name not in args[0].free:
            return agree([visit(args[1]), visit(args[2])])
        if op is Op.MUL and name not in args[0].free:
            return signed(args[1], args[0])
        return signed(*args) if op in (Op.MUL, Op.DIV) else None

    def visit(part: Expr) -> int | None:
        if name not in part.free:
            return 0
        if part not in memo:
            memo[part] = compute(part)
        return memo[part]

    return visit(expr)


class Solution:
    """Enough for an inequality to hold: `lows <= variable <= highs` and all of `conditions`, none of which has it."""

    def __init__(self) -> None:
        self.lows: list[Expr] = []
        self.highs: list[Expr] = []
        self.conditions: list[Expr] = []
        self.is_exact = True  # Whether this is also necessary.

    def include(self, other: Solution) -> None:
        self.lows += other.lows
        self.highs += other.highs
        self.conditions += other.conditions


def solve(form: Affine, name: str) -> Solution | None:
    """Where `form <= 0`, for an int32 form. None if the variable is tangled up in it."""
    solution = Solution()
    pending = [form]
    for _ in range(_MOST_STEPS):
        if not pending:
            return solution
        moving, rest = pending.pop().split(lambda atom, _: name in atom.free)
        if not moving.terms:
            solution.conditions.append(le(rest.to_expr(INT32), 0))
            continue
        atom, coefficient = max(moving.terms.items(), key=lambda term: (term[0].depth, term[0].key))
        others = moving.plus(Affine({atom: coefficient}), -1).plus(rest)
        if atom is var(name):
            limit = rest.times(-1).to_expr(INT32) // abs(coefficient)
            (solution.highs if coefficient > 0 else solution.lows).append(limit if coefficient > 0 else -limit)
        elif (simpler := _peel(atom, coefficient, others, name, solution)) is not None:
            pending += simpler
        else:
            return None
    return None


def _peel(atom: Expr, coefficient: int, others: Affine, name: str, solution: Solution) -> list[Affine] | None:
    """Inequalities without this atom that together imply `coefficient * atom + others <= 0`."""
    if not is_scalar_index(atom):
        return None
    if atom.op is Op.LIKELY:
        return [others.plus(affine_of(atom.args[0]), coefficient)]
    if atom.op in (Op.MIN, Op.MAX):
        cases = operands(atom, atom.op)
        if atom.op is not (Op.MAX if coefficient > 0 else Op.MIN):
            cases = [case for case in cases if name in case.free][:1]
            solution.is_exact = False
        return [others.plus(affine_of(case), coefficient) for case in cases]
    if atom.op is Op.DIV and atom.args[1].op is Op.CONST and (divisor := atom.args[1].data) > 0:
        # With q = a // d, d * q is within d - 1 below a. For a coefficient of 1 or -1 nothing is lost.
        solution.is_exact &= abs(coefficient) == 1
        slack = (divisor - 1) * (max(-coefficient, 0) - 1)
        return [others.times(divisor).plus(affine_of(atom.args[0]), coefficient).offset(slack)]
    return None
