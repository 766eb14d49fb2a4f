"""Kernels as users write them: the options, the cases that are easy to get wrong, and sums that repeat."""

import dataclasses
import random
from typing import Annotated

import numpy as np
import pytest

from forgeline.ir.expr import Expr, var
from forgeline.ir.types import FLOAT32
from forgeline.lang import element as el
from forgeline.lang.definition import Definition
from forgeline.lang.element.order import in_order
from forgeline.lang.target import compiler_target
from forgeline.run.runtime_library import runtime

EMULATED, GPU = "host-cuda_emulated", pytest.param("host-cuda", marks=pytest.mark.gpu)
everywhere = pytest.mark.parametrize("target", ["host", EMULATED, GPU])


def noise(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def make_splat():
    @el.kernel
    def splat(
        point: Annotated[el.V3, el.ReadShared],
        weight: Annotated[el.Scalar, el.ReadSequential],
    ) -> tuple[Annotated[el.V3, el.AddSharedSum], Annotated[el.Scalar, el.WriteSum]]:
        return point * weight, weight

    return splat


def run_splat(function, points, sources, weights, cells, block_size=1024):
    out, total = el.pack(np.zeros((cells.max() + 1, 3), points.dtype)), np.ones(1, points.dtype)
    shared = [el.shared_indices(each, block_size) for each in (sources, cells)]
    function(el.pack(points), shared[0], el.pack(weights), out, shared[1], total, len(cells))
    return el.unpack(out, 3), total[0]


def splat_inputs(count, cells, dtype=np.float32):
    generator = np.random.default_rng(1)
    weights = noise(count, dtype=dtype) * 10.0 ** generator.integers(-3, 4, count).astype(dtype)
    return noise(50, 3, dtype=dtype), generator.integers(0, 50, count), weights, generator.integers(0, cells, count)


def exact_splat(points, sources, weights, cells):
    sums = np.zeros((cells.max() + 1, 3), np.longdouble)
    np.add.at(sums, cells, points[sources] * weights[:, None])
    return sums, weights.sum(dtype=np.longdouble)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_kernel_is_called_on_arrays_of_either_precision(dtype):
    inputs = splat_inputs(3000, 7, dtype)
    for got, wanted in zip(run_splat(make_splat(), *inputs), exact_splat(*inputs), strict=True):
        np.testing.assert_allclose(got, wanted, atol=2e5 * np.finfo(dtype).eps)


def test_sums_on_a_cpu_are_the_same_at_any_number_of_threads():
    function, inputs, results = make_splat().compile_to_callable(), splat_inputs(150_000, 20_000), set()
    previous = runtime().fl_num_threads()
    try:
        for threads in (1, 2, 5):
            runtime().fl_set_num_threads(threads)
            results.add(b"".join(each.tobytes() for each in run_splat(function, *inputs)))
    finally:
        runtime().fl_set_num_threads(previous)
    assert len(results) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("target", [EMULATED, GPU])
def test_deterministic_sums_do_not_depend_on_the_order_of_the_blocks(target, dtype):
    function = make_splat().compile_to_callable(target, {"deterministic": True, "block_size": 32, "dtype": dtype})
    blocks = 40 if target == EMULATED else 4000
    points, *columns = splat_inputs(32 * blocks, 9, dtype)
    columns[1][:2], columns[2][:2], columns[2][2:] = (np.inf, np.nan), (7, 8), columns[2][2:] % 7
    cells, _ = run_splat(function, points, *columns, 32)
    order = np.random.default_rng(0).permutation(blocks)
    shuffled = [column.reshape(blocks, 32)[order].ravel() for column in columns]
    np.testing.assert_array_equal(run_splat(function, points, *shuffled, 32)[0], cells)
    np.testing.assert_allclose(cells, exact_splat(points, *columns)[0], atol=2e3 * blocks * np.finfo(dtype).eps)
    finite = [column[32:] for column in columns]
    assert len({run_splat(function, points, *finite, 32)[1] for _ in range(3)}) == 1


@everywhere
def test_sums_of_many_scalars_of_which_some_are_always_zero(target):
    @el.kernel(block_size=64)
    def sums(
        x: Annotated[el.V2, el.ReadSequential],
    ) -> tuple[
        Annotated[el.V9, el.WriteBlockSum],
        Annotated[el.V9, el.AddBlockSum],
        Annotated[el.V9, el.WriteSum],
        Annotated[el.V9, el.AddSum],
    ]:
        return (el.V9(0, x[0], 0 * x[1], 1, 0, 0, 0, 0, x[1]),) * 4

    x = np.arange(200, dtype=np.float32).reshape(100, 2)
    values = np.zeros((100, 9), np.float32)
    values[:, 1], values[:, 3], values[:, 8] = x[:, 0], 1, x[:, 1]
    outputs = [el.pack(np.ones((2, 9), np.float32)) for _ in range(2)] + [np.ones(9, np.float32) for _ in range(2)]
    outputs[1][4:8] = outputs[3][4:8] = -0.0  # Adding 0 would change the sign.
    sums.compile_to_callable(target)(el.pack(x), *outputs, 100)
    blocks, before = np.add.reduceat(values, [0, 64]), np.float32([1, 1, 1, 1, 0, 0, 0, 0, 1])
    np.testing.assert_array_equal(el.unpack(outputs[0], 9), blocks)
    np.testing.assert_array_equal(el.unpack(outputs[1], 9), blocks + before)
    np.testing.assert_array_equal(outputs[2:], [values.sum(0), values.sum(0) + before])
    assert np.signbit(outputs[1][4:8]).all() and np.signbit(outputs[3][4:8]).all()


@everywhere
def test_tiny_defaults_logarithms_and_reused_indices(target):
    @el.kernel
    def scatter(
        x: Annotated[el.V2, el.ReadStridedWithDefault(default=el.V2(1e-8, 2))],
        y: Annotated[el.Scalar, el.ReadIndexed(reuse_indices_from="out1")],
    ) -> tuple[Annotated[el.V3, el.AddIndexed(reuse_indices_from="y")], Annotated[el.Scalar, el.WriteIndexed]]:
        return el.V3(el.log(x[0]), el.exp(x[1]), y), x[0]

    x, y, order = np.abs(noise(20, 2)), noise(30), np.random.default_rng(0).permutation(30).astype(np.uint32)
    sums, firsts = el.pack(np.ones((30, 3), np.float32)), np.zeros((1, 30), np.float32)
    scatter.compile_to_callable(target)(el.pack(x), -5, 1, el.pack(y), sums, firsts, order, 30)
    read = np.vstack([[[1e-8, 2]] * 5, x, [[1e-8, 2]] * 5]).astype(np.float32)
    np.testing.assert_array_equal(firsts[0, order], read[:, 0])
    wanted = 1 + np.stack([np.log(read[:, 0]), np.exp(read[:, 1]), y[order]], axis=1)
    np.testing.assert_allclose(el.unpack(sums, 3)[order], wanted, rtol=1e-5, atol=1e-6)


@everywhere
def test_strides_that_would_overflow_give_the_default(target):
    @el.kernel
    def copy(x: Annotated[el.Scalar, el.ReadStridedWithDefault(default=7)]) -> Annotated[el.Scalar, el.WriteSequential]:
        return x

    function, out = copy.compile_to_callable(target), np.zeros((1, 40), np.float32)
    for offset, stride in [(1, 2**30), (-(2**31), 2**30), (2**31 - 1, -(2**31 - 1)), (0, -(2**31)), (2**31 - 1, 1)]:
        function(el.pack(np.float32([0, 1, 2])), offset, stride, out, 40)
        assert out[0].tolist() == [j if 0 <= j < 3 else 7 for j in range(offset, offset + 40 * stride, stride)]


@everywhere
def test_no_elements_still_zero_the_sum_and_the_pairs(target):
    @el.kernel
    def spread(
        x: Annotated[el.V2, el.ReadSequential],
    ) -> tuple[Annotated[el.V2, el.WriteSum], Annotated[el.Pair[el.V2], el.WritePair]]:
        return x, el.Pair(x, x)

    total, pairs = np.ones(2, np.float32), np.ones((2, 300), np.float32)
    spread.compile_to_callable(target)(np.zeros((2, 0), np.float32), total, pairs, 0)
    assert not total.any() and not pairs.any()


@everywhere
def test_updates_in_place_see_only_old_values(target):
    @el.kernel(block_size=32)
    def update(
        own: Annotated[el.V9, el.ReadSequential], ends: Annotated[el.Pair[el.Scalar], el.ReadPair]
    ) -> tuple[
        Annotated[el.V9, el.WriteSequential(after="own")], Annotated[el.Pair[el.Scalar], el.AddPair(after="ends")]
    ]:
        return el.V9(*list(own)[::-1]), el.Pair(ends.second, ends.first)

    own, ends = noise(100, 9), np.arange(101, dtype=np.float32)
    packed, chain = el.pack(own), el.pack(ends)
    update.compile_to_callable(target)(packed, chain, packed, chain, 100)
    np.testing.assert_array_equal(el.unpack(packed, 9), own[:, ::-1])
    np.testing.assert_array_equal(chain[0], np.convolve(ends, [1, 1, 1], "same"))


@everywhere
def test_arrays_may_have_another_precision_than_the_kernel(target):
    @el.kernel(dtype="float64")
    def residue(
        x: Annotated[el.V3, el.ReadSequential(dtype="float32")],
    ) -> tuple[Annotated[el.V3, el.WriteSequential(dtype=np.float32)], Annotated[el.V3, el.WriteSequential]]:
        return (el.V3(*(el.sqrt(each * each + 1e-10) - each for each in x)),) * 2

    x = np.abs(noise(37, 3)) + 1
    single, double = np.zeros((4, 37), np.float32), np.zeros((3, 37))
    residue.compile_to_callable(target)(el.pack(x), single, double, 37)
    np.testing.assert_allclose(el.unpack(double, 3), 5e-11 / x, rtol=1e-3)
    np.testing.assert_array_equal(el.unpack(single, 3), el.unpack(double, 3).astype(np.float32))


@dataclasses.dataclass
class Body:
    mass: el.Scalar
    velocity: el.V2


def test_params_dataclasses_and_arguments_by_name():
    @el.kernel
    def drag(
        body: "Annotated[Body, el.ReadSequential(stride=2, offset=1)]", *, rate: float = 1, squared=False
    ) -> "Annotated[Body, el.WriteSequential]":
        return Body(body.mass, body.velocity * (rate * rate if squared else rate))

    bodies, out = noise(10, 3), np.zeros((4, 5), np.float32)
    drag(n=5, out0=out, body=el.pack(bodies), rate=0.5, squared=True, block_size=32)
    np.testing.assert_array_equal(el.unpack(out, 3), bodies[1::2] * np.float32([1, 0.25, 0.25]))


@everywhere
def test_an_input_that_is_not_used_and_an_output_that_is_constant(target):
    @el.kernel
    def count(
        unused: Annotated[el.V2, el.ReadIndexed],
    ) -> tuple[Annotated[el.Scalar, el.WriteSum], Annotated[el.V2, el.AddSharedSum]]:
        return 1, el.V2(0, 0)

    total, out, indices = np.zeros(1, np.float32), np.ones((2, 1), np.float32), np.zeros(70, np.uint32)
    count.compile_to_callable(target)(np.ones((2, 1), np.float32), indices, total, out, el.shared_indices(indices), 70)
    assert total[0] == 70 and (out == 1).all()


def test_a_definition_survives_being_written_and_offers_the_block_size_unless_it_is_interface():
    @el.kernel
    def twice(x: Annotated[el.V3, el.ReadSequential]) -> Annotated[el.V3, el.WriteSum]:
        return x * 2

    free, fixed = (each._fl_entry.define(compiler_target("host", "HL_JIT_TARGET")) for each in (twice, make_splat()))
    assert Definition.loads(*fixed.dumps()).body == fixed.body
    assert [list(each.space.knobs[0].choices) for each in (free, fixed)] == [[32, 64, 128, 256, 512, 1024], []]


def most_alive(groups, steps):
    last_use = {}
    for at, step in enumerate(steps):
        last_use |= dict.fromkeys(step.args if isinstance(step, Expr) else groups[step], at)
    assert all(steps.index(value) < at for value, at in last_use.items())
    return max(sum(last_use.get(step, 0) > at for step in steps[: at + 1]) for at in range(len(steps)))


def test_operations_are_ordered_to_keep_few_values_alive():
    """Finishing one sum before starting the next would keep all forty products."""
    products = [var(f"a{k}", FLOAT32) * var(f"b{k}", FLOAT32) for k in range(40)]
    squares = [each * each for each in products]
    groups = [[sum(terms[1:], terms[0])] for terms in (products, squares)]
    assert most_alive(groups, in_order(groups)) <= 6


@pytest.mark.parametrize("seed", range(20))
def test_any_graph_is_ordered_with_each_step_once_and_after_its_operands(seed):
    generator, values = random.Random(seed), [var(f"x{k}", FLOAT32) for k in range(5)]
    for _ in range(40):
        values.append(generator.choice([Expr.__add__, Expr.__mul__])(*generator.choices(values, k=2)))
    groups = [generator.choices(values, k=generator.randint(1, 4)) for _ in range(5)]
    steps = in_order(groups)
    assert most_alive(groups, steps) and len(set(steps)) == len(steps) and set(range(5)) <= set(steps)


def test_one_output_may_be_returned_with_or_without_a_tuple():
    @el.kernel
    def bare(x: Annotated[el.V2, el.ReadSequential]) -> tuple[Annotated[el.V2, el.WriteSequential]]:
        return 2 * x

    @el.kernel
    def wrapped(x: Annotated[el.V2, el.ReadSequential]) -> Annotated[el.V2, el.WriteSequential]:
        return (bare(x) + 1,)

    x, out = noise(2, 5), np.zeros((2, 5), np.float32)
    bare(x, out, 5)
    np.testing.assert_array_equal(out, 2 * x)
    wrapped(x, out, 5)
    np.testing.assert_array_equal(out, 2 * x + 1)


def test_a_kernel_has_a_descriptor():
    descriptor = make_splat().descriptor
    assert (descriptor.module, descriptor.qualified_name) == (__name__, "make_splat.<locals>.splat")
    assert descriptor.argument_names == ("point", "point_indices", "weight", "out0", "out0_indices", "out1", "n")
    assert descriptor.argument_types[-3:] == ("uint32[2]", "float32[1]", "int32")
    assert (descriptor.c_symbol, descriptor.result_type) == ("splat", None)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_epsilon_follows_the_precision_and_zero_has_a_sign(dtype):
    @el.kernel
    def signs(x: Annotated[el.Scalar, el.ReadSequential]) -> Annotated[el.Scalar, el.WriteSequential]:
        return el.sign_no_zero(x) * el.epsilon

    out = el.pack(np.zeros(3, dtype))
    signs(el.pack(np.array([-2, 0, 5], dtype)), out, 3)
    np.testing.assert_array_equal(out[0], np.array([-10, 10, 10]) * np.finfo(dtype).eps)
