"""Each operation of the language against NumPy. Many share one kernel, so that there are few to compile."""

import math
import re

import numpy as np
import pytest

from forgeline.codegen.artifacts import Artifacts
from forgeline.lang import tile as tl
from forgeline.lower.passes import run_passes
from tests.support.tiles import WAYS, define, given, numbers, result, unset, with_blocks

erf = np.vectorize(math.erf)

# Of two floats, `a` of either sign and `b` positive.
ON_FLOATS = [
    (lambda a, b: a + b * 2 - 1 / b, None),
    (lambda a, b: (-a) ** 3 + b**-2 + b**0.5 + b**a + 2**a + a**0, None),
    (lambda a, b: a // b + abs(a) % b + (-a) % 0.75, None),
    (lambda a, b: (a < b) * 1 + (a >= 0) * 2 + (a != b) * 4 + ((a == a) & ~(a > 1) | (b <= 0.5)) * 8, None),
    (lambda a, b: np.exp(a) + np.maximum(a, b) + np.float32(2) * a, None),
    (lambda a, b: tl.where(a > 0, a, 7) + (a > 0).where(b > 1, False), lambda a, b: np.where(a > 0, a + (b > 1), 7)),
    (
        lambda a, b: a.clamp(-1, b) + tl.clamp(a, min=0) + a.minimum(b),
        lambda a, b: np.clip(a, -1, b) + a.clip(0) + np.minimum(a, b),
    ),
    (
        lambda a, b: a.exp2() + b.log() + b.log2() * 3 + b.log10(),
        lambda a, b: 2**a + np.log(b) + np.log2(b) * 3 + np.log10(b),
    ),
    (
        lambda a, b: b.sqrt() + tl.rsqrt(b) * 2 + a.tanh() + a.erf(),
        lambda a, b: b**0.5 + 2 / b**0.5 + np.tanh(a) + erf(a),
    ),
    (lambda a, b: a.sigmoid() + tl.silu(a) + tl.relu(a), lambda a, b: (1 + a) / (1 + np.exp(-a)) + a.clip(0)),
    (lambda a, b: tl.gelu(a) + tl.softplus(a), lambda a, b: a * (1 + erf(a / 2**0.5)) / 2 + np.logaddexp(a, 0)),
    (lambda a, b: (b * 1e-9).log1p() * 1e9 + (a * 1e-9).expm1() * 1e9 + b.log1p(), lambda a, b: a + b + np.log1p(b)),
    (
        lambda a, b: a.floor() + a.ceil() * 3 + a.round() * 9 + a.sign(),
        lambda a, b: np.floor(a) + np.ceil(a) * 3 + np.rint(a) * 9 + np.sign(a),
    ),
    (lambda a, b: (a * 9).to(tl.int8) + a.half().float(), lambda a, b: np.trunc(a * 9) + a.astype(np.float16)),
    (lambda a, b: a.sin() + tl.atan2(a, b) + a.fmod(b), lambda a, b: np.sin(a) + np.arctan2(a, b) + np.fmod(a, b)),
    (lambda a, b: tl.maximum(a / 0 * 0, b).isnan() * 1 + tl.minimum(b, a / 0 * 0).isnan(), lambda a, b: a * 0 + 2),
    (lambda a, b: tl.full_like(a, 3) + tl.zeros_like(b) + a.masked_fill(b > 1, 0), lambda a, b: 3 + a * (b <= 1)),
]

# Of two int32s, of which `b` is never 0.
ON_INTEGERS = [
    (lambda a, b: a // b * 1000 + a % b, None),
    (lambda a, b: (a & b) + (a | 5) * 3 + (a ^ b) * 7 + ~a + (a << 3) + (a >> (b & 3)), None),
    (lambda a, b: a**3 + b ** (a & 3) + abs(a) + (a / b * 0 + 1), None),
    (lambda a, b: a * 1103515245 + 12345, None),
    (
        lambda a, b: a.div(b, rounding_mode="trunc") * 100 + a.fmod(b),
        lambda a, b: np.trunc(a / b) * 100 + np.fmod(a, b),
    ),
    (lambda a, b: a.to(tl.uint8) + 200, lambda a, b: (a + 200) % 256),
    (lambda a, b: (a.to(tl.uint8) < 300) * 1 + (a.to(tl.int8) + a.to(tl.uint8)), lambda a, b: 1 + a + a % 256),
    (
        lambda a, b: tl.cdiv(a, abs(b)) + tl.next_power_of_2(a) * 100,
        lambda a, b: -(-a // abs(b)) + 2 ** np.ceil(np.log2(a.clip(1))) * 100,
    ),
    (lambda a, b: a.long() << 35, lambda a, b: a * 2.0**35),
]


@pytest.mark.parametrize("way", WAYS)
def test_element_wise_operations(way):
    @tl.kernel
    def kernel(x: given("2 n"), k: given("2 n", "int32"), out: result("cases n", "float64")):
        for t in tl.tile(x.shape[1]):
            for row, (operation, _) in enumerate(ON_FLOATS):
                out[row, t] = operation(x[0, t], x[1, t])
            for row, (operation, _) in enumerate(ON_INTEGERS, len(ON_FLOATS)):
                out[row, t] = operation(k[0, t], k[1, t])

    x = np.stack([numbers(37), abs(numbers(37, seed=1)) + 0.25])
    k = np.stack([np.arange(-18, 19) * 3, np.arange(37) % 7 * 2 - 7]).astype(np.int32)
    out = unset(len(ON_FLOATS) + len(ON_INTEGERS), 37, dtype=np.float64)
    with_blocks(kernel, way, 8)(x, k, out)
    for row, (operation, expected) in enumerate(ON_FLOATS + ON_INTEGERS):
        operands = x.astype(np.float64) if row < len(ON_FLOATS) else k
        np.testing.assert_allclose(out[row], (expected or operation)(*operands), 2e-5, 2e-5, err_msg=f"row {row}")


# Of a tile of [rows, 6]. Each gives that shape again, or one that broadcasts to it.
ON_TILES = [
    (lambda v: v.sum(-1, keepdim=True) + v.prod(1)[:, None], lambda v: (v.sum(1) + v.prod(1))[:, None]),
    (
        lambda v: v.var(1, keepdim=True) + tl.logsumexp(v, 1, True),
        lambda v: (v.var(1, ddof=1) + np.log(np.exp(v).sum(1)))[:, None],
    ),
    (
        lambda v: (v.argmax(1) * 10 + v.min(1).indices + v.max(1)[0])[:, None],
        lambda v: (v.argmax(1) * 10 + v.argmin(1) + v.max(1))[:, None],
    ),
    (
        lambda v: ((v > 1).any(1) * 1 + (v > -1).all(1) * 2 + (v > 0).sum(1) * 4).unsqueeze(1),
        lambda v: ((v > 1).any(1) + (v > -1).all(1) * 2 + (v > 0).sum(1) * 4)[:, None],
    ),
    (lambda v: v.cumsum(1) + tl.cumprod(v, -1, reverse=True), lambda v: v.cumsum(1) + v[:, ::-1].cumprod(1)[:, ::-1]),
    (lambda v: tl.softmax(v, -1).flip(1), lambda v: (np.exp(v) / np.exp(v).sum(1, keepdims=True))[:, ::-1]),
    (
        lambda v: v.T.transpose(0, 1) * tl.arange(6) + tl.arange(10, -2, -2),
        lambda v: v * np.arange(6) + np.arange(10, -2, -2),
    ),
    (
        lambda v: v.exp().reshape(-1, 2, 3).permute(0, 2, 1).reshape(v.shape),
        lambda v: np.exp(v).reshape(-1, 2, 3).transpose(0, 2, 1).reshape(-1, 6),
    ),
    (
        lambda v: v.flatten().cumsum(0).reshape(-1, 6).flatten().view(-1, 6)[:, 1:2] * 0 + v[:, -1, None],
        lambda v: v[:, -1:],
    ),
    (
        lambda v: tl.cat([-v[:, 4:], v.cumsum(1)[:, :4]], 1),
        lambda v: np.concatenate([-v[:, 4:], v.cumsum(1)[:, :4]], 1),
    ),
    (lambda v: tl.join(*tl.split(v.view(-1, 3, 2))[::-1]).flatten(1), lambda v: v[:, [1, 0, 3, 2, 5, 4]]),
    (
        lambda v: v.gather(1, v.argmin(1, keepdim=True)) + v[:, tl.arange(6) // 2],
        lambda v: v.min(1)[:, None] + v[:, [0, 0, 1, 1, 2, 2]],
    ),
    (lambda v: tl.tril(v[:, :, None] * v[:, None, :]).sum(2), lambda v: v * v.cumsum(1)),
    (
        lambda v: v @ tl.outer(tl.arange(6), tl.arange(6) + 1.0) + (v @ tl.ones([6]))[:, None],
        lambda v: v @ np.outer(range(6), range(1, 7)) + v.sum(1)[:, None],
    ),
    (lambda v: tl.addmm(v, v, tl.ones([6, 6]), beta=2, alpha=3), lambda v: 2 * v + 3 * v.sum(1)[:, None]),
]


@pytest.mark.parametrize("way", WAYS)
def test_reductions_and_rearrangements(way):
    @tl.kernel
    def kernel(x: given("m 6"), out: result("cases m 6")):
        for t in tl.tile(x.size(0)):
            for row, (operation, _) in enumerate(ON_TILES):
                out[row, t, :] = operation(x[t, :])

    x, out = numbers(7, 6), unset(len(ON_TILES), 7, 6)
    with_blocks(kernel, way)(x, out)
    for row, (_, expected) in enumerate(ON_TILES):
        np.testing.assert_allclose(out[row], np.broadcast_to(expected(x), (7, 6)), 2e-5, 2e-5, err_msg=f"row {row}")


@pytest.mark.parametrize("way", WAYS)
def test_ways_of_indexing(way):
    @tl.kernel
    def kernel(x: given("m n"), ids: given("m", "int32"), square: given("n n"), out: result("9 m n", zero=True)):
        m, n = x.shape
        flat, half = x.view(-1), n // 2
        for t in tl.tile(m):
            columns = tl.arange(n)
            out[0, t] = x[t, ids[t]][:, None]
            out[1, t.begin : t.end, ...] = square[ids[t]]
            out[2, t, :] = flat[t.index[:, None] * n + columns[None, :]]
            out[3, t, :] = tl.load(x, [t.index + 1, slice(None)], extra_mask=(t.index + 1 < m)[:, None])
            out[4, t, :half] = x[t, n - half :] - x[t, 1::2]
            tl.store(out, [5, t, columns], x.T[:, t].T + x[-1, None, :], extra_mask=columns % 2 == 0)
            out[6, t, :] = x[t, :] @ (square[:, :] + square[:, :].T) + square[columns, -1]
            tl.atomic_add(out, [7, t.index % 2, ids[t] * 0], 1.0)
            out[8, t, :] = x[t, :]
            out[8, t, :] += out[8, t, :].flip(1)

    function = with_blocks(kernel, way)
    for m, n in [(7, 5), (2, 1), (9, 12)]:
        x, ids, square, out = numbers(m, n), np.arange(m, dtype=np.int32) * 3 % n, numbers(n, n), unset(9, m, n)
        function(x, ids, square, out)
        expected = np.zeros_like(out)
        expected[0], expected[1], expected[2] = x[np.arange(m), ids, None], square[ids], x
        expected[3, :-1], expected[4, :, : n // 2] = x[1:], x[:, n - n // 2 :] - x[:, 1::2]
        expected[5, :, ::2], expected[6] = (x + x[-1])[:, ::2], x @ (square + square.T) + square[:, -1]
        expected[7, :2, 0], expected[8] = [(m + 1) // 2, m // 2], x + x[:, ::-1]
        np.testing.assert_allclose(out, expected, 2e-5, 2e-5)


@pytest.mark.parametrize("way", WAYS)
def test_random_numbers_depend_only_on_the_seed_and_the_place(way):
    @tl.kernel
    def kernel(out: result("m n"), dice: result("m n", "int32"), seed: int):
        for tile in tl.tile(out.shape):
            out[tile] = tl.rand(tile, seed)
            dice[tile] = tl.randint(tile, 1, 7, seed)

    function, runs = with_blocks(kernel, way, 8), [(unset(61, 67), unset(61, 67, dtype=np.int32)) for _ in range(3)]
    function(*runs[0], 1)
    function(*runs[1], 2)
    kernel.ref(*runs[2], 1)
    (first, dice), (second, _), (whole, _) = runs
    np.testing.assert_array_equal(first, whole)
    assert (first.min() >= 0, first.max() < 1, set(dice.flat)) == (True, True, {1, 2, 3, 4, 5, 6})
    assert np.histogram(first, 8, (0, 1))[0].std() < 45
    for a, b in [(first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])]:
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.06


@pytest.mark.parametrize("way", ["ref", "host"])
def test_whole_blocks_stand_for_partial_tiles_in_sizes(way):
    @tl.kernel
    def kernel(x: given("m n"), bias: given("n"), out: result("m n")):
        wide = bias.expand(x.shape)
        for m, n in tl.tile(out.shape):
            flat = (x[m, n] + wide[m, n]).reshape(-1, m.block_size * n.block_size).cumsum(0)
            twice = tl.arange(n.begin * 2, n.begin * 2 + n.block_size * 2, step=2)
            out[m, n] = flat.reshape(m, n) + twice - tl.arange(n.begin, n.end) - x[m, :1]

    x, bias, out = numbers(7, 9), numbers(9), unset(7, 9)
    with_blocks(kernel, way)(x, bias, out)
    np.testing.assert_allclose(out, x + bias + np.arange(9) - x[:, :1], 1e-5, 1e-5)


def test_types_are_promoted_as_in_pytorch():
    seen = []

    @tl.kernel
    def kernel(h: given("n", "float16"), b: given("n", "uint8"), i: given("n", "int32"), scale: float):
        for t in tl.tile(h.shape[0]):
            values = [h[t] * scale, h[t] + i[t], h[t] + h[t].bfloat16(), h[t] @ h[t], b[t] + 1, b[t] * 0.5, b[t] / 2]
            values += [b[t].sum(), b[t] @ b[t], b[t] + i[t], b[t] + i[t].sum(), h[t].mean(), i[t].argmax(), t.index > 0]
            seen.append([str(tl.dtype(value)) for value in values])

    kernel.ref(np.ones(3, np.float16), np.ones(3, np.uint8), np.ones(3, np.int32), 1.0)
    kernel.compile_to_callable()
    expected = "float16 float16 float32 float32 uint8 float32 float32 int64 int32 int32 uint8 float16 int64 bool"
    assert all(types == expected.split() for types in seen) and len(seen) > 1


@pytest.mark.parametrize("target", ["arm-64-linux", "x86-64-linux-cuda-cuda_capability_90"])
def test_maximum_avoids_the_instructions_that_drop_a_nan(target):
    @tl.kernel
    def kernel(x: given("2 n"), out: result("n")):
        for t in tl.tile(x.shape[1]):
            out[t] = tl.maximum(x[0, t], x[1, t]).relu().clamp(max=6)

    code = Artifacts(run_passes(define(kernel, target).lower("kernel")))
    text = code.ptx if "cuda" in target else code.host.assembly()
    assert not re.search(r"\bf(max|min)nm\s+v|\b(max|min)(\.ftz)?\.f32", text)
