"""Loads, stores, shuffles and atomics, against the interpreter."""

import random
import re

import numpy as np
import pytest

from forgeline.codegen.artifacts import Artifacts
from forgeline.ir import expr as e
from forgeline.ir import stmt as s
from forgeline.ir import types as t
from forgeline.ir.expr import Op
from forgeline.ir.module import Constant
from tests.support.ir_modules import assert_runs_as_interpreted, compiled, module_of, result, scalar, source

X, STEP = e.var("x"), e.var("step")
SIZE = 256
VECTORS = ("uint8x32", "int16x7", "float32x16", "int32x8", "float64x4")


def indices(lanes):
    dense = e.ramp(X * 3 + 40, 1, lanes)
    table = e.cast(t.INT32, e.load("table", t.UINT8.with_lanes(lanes), dense)) % 100
    yield from (e.ramp(X - STEP + 100, stride, lanes) for stride in (1, -1, 2, -3, STEP))
    yield from (e.broadcast(X + 5, lanes), table, table + X - STEP + 9, dense // 2)
    yield from (e.clamp(e.ramp(X * 9 - 5, stride, lanes), 0, 50) + STEP * 8 for stride in (1, 2, -1))
    yield e.minimum(e.maximum(e.ramp(X * 9 - 5, 1, lanes), STEP), 45) * STEP


def random_arrays(type_, *sizes):
    rng = np.random.default_rng(3)
    return [rng.integers(0, 2 if type_.is_bool else 100, size).astype(type_.element.name) for size in sizes]


@pytest.mark.parametrize("is_masked", [False, True], ids=["whole", "masked"])
@pytest.mark.parametrize("type_", [t.BOOL, t.BOOL.with_lanes(8), *map(t.Type.parse, VECTORS)], ids=str)
def test_every_pattern_of_access_touches_the_right_elements(type_, is_masked):
    lanes, body = type_.lanes, []
    # Every third turn it is set in all lanes.
    mask = e.ne(e.ramp(X, 1, lanes) * X % 3, 1) if is_masked else None
    for row, index in enumerate(indices(lanes)):
        loaded = e.node(Op.LOAD_IF, type_, (mask, index), "a") if is_masked else e.load("a", type_, index)
        body.append(s.Store("gathered", (e.ramp(X * lanes + row * SIZE, 1, lanes),), loaded))
        body.append(s.Store("scattered", (index + row * SIZE,), e.load("a", type_, e.ramp(X, 1, lanes)), mask))
    arguments = [source("a", type_.element), result("gathered", type_.element), result("scattered", type_.element)]
    module = module_of(
        [scalar("step", t.INT32), *arguments],
        s.For("x", e.ZERO, e.const(8), tuple(body)),
        constants=(Constant("table", t.UINT8, ((0, SIZE),), random.Random(1).randbytes(SIZE)),),
    )
    assert_runs_as_interpreted(module, 2, *random_arrays(type_, SIZE, 16 * SIZE, 16 * SIZE))


@pytest.mark.parametrize("type_", [t.Type.parse(name) for name in VECTORS], ids=str)
def test_neighbouring_gathers_give_the_same_when_fetched_together(type_):
    def taps(index, offsets):
        loads = [e.load("a", type_, index + offset) * (position + 1) for position, offset in enumerate(offsets)]
        return sum(loads[1:], loads[0])

    lanes = e.ramp(X, 1, type_.lanes)
    nested = e.cast(t.INT32, taps(lanes * lanes % 50, [0, 1])) % 90
    starts = [nested, nested - STEP, e.ramp(X, STEP, type_.lanes), e.ramp(X + 160, -5, type_.lanes)]
    values = [taps(start, offsets) for start in starts for offsets in ([3, 2], [2, 3, 4], range(2, 13), [2, 4])]
    body = [s.Store("out", (e.ramp(X * 32 + row * SIZE, 1, type_.lanes),), each) for row, each in enumerate(values)]
    arguments = [scalar("step", t.INT32), source("a", type_.element), result("out", type_.element)]
    module = module_of(arguments, s.For("x", e.ZERO, e.const(8), tuple(body)))
    assert_runs_as_interpreted(module, 2, *random_arrays(type_, SIZE, 16 * SIZE))


def test_arithmetic_on_even_and_odd_lanes_gives_the_same_when_done_first():
    chance, body = random.Random(6), []
    rows = [e.load("a", t.INT16.with_lanes(16), e.ramp(e.const(start), 1, 16)) for start in (0, 20, 40)]
    for row in range(40):
        starts = chance.choice([[0], [1], [0, 0, 0, 1]])
        parts = [e.shuffle([each], range(chance.choice(starts), 16, 2)) for each in rows]
        for _ in range(5):
            operands = chance.sample([*parts, e.const(3, parts[0].type)], 2)
            parts.append(e.binary(chance.choice([Op.ADD, Op.SUB, Op.MUL, Op.MAX, Op.XOR]), *operands))
        body.append(s.Store("out", (e.ramp(e.const(row * 8), 1, 8),), parts[-1] - parts[-2]))
    module = module_of([source("a", t.INT16), result("out", t.INT16)], *body)
    assert_runs_as_interpreted(module, *random_arrays(t.INT16, SIZE, 320))


def test_a_gather_in_a_branch_keeps_apart_indices_that_are_known_to_be_small():
    lanes = e.ramp(X * 4, 1, 4)
    small = e.var("small", t.INT32.with_lanes(4))
    gathers = [e.load("a", small.type, index) for index in (small + STEP, small * 2 + X, small - STEP + 9)]
    body = (
        s.Let("small", e.clamp(e.load("a", small.type, lanes) % 16, 1, 11)),
        s.Store("out", (lanes,), gathers[0]),
        s.Store(
            "out", (lanes + 32,), e.select(e.eq(X % 3, 1), e.maximum(*gathers[1:]), e.load("out", small.type, lanes))
        ),
    )
    arguments = [scalar("step", t.INT32), source("a", t.INT32), result("out", t.INT32)]
    module = module_of(arguments, s.For("x", e.ZERO, e.const(8), body))
    assert_runs_as_interpreted(module, 2, *random_arrays(t.INT32, SIZE, 64))


def test_a_loop_sees_what_its_earlier_turns_stored():
    chance, loops = random.Random(7), []
    for row in range(120):
        lanes, step = chance.choice([1, 4]), chance.choice([1, -1, 2, STEP])
        places = [e.ramp(X * step * lanes + (row * SIZE + 100 + shift), 1, lanes) for shift in (0, lanes, -lanes, 2)]
        loads = [e.load("out", t.INT32.with_lanes(lanes), place) for place in places]
        body = [
            s.Store("out", (chance.choice(places),), (chance.choice(loads) * 3 + chance.choice(loads) + X) % 997)
            for _ in range(chance.randint(1, 3))
        ]
        loops.append(s.For("x", STEP, e.const(chance.choice([1, 9])), tuple(body)))
    module = module_of([scalar("step", t.INT32), result("out", t.INT32)], *loops)
    assert_runs_as_interpreted(module, 1, *random_arrays(t.INT32, 120 * SIZE))


def test_a_running_sum_is_not_reloaded():
    total = e.load("out", t.INT32, X * STEP - STEP) + X
    loop = s.For("x", e.ONE, e.var("out.extent.0"), (s.Store("out", (X * STEP,), total),))
    text = Artifacts(module_of([scalar("step", t.INT32), result("out", t.INT32)], loop)).host.text()
    (body,) = re.findall(r"^loop\d+:.*?\n\n", text, re.DOTALL | re.MULTILINE)
    assert "store" in body
    assert "load" not in body


def test_random_shuffles_and_reductions():
    chance, body = random.Random(4), []
    for row in range(60):
        sizes = chance.choices([1, 2, 3, 4, 8, 12], k=chance.randint(1, 5))
        parts = [e.load("a", t.INT16.with_lanes(n), e.ramp(e.const(chance.randrange(99)), 1, n)) for n in sizes]
        lanes, group = chance.choice([1, 2, 3, 8]), chance.choice([1, 1, 2, 3, 4, 6])
        value = e.shuffle(parts, chance.choices(range(sum(sizes)), k=lanes * group))
        operation = chance.choice([Op.ADD, Op.MUL, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR])
        value = e.node(Op.REDUCE, t.INT16.with_lanes(lanes), (value,), int(operation))
        body.append(s.Store("out", (e.ramp(e.const(row * 8), 1, lanes),), value))
    module = module_of([source("a", t.INT16), result("out", t.INT16)], *body)
    assert_runs_as_interpreted(module, *random_arrays(t.INT16, SIZE, 480))


@pytest.mark.parametrize("type_", [t.UINT8, t.INT32, t.INT64, t.FLOAT16, t.FLOAT32, t.FLOAT64], ids=str)
def test_atomic_updates_lose_nothing_in_parallel(type_):
    old, value = e.var("old", type_), e.cast(type_, X % 2)
    updates = [old + value, old - value, e.maximum(e.cast(type_, X % 97), old), e.select(e.lt(old, 199), old + 1, 0)]
    body = tuple(s.Atomic("out", (e.const(place),), "old", update) for place, update in enumerate(updates))
    module = module_of([result("out", type_)], s.For("x", e.ZERO, e.const(2050), body, s.LoopKind.PARALLEL))
    assert_runs_as_interpreted(module, np.zeros(4, type_.name))


def test_a_store_is_seen_through_a_buffer_that_may_overlap():
    first = e.load("a", t.INT32, e.ZERO)
    arguments = [source("a", t.INT32), result("out", t.INT32, may_overlap=("a",))]
    module = module_of(arguments, s.Store("out", (e.ZERO,), first + 1), s.Store("out", (e.ONE,), first + 1))
    memory = np.array([5, 0], "int32")
    compiled(module)(memory, memory)
    assert list(memory) == [6, 7]


def test_a_long_chain_of_dependent_loads_does_not_overflow_the_stack():
    value = e.ZERO
    for _ in range(1500):
        value = e.load("a", t.INT32, value) + 1
    module = module_of([source("a", t.INT32), result("out", t.INT32)], s.Store("out", (e.ZERO,), value))
    assert_runs_as_interpreted(module, *random_arrays(t.INT32, 101, 1))
