"""The normal form of index arithmetic: a constant plus a sum of atoms with integer coefficients.

An atom is anything that is not a sum or a multiple: a variable, a floor division, a modulo, a min or a max.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from forgeline.ir.expr import Expr, Op, const, node
from forgeline.ir.types import Type

Terms = dict[Expr, int]
# In Python 3.11, looking a member up in its enum takes longer than the rest of these hot lines.
_CONST, _VAR, _ADD, _SUB, _MUL = Op.CONST, Op.VAR, Op.ADD, Op.SUB, Op.MUL


class Affine:
    """Never changed once made. No coefficient is zero."""

    __slots__ = ("constant", "terms")

    def __init__(self, terms: Terms, constant: int = 0) -> None:
        self.terms = terms
        self.constant = constant

    def plus(self, other: Affine, times: int = 1) -> Affine:
        terms = self.terms
        if other.terms and times:
            terms = terms.copy()
            for atom, coefficient in other.terms.items():
                total = terms.get(atom, 0) + coefficient * times
                if total:
                    terms[atom] = total
                else:
                    del terms[atom]
        return Affine(terms, self.constant + other.constant * times)

    def times(self, factor: int) -> Affine:
        if factor == 1:
            return self
        return Affine({atom: k * factor for atom, k in self.terms.items() if factor}, self.constant * factor)

    def offset(self, amount: int) -> Affine:
        return Affine(self.terms, self.constant + amount)

    def without(self, atom: Expr) -> Affine:
        terms = self.terms.copy()
        del terms[atom]
        return Affine(terms, self.constant)

    def floor_divided(self, divisor: int) -> Affine:
        """For a divisor of every coefficient."""
        return Affine({atom: k // divisor for atom, k in self.terms.items()}, self.constant // divisor)

    def split(self, wanted: Callable[[Expr, int], object]) -> tuple[Affine, Affine]:
        """The wanted terms, and the rest with the constant."""
        chosen = {atom: k for atom, k in self.terms.items() if wanted(atom, k)}
        return Affine(chosen), Affine({a: k for a, k in self.terms.items() if a not in chosen}, self.constant)

    @property
    def gcd(self) -> int:
        return math.gcd(*self.terms.values())

    @property
    def shape(self) -> frozenset[tuple[Expr, int]]:
        """Equal for forms that differ only by a constant."""
        return frozenset(self.terms.items())

    @property
    def lone_term(self) -> tuple[Expr, int] | None:
        return next(iter(self.terms.items())) if len(self.terms) == 1 else None

    @property
    def leading_coefficient(self) -> int:
        return self.terms[min(self.terms, key=atom_order)]

    def to_expr(self, type_: Type) -> Expr:
        """The canonical sum."""
        terms = sorted(self.terms.items(), key=lambda term: (term[1] < 0, atom_order(term[0])))
        if terms and terms[0][1] < 0:
            return functools.reduce(lambda total, term: _add_term(total, *term), terms, const(self.constant, type_))
        return sum_in_order(terms, self.constant, type_)


def sum_in_order(terms: list[tuple[Expr, int]], constant: int, type_: Type) -> Expr:
    total = None
    for atom, coefficient in terms:
        total = _add_term(total, atom, coefficient)
    if total is None:
        return const(constant, type_)
    return node(_ADD if constant > 0 else _SUB, type_, (total, const(abs(constant), type_))) if constant else total


def _add_term(total: Expr | None, atom: Expr, coefficient: int) -> Expr:
    factor = coefficient if total is None else abs(coefficient)
    term = atom if factor == 1 else node(_MUL, atom.type, (atom, const(factor, atom.type)))
    return term if total is None else node(_ADD if coefficient > 0 else _SUB, atom.type, (total, term))


def atom_order(atom: Expr) -> tuple[str, int]:
    return (atom.data if atom.op is _VAR else "~"), atom.key


def is_scalar_index(expr: Expr) -> bool:
    return expr.type.is_index and expr.type.lanes == 1


def affine_of(expr: Expr) -> Affine:
    """Read the sums and constant multiples at the top of a scalar of an index type."""
    cached: Affine | None = expr.affine
    if cached is not None:
        return cached
    op, args = expr.op, expr.args
    if op is _CONST:
        result = Affine({}, expr.data)
    elif op is _ADD or op is _SUB:
        result = affine_of(args[0]).plus(affine_of(args[1]), 1 if op is _ADD else -1)
    elif op is _MUL and args[1].op is _CONST:
        result = affine_of(args[0]).times(args[1].data)
    elif op is _MUL and args[0].op is _CONST:
        result = affine_of(args[1]).times(args[0].data)
    else:
        return Affine({expr: 1})  # Caching this would tie the node to itself.
    expr.affine = result
    return result


def difference(a: Expr, b: Expr) -> Affine:
    return affine_of(a).plus(affine_of(b), -1)


def constant_difference(a: Expr, b: Expr) -> int | None:
    left, right = affine_of(a), affine_of(b)
    return left.constant - right.constant if left.terms == right.terms else None


def operands(expr: Expr, op: Op) -> list[Expr]:
    """The leaves of a chain of one associative operation, each once, in order."""
    if expr.op is op and len(expr.args) == 2 and op is not expr.args[0].op and op is not expr.args[1].op:
        return list(dict.fromkeys(expr.args))
    found: dict[Expr, None] = {}
    stack = [expr]
    while stack:
        item = stack.pop()
        if item not in found:
            found[item] = None
            if item.op is op:
                stack.extend(item.args[::-1])
    return [item for item in found if item.op is not op]


def excess(condition: Expr) -> Affine | None:
    """For an inequality of indices, the form that is at most zero exactly when it holds."""
    if condition.op not in (Op.LT, Op.LE) or not is_scalar_index(condition.args[0]):
        return None
    return difference(*condition.args).offset(int(condition.op is Op.LT))
