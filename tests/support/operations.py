"""A module that applies every operation to values of one type, and a check of what it computes."""

import numpy as np

from forgeline.ir import expr as e
from forgeline.ir import stmt as s
from forgeline.ir import types as t
from forgeline.ir.expr import Op
from forgeline.ir.interpreter import run_module
from forgeline.ir.intrinsics import INTRINSICS
from tests.support.ir_modules import copies, module_of, result, source

TYPES = (t.BOOL, *t.INTEGER_TYPES, *t.FLOAT_TYPES)
COUNT = 96
_EXACT_FLOAT_FUNCTIONS = ("floor", "ceil", "trunc", "round", "sqrt", "abs", "absd", "is_nan", "is_inf", "is_finite")


def _intrinsics(a, b, c):
    type_ = a.type
    for name, known in INTRINSICS.items():
        if {"float": type_.is_float, "integer": type_.is_integer, "number": not type_.is_bool}[known.operands]:
            unsigned = type_ if type_.is_float else type_.with_kind("uint")
            types = {"same": type_, "unsigned": unsigned, "bool": t.BOOL.with_lanes(type_.lanes)}
            if known.result in types:
                yield name, e.intrinsic(name, types[known.result], *(a, b, c)[: known.arity])


def _casts(a):
    for to in TYPES:
        # A float that is out of range may become any integer.
        in_range = e.select(e.lt(e.intrinsic("abs", a.type, a), 100), a, 7) if a.type.is_float else a
        if a.type.is_float and to.kind == "uint":
            in_range = e.intrinsic("abs", a.type, in_range)
        yield f"cast to {to}", e.cast(to, in_range if to.is_integer else a)
        yield f"saturate to {to}", e.intrinsic("saturating_cast", to.with_lanes(a.type.lanes), a)


def operations(a, b, c):
    """Pairs of a label and an expression."""
    type_ = a.type
    # int32 and int64 may not overflow.
    small = [e.binary(Op.SHR, each, type_.bits // 2 + 1) if type_.is_index else each for each in (a, b)]
    yield from ((op.name, e.binary(op, *small)) for op in (Op.ADD, Op.SUB, Op.MUL))
    yield from ((op.name, e.binary(op, a, b)) for op in (Op.DIV, Op.MIN, Op.MAX, Op.EQ, Op.NE, Op.LT, Op.LE))
    yield "MOD", e.node(Op.MOD, type_, (a, b), e.STRICT if type_.is_float else None)
    yield "select", e.select(e.lt(a, b), b, c)
    if not type_.is_float:
        yield from ((op.name, e.binary(op, a, b)) for op in (Op.AND, Op.OR, Op.XOR, Op.SHL, Op.SHR))
        yield "NOT", ~a
    if type_.is_integer:
        for divisor in (0, 7, 16, -1, -3, type_.maximum, type_.minimum):
            yield f"DIV by {divisor}", a // divisor
            yield f"MOD by {divisor}", a % divisor
    yield from _intrinsics(a, b, c)
    yield from _casts(a)


def _values(type_, rng):
    if type_.is_bool:
        return rng.integers(0, 2, COUNT).astype(bool)
    if type_.is_integer:
        edges = [type_.wrap(each) for each in (0, 1, -1, 2, 7, type_.minimum, type_.maximum, type_.minimum + 1)]
        wide = rng.integers(type_.minimum, type_.maximum, COUNT - 40, type_.name, endpoint=True)
        narrow = wide >> rng.integers(0, type_.bits, COUNT - 40, type_.name)
        return np.concatenate([rng.choice(np.array(edges, type_.name), 40), np.where(wide % 2, wide, narrow)])
    edges = [0.0, -0.0, 1, -1, 0.5, 1.5, 2.5, -0.5, 255.5, 65520, 2.0**31, -(2.0**31), 2.0**63, 2.0**64, 1e-6, 1e30]
    edges += [np.inf, -np.inf, np.nan, 1 + 2.0**-11 + 2.0**-30]
    drawn = rng.normal(size=COUNT - 40) * 4.0 ** rng.integers(-3, 4, COUNT - 40)
    values = np.concatenate([rng.permutation(edges), rng.choice(edges, 20), drawn])
    with np.errstate(over="ignore"):
        if type_ is t.BFLOAT16:
            return (values.astype("float32").view("uint32") >> 16).astype("uint16")
        return values.astype(type_.name)


def _carrier(type_):
    """NumPy has no bfloat16."""
    return t.UINT16 if type_.element is t.BFLOAT16 else type_.element


def _as_numbers(array, type_):
    return (array.astype("uint32") << 16).view("float32") if type_ is t.BFLOAT16 else array


class OperationTable:
    """Each operation fills a row of the output that has the type of its result."""

    def __init__(self, type_, lanes, target):
        self.type = type_
        index = e.ramp(e.var("i") * lanes, 1, lanes)
        loads = [e.load(name, _carrier(type_).with_lanes(lanes), index) for name in "abc"]
        self.rows = {each: [] for each in TYPES}
        stores = []
        for label, value in operations(*(e.bitcast(type_.with_lanes(lanes), each) for each in loads)):
            rows = self.rows[value.type.element]
            place = e.ramp(e.var("i") * lanes + len(rows) * COUNT, 1, lanes)
            stored = e.bitcast(_carrier(value.type).with_lanes(lanes), value)
            stores.append(s.Store(f"out_{value.type.element}", (place,), stored))
            rows.append(label)
        self.arguments = [source(name, _carrier(type_)) for name in "abc"]
        self.arguments += [result(f"out_{each}", _carrier(each)) for each in TYPES]
        self.stores = tuple(stores)
        self.module = module_of(self.arguments, s.For("i", e.ZERO, e.const(COUNT // lanes), self.stores), target=target)

    def check(self, run):
        """`run(*arrays)` must fill the outputs as the interpreter does."""
        rng = np.random.default_rng(self.type.key)
        actual = [_values(self.type, rng) for _ in "abc"]
        actual += [np.zeros(len(self.rows[each]) * COUNT, _carrier(each).name) for each in TYPES]
        expected = copies(actual)
        run_module(self.module, expected)
        run(*actual)
        inputs = [_as_numbers(each, self.type) for each in actual[:3]]
        for type_, ours, theirs in zip(TYPES, actual[3:], expected[3:], strict=True):
            ours, theirs = (_as_numbers(each, type_).reshape(-1, COUNT) for each in (ours, theirs))
            for label, our_row, their_row in zip(self.rows[type_], ours, theirs, strict=True):
                self._compare(label, type_, our_row, their_row, inputs)

    def _compare(self, label, type_, ours, theirs, inputs):
        a, b, _ = inputs
        message = f"{label} of {self.type}"
        if label in ("MIN", "MAX"):  # Some machines give the other operand for a NaN.
            ours, theirs = ours[b == b], theirs[b == b]
        if not self.type.is_float or label not in INTRINSICS or label in _EXACT_FLOAT_FUNCTIONS:
            np.testing.assert_array_equal(ours, theirs, err_msg=message)
            return
        tolerance = {t.FLOAT64: 1e-12, t.FLOAT32: 2e-5}.get(type_, 2e-2)
        if label.startswith("fast_"):
            tame = (a > 0.001) & (a < 50) & (abs(b) < 2)
            ours, theirs, tolerance = ours[tame], theirs[tame], max(tolerance, 1e-3)
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), tolerance, 1e-37, err_msg=message)
