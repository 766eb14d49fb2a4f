"""The canonical forms of the atoms and comparisons of index arithmetic. Operands are already canonical."""

from __future__ import annotations

import functools
import math

from forgeline.arith.affine import Affine, affine_of, atom_order, operands
from forgeline.arith.facts import Facts
from forgeline.arith.prover import is_at_most_zero
from forgeline.arith.ranges import INF
from forgeline.ir.expr import FALSE, TRUE, Expr, Op, binary, const
from forgeline.ir.types import Type

_MOST_OPERANDS_COMPARED = 6
_MOST_OPERANDS_FLATTENED = 12
_LARGEST_MERGED_DIVISOR = 1 << 16  # Merging divisions scales the numerator, which must not overflow.


def _atom(expr: Expr) -> Affine:
    return Affine({expr: 1})


def _primitive(form: Affine) -> tuple[int, Affine]:
    """A factor and the terms that it leaves, the same for all multiples of those terms."""
    factor = form.gcd if form.leading_coefficient > 0 else -form.gcd
    return factor, Affine(form.terms).floor_divided(factor)


def product(a: Affine, b: Affine, type_: Type) -> Affine:
    """Constants are multiplied out, so that neighbouring rows share `y * stride`.

    Sums of variables are not: `(y - y_min) * stride` fits in 32 bits where `y * stride` may not.
    """
    if not a.terms or not b.terms:
        return a.times(b.constant) if a.terms else b.times(a.constant)
    (j, left), (k, right) = _primitive(a), _primitive(b)
    factors = sorted([left.to_expr(type_), right.to_expr(type_)], key=atom_order)
    return Affine({factors[0] * factors[1]: j * k}).plus(a, b.constant).plus(Affine(b.terms), a.constant)


def _multiples(form: Affine, step: int) -> tuple[Affine, Affine]:
    return form.split(lambda _, coefficient: coefficient % step == 0)


def _only_quotient(form: Affine, divisor: int, facts: Facts) -> int | None:
    low, high = facts.affine_range(form)
    return int(low // divisor) if low != -INF and high != INF and low // divisor == high // divisor else None


def quotient(form: Affine, divisor: int, type_: Type, facts: Facts) -> Affine:
    """`form // divisor`, for a positive divisor."""
    whole, rest = _multiples(form, divisor)
    whole = whole.floor_divided(divisor)
    if (only := _only_quotient(rest, divisor, facts)) is not None:
        return whole.offset(only)
    if (common := math.gcd(rest.gcd, divisor)) > 1:
        return whole.plus(quotient(rest.floor_divided(common), divisor // common, type_, facts))
    for common in sorted({math.gcd(k, divisor) for k in rest.terms.values()} - {1}, reverse=True):
        coarse, fine = _multiples(rest, common)
        if (only := _only_quotient(fine, common, facts)) is not None:
            return whole.plus(quotient(coarse.floor_divided(common).offset(only), divisor // common, type_, facts))
    inner, coefficient = rest.lone_term or (None, 0)
    if inner is not None and coefficient == 1 and inner.op is Op.DIV and inner.args[1].op is Op.CONST:
        first = inner.args[1].data
        if 0 < first * divisor <= _LARGEST_MERGED_DIVISOR:
            merged = affine_of(inner.args[0]).offset(rest.constant % divisor * first)
            return whole.offset(rest.constant // divisor).plus(quotient(merged, first * divisor, type_, facts))
    modulus, remainder = facts.affine_alignment(rest)
    constant = rest.constant - remainder % math.gcd(modulus, divisor)
    numerator = Affine(rest.terms, constant % divisor).to_expr(type_)
    return whole.offset(constant // divisor).plus(_atom(numerator // divisor))


def remainder(form: Affine, divisor: int, type_: Type, facts: Facts) -> Affine:
    """`form % divisor`, for a positive divisor."""
    rest = _multiples(form, divisor)[1]
    modulus, known = facts.affine_alignment(rest)
    if modulus % divisor == 0:
        return Affine({}, known % divisor)
    if (only := _only_quotient(rest, divisor, facts)) is not None:
        return rest.offset(-only * divisor)
    if (common := math.gcd(rest.gcd, divisor)) > 1:
        reduced = remainder(rest.floor_divided(common), divisor // common, type_, facts)
        return reduced.times(common).offset(rest.constant % common)
    return _atom(Affine(rest.terms, rest.constant % divisor).to_expr(type_) % divisor)


def _flattened(op: Op, form: Affine) -> list[Affine]:
    atom, coefficient = form.lone_term or (None, 0)
    if atom is None or atom.op is not op or coefficient != 1 or atom.has(Op.LIKELY):
        return [form]
    return [affine_of(operand).offset(form.constant) for operand in operands(atom, op)]


def extremum(op: Op, a: Affine, b: Affine, type_: Type, facts: Facts) -> Affine:
    """The min or max, flattened, without the operands that can never win."""
    sign = 1 if op is Op.MIN else -1

    def beats(winner: Affine, loser: Affine) -> bool:
        return is_at_most_zero(winner.plus(loser, -1).times(sign), facts)

    if a.terms == b.terms:
        return a if (a.constant - b.constant) * sign <= 0 else b
    left, right = _flattened(op, a), _flattened(op, b)
    if len(left) + len(right) > _MOST_OPERANDS_FLATTENED:
        left, right = [a], [b]
    elif len(left) + len(right) <= _MOST_OPERANDS_COMPARED:
        right = [y for y in right if not any(beats(x, y) for x in left)]
        left = [x for x in left if not any(beats(y, x) for y in right)]
    best: dict[frozenset[tuple[Expr, int]], Affine] = {}
    for form in left + right:
        if (form.constant - best.setdefault(form.shape, form).constant) * sign < 0:
            best[form.shape] = form
    if len(best) == 1:
        return next(iter(best.values()))
    parts = sorted([form.to_expr(type_) for form in best.values()], key=lambda e: (e.op is Op.CONST, atom_order(e)))
    return _atom(functools.reduce(functools.partial(binary, op), parts))


def _sides(form: Affine, type_: Type) -> tuple[Expr, Expr]:
    """Two sums whose difference is the form. Neither subtracts a variable, which might overflow."""
    positive, rest = form.split(lambda _, k: k > 0)
    if positive.terms:
        return positive.to_expr(type_), rest.times(-1).to_expr(type_)
    return const(rest.constant, type_), Affine(rest.terms).times(-1).to_expr(type_)


def at_most_zero(form: Affine, type_: Type, facts: Facts) -> Expr:
    if is_at_most_zero(form, facts):
        return TRUE
    if is_at_most_zero(form.times(-1).offset(1), facts):
        return FALSE
    form = form.times(-1).floor_divided(form.gcd).times(-1)
    # The terms are assumed to fit the type, so a constant that does not fit decides the matter.
    low, high = type_.minimum, type_.maximum
    least, most = (low, high) if max(form.terms.values()) > 0 else (-high, -low)
    if not least <= -form.constant < most:
        return TRUE if -form.constant >= most else FALSE
    return binary(Op.LT, *_sides(form.offset(-1), type_)) if form.constant > 0 else binary(Op.LE, *_sides(form, type_))


def equals_zero(form: Affine, type_: Type, facts: Facts) -> Expr:
    modulus, known = facts.affine_alignment(form)
    if modulus == 0 or known:
        return FALSE if known else TRUE
    if is_at_most_zero(form.offset(1), facts) or is_at_most_zero(form.times(-1).offset(1), facts):
        return FALSE
    factor, _ = _primitive(form)
    return binary(Op.EQ, *_sides(form.floor_divided(factor), type_))
