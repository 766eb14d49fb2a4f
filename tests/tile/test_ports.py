"""Kernels in the styles that users of Helion write, against NumPy."""

import math

import numpy as np
import pytest

from forgeline.lang import tile as tl
from tests.support.tiles import given, numbers, result, runner, unset, with_blocks

ways = pytest.mark.parametrize("way", ["ref", "host"])


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@tl.kernel
def batched_attention(
    q: given("z h m d", None),
    k: given("z h n d", None),
    v: given("z h n d", None),
    out: result("z h m d", None),
    *,
    d: int = 16,
):
    m, n, width = q.size(-2), k.size(-2), tl.specialize(q.size(-1))
    queries, values, results = q.reshape([-1, m, width]), v.reshape([-1, n, width]), out.view([-1, m, width])
    keys = k.reshape([-1, n, width]).transpose(1, 2)
    scale = 1.44269504 / math.sqrt(width)
    for batch, rows in tl.tile([queries.size(0), m]):
        peak = tl.full([batch, rows], float("-inf"), dtype=tl.float32)
        total = tl.full_like(peak, 1.0)
        acc = tl.zeros([batch, rows, width], dtype=tl.float32)
        block = queries[batch, rows, :]
        for columns in tl.tile(values.size(1)):
            scores = tl.bmm(block, keys[batch, :, columns])
            higher = tl.maximum(peak, tl.amax(scores, -1) * scale)
            weights, fade = tl.exp2(scores * scale - higher[:, :, None]), tl.exp2(peak - higher)
            total = total * fade + tl.sum(weights, -1)
            acc = tl.baddbmm(acc * fade[:, :, None], weights.to(values.dtype), values[batch, columns, :])
            peak = higher
        results[batch, rows, :] = (acc / total[:, :, None]).to(out.dtype)
    return out


@ways
def test_attention_on_reshaped_tensors_with_a_tile_of_batches(way):
    q, k, v = (numbers(2, 3, length, 16, seed=seed) for seed, length in enumerate((7, 9, 9)))
    out, types = unset(*q.shape), {f"{name}.type": "float32" for name in ("q", "k", "v", "out")}
    with_blocks(batched_attention, way, **types)(q, k, v, out)
    np.testing.assert_allclose(out, softmax(q @ k.swapaxes(2, 3) / 4) @ v, 1e-5, 1e-5)


@ways
def test_concatenation_by_masked_loads(way):
    @tl.kernel
    def concatenate(x: given("m a"), y: given("m b"), out: result("m c")):
        assert out.size(1) == x.size(1) + y.size(1)
        for rows, columns in tl.tile(out.size()):
            is_left = (columns.index < x.size(1))[None, :]
            left = tl.load(x, [rows, columns], extra_mask=is_left)
            right = tl.load(y, [rows, tl.tile_index(columns) - x.size(1)], extra_mask=~is_left)
            out[rows, columns] = tl.where(is_left, left, right)

    x, y, out = numbers(5, 7), numbers(5, 6), unset(5, 13)
    with_blocks(concatenate, way)(x, y, out)
    np.testing.assert_array_equal(out, np.hstack([x, y]))


@ways
def test_a_product_and_a_layer_norm_over_a_registered_reduction(way):
    @tl.kernel
    def fused(x: given("m k"), y: given("k2 n"), weight: given("n"), out: result("m n")):
        (m, k), (k2, n) = x.size(), y.size()
        assert k == k2, f"size mismatch {k} != {k2}"
        width = tl.register_reduction_dim(n)
        for rows in tl.tile(m):
            acc = x.new_zeros([rows, width], dtype=tl.promote_types(x.dtype, tl.float16))
            for depth in tl.tile(k):
                acc += tl.matmul(x[rows, depth], y[depth, :])
            variance, mean = tl.var_mean(acc + x[rows, :] @ y[:, :], dim=-1, keepdim=True, correction=0)
            out[rows, :] = (2 * acc - mean) * tl.rsqrt(variance + tl.finfo(x.dtype).eps) * weight[:]

    x, y, weight, out = numbers(6, 9), numbers(9, 11), numbers(11), unset(6, 11)
    with_blocks(fused, way)(x, y, weight, out)
    product = x @ y
    expected = (product - product.mean(1, keepdims=True)) / product.std(1, keepdims=True) * weight
    np.testing.assert_allclose(out, expected, 1e-4, 1e-5)


@ways
def test_a_backward_pass_that_keeps_a_partial_sum_for_each_block(way):
    @tl.kernel
    def weight_gradient(x: given("m n"), gradient: given("m n"), out: result("n")):
        block = tl.register_block_size(x.size(0))
        partial = x.new_empty([(x.size(0) + block - 1) // block, x.size(1)], dtype=tl.float32)
        for outer in tl.tile(x.size(0), block_size=block):
            total = out.new_zeros(x.size(1))
            for rows in tl.tile(outer.begin, outer.end, block_size=2):
                total += tl.sum(x[rows, :] * gradient[rows, :], axis=0)
            partial[outer.id, :] = total
        tl.barrier()
        for columns in tl.tile(out.numel()):
            out[columns] = partial[:, columns].sum(0)

    x, gradient, out = numbers(11, 6), numbers(11, 6, seed=1), unset(6)
    with_blocks(weight_gradient, way)(x, gradient, out)
    np.testing.assert_allclose(out, (x * gradient).sum(0), 1e-5, 1e-6)


@ways
def test_packed_four_bit_weights_are_interleaved_by_stack_and_reshape(way):
    @tl.kernel
    def int4_matmul(a: given("m k"), packed: given("half n", "int8"), out: result("m n")):
        assert a.size(1) == 2 * packed.size(0)
        block = tl.register_block_size(packed.size(0))
        for rows, columns in tl.tile(out.shape):
            acc = tl.zeros([rows, columns])
            for depth in tl.tile(packed.size(0), block_size=block):
                pairs = packed[depth, columns]
                both = tl.stack([(pairs << 4) >> 4, pairs >> 4], dim=1)
                weights = both.reshape([depth.block_size * 2, columns.block_size]).to(tl.float32)
                begin = depth.begin * 2
                acc = acc + a[rows, begin : begin + depth.block_size * 2] @ weights
            out[rows, columns] = acc

    weights = np.random.default_rng(0).integers(-8, 8, (14, 5))
    a, out = numbers(6, 14), unset(6, 5)
    with_blocks(int4_matmul, way)(a, (weights[::2] & 15 | weights[1::2] << 4).astype(np.int8), out)
    np.testing.assert_allclose(out, a @ weights, 1e-5, 1e-5)


@ways
def test_an_epilogue_that_is_a_closure(way):
    def matmul_with(epilogue):
        @tl.kernel
        def matmul(x: given("m k"), y: given("k n"), bias: given("n"), out: result("m n")):
            for rows, columns in tl.tile(out.size(), block_size=[4, 8]):
                acc = tl.zeros([rows, columns], dtype=tl.float32)
                for depth in range(0, x.size(1), 4):
                    acc = tl.addmm(acc, x[rows, depth : depth + 4], y[depth : depth + 4, columns])
                out[rows, columns] = epilogue(acc, lambda tile: bias[tile[1]], (rows, columns))

        return matmul

    x, y, bias, out = numbers(5, 10), numbers(10, 9), numbers(9), unset(5, 9)
    runner(matmul_with(lambda acc, bias, tile: tl.relu(acc + bias(tile))), way)(x, y, bias, out)
    np.testing.assert_allclose(out, (x @ y + bias).clip(0), 1e-5, 1e-5)


@ways
def test_flat_indices_a_running_argmax_and_a_running_sum(way):
    @tl.kernel
    def rows_of(
        x: given("m n"),
        labels: given("m", "int64"),
        picked: result("m"),
        best: result("m", "int64"),
        sums: result("m n"),
    ):
        m, n = x.shape
        flat = x.view(-1)
        for rows in tl.tile(m):
            picked[rows] = tl.load(flat, [rows.index * n + labels[rows]])
            peak, place, carry = tl.full([rows], -math.inf), tl.zeros([rows], tl.int64), tl.zeros([rows, 1])
            for columns in tl.tile(n):
                values = x[rows, columns]
                high, at = tl.max(values, dim=1)
                peak, place = tl.maximum(peak, high), tl.where(high > peak, at + columns.begin, place)
                sums[rows, columns] = carry + tl.cumsum(values, dim=1)
                carry = carry + values.sum(1, keepdims=True)
            best[rows] = place

    x, labels = numbers(6, 11), np.arange(6) * 2
    picked, best, sums = unset(6), unset(6, dtype=np.int64), unset(6, 11)
    with_blocks(rows_of, way)(x, labels, picked, best, sums)
    np.testing.assert_array_equal([picked, best], [x[np.arange(6), labels], x.argmax(1)])
    np.testing.assert_allclose(sums, x.cumsum(1), 1e-5, 1e-5)


def test_ref_values_can_be_kept_and_looked_at_as_arrays():
    seen = []

    @tl.kernel
    def kernel(x: given("n")):
        for t in tl.tile(x.size(0)):
            seen.append(x[t] * 2)
            np.testing.assert_allclose(seen[-1], np.array(x[t]) * 2)
            assert np.median(x[t]) == x[t].mean().item() and np.sum(x[t]) == 3

    kernel.ref(np.arange(3, dtype=np.float32))
    assert (seen[0].tolist(), seen[0].shape, np.max(seen[0]), str(seen[0])) == ([0, 2, 4], (3,), 4, "[0. 2. 4.]")


@ways
def test_a_slice_of_one_block_is_the_tile_and_a_range_can_be_reversed(way):
    @tl.kernel
    def kernel(x: given("n"), out: result("2")):
        n = x.shape[0]
        block = tl.register_block_size(n)
        for _ in tl.grid(1):
            lanes, horner = tl.zeros([block]), 0.0
            for t in tl.tile(n, block_size=block):
                lanes += x[t.begin : t.begin + block]
            for i in reversed(range(1, n, 2)):
                horner = horner * 2 + x[i]
            for i in reversed(range(2, n)):
                horner = horner * 2 + x[i]
            out[0], out[1] = lanes.sum(), horner

    function = with_blocks(kernel, way)
    for n in (0, 5, 10):
        x, out = numbers(n), unset(2)
        function(x, out)
        np.testing.assert_allclose(out, [x.sum(), np.polyval([*x[1::2][::-1], *x[2:][::-1]], 2)], rtol=1e-4)


def test_ref_splits_a_partial_tile_that_is_as_long_as_a_pair():
    @tl.kernel
    def kernel(x: given("n"), out: result("half")):
        for t in tl.tile(len(x), block_size=8):
            even, odd = tl.split(x[t].reshape(4, 2))
            out[t.begin // 2 : t.end // 2] = even * odd

    x, out = numbers(10), unset(5)
    kernel.ref(x, out, config=tl.Config(block_sizes=[]))
    np.testing.assert_allclose(out, x[::2] * x[1::2])


@ways
def test_axes_of_an_empty_tensor_can_be_merged(way):
    @tl.kernel
    def kernel(x: given("b m n"), out: result("rows n")):
        b, m, n = x.shape
        merged = x.view(b * m, n)
        for rows in tl.tile(b * m):
            out[rows, :] = merged[rows, :]

    function = runner(kernel, way)
    for m in (0, 3):
        x, out = numbers(2, m, 5), unset(2 * m, 5)
        function(x, out)
        np.testing.assert_array_equal(out, x.reshape(2 * m, 5))
