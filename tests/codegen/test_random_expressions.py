"""Random compositions of exact operations, which reach the patterns that LLVM and the expansions match."""

import random

import numpy as np
import pytest

from forgeline.contract.host import host_target
from forgeline.contract.target import Target
from forgeline.ir import expr as e
from forgeline.ir import stmt as s
from forgeline.ir import types as t
from forgeline.ir.expr import Op
from tests.support.ir_modules import assert_runs_as_interpreted, module_of, result, source

NUMBERS = (*t.INTEGER_TYPES, *t.FLOAT_TYPES)
STORED = (*t.INTEGER_TYPES, t.FLOAT16, t.FLOAT32, t.FLOAT64)
INTEGER_INTRINSICS = ("saturating_add", "saturating_sub", "halving_add", "rounding_halving_add", "halving_sub")
SIZE = 1024


class RandomExpression:
    def __init__(self, chance):
        self.chance = chance

    def of(self, type_, depth):
        if depth == 0:
            return self.leaf(type_)
        makers = [self.arithmetic] * 3 + [self.conversion, self.products, self.choice, self.rearranged, self.function]
        return self.chance.choice(makers)(type_, depth - 1)

    def leaf(self, type_):
        if self.chance.random() < 0.3:
            return e.const(self.chance.choice([0, 1, 2, 3, 7, 64, 127, 255, -1, -128, 32767]), type_)
        stored = type_ if type_.element in STORED else t.INT8.with_lanes(type_.lanes)
        index = e.ramp(e.var("x") * 64 + self.chance.randrange(64), 1, type_.lanes)
        return e.cast(type_, e.load(f"in_{stored.element}", stored, index))

    def combined(self, op, a, b):
        """Wrapping, where the type is assumed not to overflow."""
        if a.type.is_index and op in (Op.ADD, Op.SUB, Op.MUL):
            return e.cast(a.type, e.binary(op, *(e.cast(a.type.with_kind("uint"), each) for each in (a, b))))
        return e.binary(op, a, b)

    def arithmetic(self, type_, depth):
        ops = [Op.ADD, Op.SUB, Op.MUL, Op.MIN, Op.MAX, Op.DIV]
        ops += [Op.MOD, Op.AND, Op.XOR, Op.SHL, Op.SHR] * type_.is_integer
        return self.combined(
            self.chance.choice(ops), self.of(type_, depth), self.of(type_, self.chance.randint(0, depth))
        )

    def conversion(self, type_, depth):
        # A 64-bit integer is rounded once by a machine, and twice by the interpreter.
        sources = [each for each in NUMBERS if not (type_.is_float and each.is_integer and each.bits == 64)]
        value = self.of(self.chance.choice(sources).with_lanes(type_.lanes), depth)
        if type_.is_float:
            return e.cast(type_, value)
        if value.type.is_float or self.chance.random() < 0.3:
            return e.intrinsic("saturating_cast", type_, value)
        is_clamped = value.type.holds(type_) and self.chance.random() < 0.5
        return e.cast(type_, e.clamp(value, type_.minimum, type_.maximum) if is_clamped else value)

    def products(self, type_, depth):
        narrow = [each.with_lanes(type_.lanes) for each in t.INTEGER_TYPES if each.bits <= min(type_.bits, 16)]
        a, b, c, d = (e.cast(type_, self.of(self.chance.choice(narrow), depth // 2)) for _ in range(4))
        sign = self.chance.choice([Op.ADD, Op.SUB])
        return self.combined(sign, self.combined(Op.MUL, a, b), self.combined(Op.MUL, c, d))

    def choice(self, type_, depth):
        compared = self.chance.choice(NUMBERS).with_lanes(self.chance.choice([1, type_.lanes]))
        condition = e.binary(self.chance.choice([Op.LT, Op.LE, Op.NE]), self.of(compared, depth), self.leaf(compared))
        return e.select(condition, self.of(type_, depth), self.leaf(type_))

    def rearranged(self, type_, depth):
        group = self.chance.choice([1, 2, 4, 8]) if type_.lanes <= 16 else 1
        wide = self.chance.choice([self.of, self.products])(type_.with_lanes(type_.lanes * group), depth)
        if type_.is_integer and not type_.is_index and self.chance.random() < 0.6:
            return e.node(Op.REDUCE, type_, (wide,), int(self.chance.choice([Op.ADD, Op.ADD, Op.MAX])))
        return e.shuffle([wide], range(self.chance.randrange(group), wide.type.lanes, group))

    def function(self, type_, depth):
        if type_.is_float:
            return e.intrinsic(self.chance.choice(["floor", "round", "abs", "sqrt"]), type_, self.of(type_, depth))
        return e.intrinsic(self.chance.choice(INTEGER_INTRINSICS), type_, self.of(type_, depth), self.leaf(type_))


def random_module(seed, target):
    chance, stores = random.Random(seed), []
    for row in range(6):
        type_ = chance.choice(STORED).with_lanes(chance.choice([1, 2, 3, 4, 5, 8, 8, 12, 16, 16, 32]))
        place = e.ramp(e.var("x") * 32 + row * 128, 1, type_.lanes)
        stores.append(s.Store(f"out_{type_.element}", (place,), RandomExpression(chance).of(type_, 3)))
    arguments = [*(source(f"in_{each}", each) for each in STORED), *(result(f"out_{each}", each) for each in STORED)]
    loop = s.For("x", e.ZERO, e.const(4), tuple(stores))
    return module_of(arguments, loop, target=target.with_features("strict_float"))


def random_arguments(seed):
    rng = np.random.default_rng(seed)
    inputs = [
        (rng.normal(size=SIZE) * 99).astype(each.name)
        if each.is_float
        else rng.integers(each.minimum, each.maximum, SIZE, each.name)
        >> rng.integers(0, 2, SIZE, each.name) * (each.bits - 3)
        for each in STORED
    ]
    return [*inputs, *(np.zeros(SIZE, each.name) for each in STORED)]


@pytest.mark.parametrize("seed", range(40))
def test_random_expressions_run_as_interpreted(seed):
    assert_runs_as_interpreted(random_module(seed, host_target()), *random_arguments(seed))


@pytest.mark.parametrize("seed", range(40, 55))
def test_random_expressions_run_as_interpreted_on_arm(seed, compiled_for_arm):
    module = random_module(seed, Target.parse("arm-64-linux-arm_dot_prod"))
    assert_runs_as_interpreted(module, *random_arguments(seed), build=compiled_for_arm)
