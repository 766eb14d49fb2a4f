"""The simplifier of expressions.

Arithmetic on indices is put into its normal form. Arithmetic on loaded data keeps the shape that it was written in,
which shares work that flattening would lose, and meets only the rule table and what ranges can decide.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Container, Iterator

from forgeline.arith import normalize
from forgeline.arith.affine import Affine, affine_of, atom_order, difference, is_scalar_index, operands
from forgeline.arith.facts import Facts
from forgeline.arith.fold import fold
from forgeline.arith.prover import THOROUGH, is_at_most_zero, lower_bound, upper_bound
from forgeline.arith.rules import apply_rules
from forgeline.ir.expr import COMPARISONS, FALSE, TRUE, Expr, Op, cast, const, var
from forgeline.ir.stmt import Let, Stmt

_MOST_INLINED_TERMS = 6


class Simplifier:
    """Simplifies under `facts`, and applies the substitutions that `bind` and `assume` have made."""

    def __init__(self, reserved: Container[str] = ()) -> None:
        """`reserved` holds the names in the code to come, which new variables must avoid."""
        self.facts = Facts()
        self._reserved = reserved
        self._used: dict[str, int] = {}  # For each name given out, how many numbered ones followed it.
        self._values: dict[str, Expr] = {}
        self._names: dict[Expr, Expr] = {}  # The variable that already holds a value.
        self._memo: dict[Expr, Expr] = {}
        self._forms: dict[Expr, Affine] = {}

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        caches = self._memo, self._forms
        self._forget()
        try:
            with self.facts.scope():
                yield
        finally:
            self._memo, self._forms = caches

    def _forget(self) -> None:
        self._memo, self._forms = {}, {}

    def substitute(self, name: str, value: Expr) -> None:
        """From here on, replace a variable by a value that is already simple."""
        if var(name, value.type) in self._memo:
            self._forget()
        self.facts.record(self._values, name, value)

    def fresh_name(self, wanted: str, *, is_own: bool = False) -> str:
        """A name never given out before. `is_own` lets a reserved name stand, for the let that it comes from."""
        name = wanted
        while name in self._used or (name in self._reserved and not (is_own and name == wanted)):
            self._used[wanted] = self._used.get(wanted, 0) + 1
            name = f"{wanted}.{self._used[wanted]}"
        self._used[name] = 0
        return name

    def name_value(self, name: str, value: Expr, lets: list[Stmt]) -> Expr:
        """What can stand for a simple value, given the lets that this adds. No two lets ever get the same name.

        Sums stay visible, so that they can cancel; only their other atoms get variables.
        """

        def named(part: Expr) -> Expr:
            if part.op is Op.VAR or part.op is Op.CONST:
                return part
            if part in self._names:
                return self._names[part]
            is_whole = part is value
            variable = var(self.fresh_name(name if is_whole else f"{name}.part", is_own=is_whole), part.type)
            lets.append(Let(variable.data, part))
            self.facts.define(variable, part)
            if not part.reads:
                self.facts.record(self._names, part, variable)
            return variable

        if not is_scalar_index(value) or value.reads or len((form := affine_of(value)).terms) > _MOST_INLINED_TERMS:
            return named(value)
        total = Affine({}, form.constant)
        for atom in sorted(form.terms, key=atom_order):
            total = total.plus(Affine({named(atom): form.terms[atom]}))
        return total.to_expr(value.type)

    def bind(self, name: str, value: Expr, lets: list[Stmt]) -> None:
        """Like `name_value`, and from here on the variable of that name means the value."""
        result = self.name_value(name, value, lets)
        if result is not var(name, value.type):
            self.substitute(name, result)

    def assume(self, condition: Expr, holds: bool = True) -> None:
        """Learn from a simple condition."""
        self.facts.assume(condition, holds)
        self._forget()
        for part in operands(condition, Op.AND) if holds else ():
            if part.op is Op.EQ and not part.reads and not part.args[0].type.is_float:
                for side, other in (part.args, part.args[::-1]):
                    if side.op is Op.VAR and self.facts.level_of(side) >= self.facts.level_of(other):
                        self.substitute(side.data, other)
                        break

    def proves_at_most(self, a: Expr, b: Expr) -> bool:
        return is_at_most_zero(self._form(a).plus(self._form(b), -1), self.facts, THOROUGH)

    def upper_bound(self, expr: Expr) -> int | None:
        return upper_bound(self._form(expr), self.facts)

    def exact_value(self, expr: Expr) -> int | None:
        """The constant that an index equals, even if only the prover can tell."""
        high = self.upper_bound(expr)
        return high if high is not None and high == lower_bound(self._form(expr), self.facts) else None

    def __call__(self, expr: Expr) -> Expr:
        return self.simplify(expr)

    def simplify(self, expr: Expr) -> Expr:
        result = self._memo.get(expr)
        if result is None:
            if expr.op is Op.VAR:
                result = self._decided(self._values.get(expr.data, expr))
            elif expr.op in _FORMS and is_scalar_index(expr) and not expr.reads:
                result = self._form(expr).to_expr(expr.type)
            else:
                result = self._combine(expr.with_args([self.simplify(arg) for arg in expr.args]))
            self._memo[expr] = result
        return result

    def _decided(self, expr: Expr) -> Expr:
        """The constant that the facts make of an expression, if any."""
        if expr.type.is_bool and expr in self.facts.truths:
            return TRUE if self.facts.truths[expr] else FALSE
        if expr.type.is_integer and not expr.reads:
            low, high = self.facts.range_of(expr)
            if low == high:
                return const(low, expr.type)
        return expr

    def _form(self, expr: Expr) -> Affine:
        form = self._forms.get(expr)
        if form is None:
            build = None if expr.reads else _FORMS.get(expr.op)
            form = build(self, expr) if build else affine_of(self.simplify(expr))
            self._forms[expr] = form
        return form

    def _sum(self, expr: Expr) -> Affine:
        return self._form(expr.args[0]).plus(self._form(expr.args[1]), 1 if expr.op is Op.ADD else -1)

    def _product(self, expr: Expr) -> Affine:
        return normalize.product(self._form(expr.args[0]), self._form(expr.args[1]), expr.type)

    def _extremum(self, expr: Expr) -> Affine:
        a, b = self._form(expr.args[0]), self._form(expr.args[1])
        return normalize.extremum(expr.op, a, b, expr.type, self.facts)

    def _division(self, expr: Expr) -> Affine:
        numerator, divisor = self._form(expr.args[0]), self._form(expr.args[1])
        if divisor.terms:
            if not numerator.terms and numerator.constant == 0:
                return numerator
            return Affine({expr.with_args([numerator.to_expr(expr.type), divisor.to_expr(expr.type)]): 1})
        if divisor.constant == 0:
            return divisor
        if expr.op is Op.MOD:
            return normalize.remainder(numerator, abs(divisor.constant), expr.type, self.facts)
        quotient = normalize.quotient(numerator, abs(divisor.constant), expr.type, self.facts)
        return quotient.times(1 if divisor.constant > 0 else -1)

    def _combine(self, expr: Expr) -> Expr:
        """Simplify a node whose operands are simple."""
        if not expr.args:
            return expr
        if (folded := fold(expr)) is not None:
            return folded
        if (rewritten := apply_rules(expr)) is not None:
            return rewritten if not rewritten.args or rewritten in expr.args else self._combine(rewritten)
        special = _SPECIAL_CASES.get(expr.op)
        return self._decided(special(self, expr) if special and expr.type.lanes == 1 else expr)

    def _comparison(self, expr: Expr) -> Expr:
        a, b = expr.args
        if a.type.is_index and not expr.reads:
            form = difference(a, b)
            if expr.op is Op.LT or expr.op is Op.LE:
                return normalize.at_most_zero(form.offset(int(expr.op is Op.LT)), a.type, self.facts)
            equal = self._decided(normalize.equals_zero(form, a.type, self.facts))
            return equal if expr.op is Op.EQ else fold(~equal) or apply_rules(~equal) or ~equal
        if a.type.is_integer:
            (a_low, a_high), (b_low, b_high) = self.facts.range_of(a), self.facts.range_of(b)
            if a_high < b_low or (expr.op is Op.LE and a_high == b_low):
                return FALSE if expr.op is Op.EQ else TRUE
            if b_high < a_low or (expr.op is Op.LT and b_high == a_low):
                return TRUE if expr.op is Op.NE else FALSE
        return expr

    def _data_extremum(self, expr: Expr) -> Expr:
        if expr.type.is_integer:
            for low, high in (expr.args, expr.args[::-1]):
                if self.facts.range_of(low)[1] <= self.facts.range_of(high)[0]:
                    return low if expr.op is Op.MIN else high
        return expr

    def _cast(self, expr: Expr) -> Expr:
        inner = expr.args[0]
        if inner.op is not Op.CAST:
            return expr
        source, middle, target = inner.args[0].type, inner.type, expr.type
        keeps_low_bits = source.is_integer and middle.is_integer and target.is_integer and target.bits <= middle.bits
        # A float out of an integer type's range has no defined cast, so an integer must not go through one.
        if keeps_low_bits or (middle.holds(source) and middle.is_float == source.is_float):
            return cast(target, inner.args[0])
        return expr

    def _bit_operation(self, expr: Expr) -> Expr:
        """On indices, shifts and masks are divisions and remainders."""
        value, constant = expr.args
        if not expr.type.is_index or expr.reads or constant.op is not Op.CONST or constant.data < 0:
            return expr
        if expr.op is Op.SHR and constant.data < 31:
            form = normalize.quotient(affine_of(value), 1 << constant.data, expr.type, self.facts)
        elif expr.op is Op.AND and constant.data < 1 << 30 and (constant.data + 1).bit_count() == 1:
            form = normalize.remainder(affine_of(value), constant.data + 1, expr.type, self.facts)
        else:
            return expr
        return form.to_expr(expr.type)

    def _likely(self, expr: Expr) -> Expr:
        return expr.args[0] if expr.args[0].op is Op.LIKELY else expr


_FORMS: dict[Op, Callable[[Simplifier, Expr], Affine]] = {
    Op.ADD: Simplifier._sum,
    Op.SUB: Simplifier._sum,
    Op.MUL: Simplifier._product,
    Op.DIV: Simplifier._division,
    Op.MOD: Simplifier._division,
    Op.MIN: Simplifier._extremum,
    Op.MAX: Simplifier._extremum,
}
_SPECIAL_CASES: dict[Op, Callable[[Simplifier, Expr], Expr]] = {
    **dict.fromkeys(COMPARISONS, Simplifier._comparison),
    Op.MIN: Simplifier._data_extremum,
    Op.MAX: Simplifier._data_extremum,
    Op.CAST: Simplifier._cast,
    Op.SHR: Simplifier._bit_operation,
    Op.AND: Simplifier._bit_operation,
    Op.LIKELY: Simplifier._likely,
}
