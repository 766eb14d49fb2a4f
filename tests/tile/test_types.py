"""Types and shapes that kernels seldom have."""

from typing import Annotated

import numpy as np
import pytest

import forgeline as fl
from forgeline.lang import tile as tl
from tests.support.tiles import WAYS, given, numbers, result, runner, stored, unset, updated, values_of, with_blocks

ways = pytest.mark.parametrize("way", WAYS)


@ways
def test_bytes_bools_and_wide_scalars(way):
    @tl.kernel
    def kernel(
        a: given("m k", "int8"),
        b: given("k n", "uint8"),
        keep: given("m n", "bool"),
        product: result("m n", "int64"),
        is_odd: result("m n", "bool"),
        offset: Annotated[int, fl.Int(64)],
        scale: Annotated[float, fl.Float(16)],
    ):
        for rows, columns in tl.tile(product.shape):
            acc = 0
            for depth in tl.tile(a.shape[1]):
                acc += a[rows, depth] @ b[depth, columns].to(tl.int8)
            product[rows, columns] = tl.where(keep[rows, columns], acc.long() + offset, int(scale * 4))
            is_odd[rows, columns] = acc & 1

    rng = np.random.default_rng(0)
    a, b = rng.integers(-128, 128, (5, 19), np.int8), rng.integers(0, 256, (19, 7), np.uint8)
    keep, product, is_odd = numbers(5, 7) > 0, unset(5, 7, dtype=np.int64), np.zeros((5, 7), bool)
    with_blocks(kernel, way)(a, b, keep, product, is_odd, 2**40, 1.5)
    expected = a.astype(np.int64) @ b.astype(np.int8)
    np.testing.assert_array_equal([product, is_odd], [np.where(keep, expected + 2**40, 6), expected & 1])


@ways
def test_atomics_of_several_types(way):
    @tl.kernel
    def kernel(
        x: given("n"),
        counts: result("4", "int64", zero=True),
        halves: result("4", "float16", zero=True),
        brains: result("4", "bfloat16", zero=True),
        peaks: result("4", zero=True),
        bits: result("", "uint32", zero=True),
    ):
        for t in tl.tile(x.shape[0]):
            bins = x[t].abs().to(tl.int32).clamp(max=3)
            for target in (counts, halves, brains):
                tl.atomic_add(target, [bins], 1)
            tl.atomic_max(peaks, [bins], x[t])
            tl.atomic_or(bits, [], (1 << bins).amax())

    x = numbers(45) * 1.5
    bins = abs(x).astype(int).clip(max=3)
    sums = [unset(4, dtype=np.int64), unset(4, dtype=np.float16), stored(unset(4), "bfloat16")]
    peaks, bits = unset(4), unset(dtype=np.int32).view(np.uint32)
    with_blocks(kernel, way, 1)(x, *sums, peaks, bits)
    np.testing.assert_array_equal([values_of(each) for each in sums], [np.bincount(bins, minlength=4)] * 3)
    assert (peaks.tolist(), bits) == ([x[bins == n].max(initial=0) for n in range(4)], sum({1 << n for n in bins}))


@ways
def test_the_host_carries_scalars_between_loops(way):
    @tl.kernel
    def prefix_sum(x: updated("n", "float64")):
        (n,) = x.shape
        distance = 1
        for _ in range(31):
            if distance < n:
                earlier = tl.empty([n - distance], x.dtype)
                earlier[:] = x[: n - distance]
                for t in tl.tile(distance, n):
                    x[t] += earlier[t.index - distance]
                distance *= 2

    function = with_blocks(prefix_sum, way, 8)
    for n in (0, 1, 21):
        x = numbers(n).astype(np.float64)
        function(x)
        np.testing.assert_allclose(x, numbers(n).astype(np.float64).cumsum(), 1e-12)


@ways
def test_axes_that_are_empty_long_or_many(way):
    @tl.kernel
    def kernel(none: given("m 0"), long: given("m 70001"), cube: given("m a b a"), out: result("3 m")):
        for t in tl.tile(out.shape[1]):
            out[0, t] = none[t, :].sum(1) + none[t, :].prod(1)
            out[1, t] = long[t, :].argmax(1) + long[t, :].cumsum(1)[:, -1] * 0
            out[2, t] = (cube[t] * cube[t].transpose(1, 3)).mean((1, 2, 3))

    long, cube, out = numbers(3, 70001), numbers(3, 5, 2, 5), unset(3, 3)
    runner(kernel, way)(numbers(3, 0), long, cube, out)
    np.testing.assert_allclose(out, [[1] * 3, long.argmax(1), (cube * cube.swapaxes(1, 3)).mean((1, 2, 3))], 1e-6, 1e-6)


def test_a_function_can_call_a_kernel():
    @tl.kernel
    def double(x: given("n"), out: result("n")):
        for t in tl.tile(x.shape[0]):
            out[t] = x[t] * 2

    @fl.function
    def twice(x: updated("n"), spare: result("n")):
        double(x, spare)
        double(spare, x)

    x = numbers(9)
    twice(x, unset(9))
    np.testing.assert_array_equal(x, numbers(9) * 4)
