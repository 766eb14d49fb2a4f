"""With no config, a kernel fits a GPU, whatever shapes it has beside those that the defaults are chosen for."""

import numpy as np
import pytest

from forgeline.lang import tile as tl
from tests.support.tiles import define, given, numbers, result, unset, updated
from tests.tile import random_kernels


@tl.kernel
def whole_weights(x: given("m 256"), weights: given("256 256"), out: result("m 256")):
    for rows in tl.tile(x.shape[0]):
        out[rows, :] = x[rows, :] @ weights[:, :]


@tl.kernel
def pairs(x: given("m k"), y: given("half n"), out: result("m n")):
    block = tl.register_block_size(y.shape[0])
    assert x.shape[1] == 2 * y.shape[0]
    for rows, columns in tl.tile(out.shape):
        total = tl.zeros([rows, columns])
        for depth in tl.tile(y.shape[0], block_size=block):
            doubled = tl.stack([y[depth, columns]] * 2, 1).reshape(2 * block, columns)
            total += (x[rows, 2 * depth.begin : 2 * (depth.begin + block), None] * doubled[None]).sum(1)
        out[rows, columns] = total


@tl.kernel
def product_less_peak(a: given("m k", "float16"), b: given("k n", "float16"), c: given("m k n"), out: result("m n")):
    for rows, columns in tl.tile(out.shape):
        total, peak = tl.zeros([rows, columns]), tl.zeros([rows, columns])
        for depth in tl.tile(a.shape[1]):
            total += a[rows, depth] @ b[depth, columns]
        for depth in tl.tile(a.shape[1]):
            peak = tl.maximum(peak, c[rows, depth, columns].amax(1))
        out[rows, columns] = total - peak


@tl.kernel
def product_less_branch(a: given("m k", "float16"), b: given("k n", "float16"), out: updated("m n"), twice: bool):
    for rows, columns in tl.tile(out.shape):
        old = out[rows, columns]
        if twice:
            old = old * 2
        out[rows, columns] = a[rows, :] @ b[:, columns] - old


def lowered(kernel, arch):
    return define(kernel, f"x86-64-linux-cuda-cuda_capability_{arch}").lower("kernel")


@pytest.mark.parametrize("kernel", [whole_weights, pairs, product_less_peak, product_less_branch])
@pytest.mark.parametrize("arch", [75, 86, 90])
def test_the_defaults_fit_each_gpu(kernel, arch):
    assert lowered(kernel, arch).kernels


@pytest.mark.parametrize("seed", [7, 188])
def test_the_defaults_leave_room_for_tiles_beside_a_product(seed):
    assert lowered(random_kernels.kernel_of(random_kernels.written(seed)[0], seed), 90).kernels


def test_an_operand_that_is_too_large_for_shared_memory_is_walked_in_pieces():
    x, weights, out = numbers(5, 256), numbers(256, 256), unset(5, 256)
    whole_weights.compile_to_callable("host-cuda_emulated")(x, weights, out)
    np.testing.assert_allclose(out, x @ weights, rtol=1e-4, atol=1e-4)
