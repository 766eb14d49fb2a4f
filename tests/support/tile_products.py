"""Kernels with products in many positions, each with NumPy's answer, for the tests of tensor cores."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np

import forgeline as fl
from forgeline import In, Out, Tensor
from forgeline.lang import tile as tl

HALF, SINGLE = fl.Float(16), fl.Float(32)


@tl.kernel
def biased(
    a: Annotated[Tensor, In(HALF, "m k")],
    b: Annotated[Tensor, In(HALF, "k n")],
    bias: Annotated[Tensor, In(HALF, "n")],
    out: Annotated[Tensor, Out(HALF, "m n")],
):
    for rows, cols in tl.tile(out.shape):
        acc = tl.zeros([rows, cols], dtype=SINGLE)
        for depth in tl.tile(a.shape[1]):
            acc = acc + a[rows, depth] @ b[depth, cols]
        out[rows, cols] = tl.maximum(acc + bias[cols][None, :], 0.0)


@tl.kernel
def both_turned(
    a: Annotated[Tensor, In(HALF, "k m")],
    b: Annotated[Tensor, In(HALF, "n k")],
    out: Annotated[Tensor, Out(SINGLE, "m n")],
):
    for rows, cols in tl.tile(out.shape):
        acc = tl.zeros([rows, cols], dtype=SINGLE)
        for depth in tl.tile(a.shape[0]):
            acc = tl.addmm(acc, a[depth, rows].T, b[cols, depth].T)
        out[rows, cols] = acc


@tl.kernel
def batched(
    a: Annotated[Tensor, In(HALF, "p m k")],
    b: Annotated[Tensor, In(HALF, "p k n")],
    out: Annotated[Tensor, Out(HALF, "p m n")],
):
    for each, rows, cols in tl.tile(out.shape):
        acc = tl.zeros([each, rows, cols], dtype=SINGLE)
        for depth in tl.tile(a.shape[2]):
            acc = tl.baddbmm(acc, a[each, rows, depth], b[each, depth, cols])
        out[each, rows, cols] = acc


@tl.kernel
def split(
    a: Annotated[Tensor, In(HALF, "m k")],
    b: Annotated[Tensor, In(HALF, "k n")],
    out: Annotated[Tensor, Out(SINGLE, "m n", zero=True)],
    span: int,
):
    for rows, cols, part in tl.tile([*out.shape, a.shape[1]], block_size=[None, None, span]):
        acc = tl.zeros([rows, cols], dtype=SINGLE)
        for depth in tl.tile(part.begin, part.end):
            acc = acc + a[rows, depth] @ b[depth, cols]
        tl.atomic_add(out, [rows, cols], acc)


@tl.kernel
def gated(
    a: Annotated[Tensor, In(HALF, "m k")],
    b: Annotated[Tensor, In(HALF, "k n")],
    c: Annotated[Tensor, In(HALF, "k n")],
    out: Annotated[Tensor, Out(HALF, "m n")],
):
    for rows, cols in tl.tile(out.shape):
        gate = tl.zeros([rows, cols], dtype=SINGLE)
        up = tl.zeros([rows, cols], dtype=SINGLE)
        for depth in tl.tile(a.shape[1]):
            left = a[rows, depth]
            gate = gate + left @ b[depth, cols]
            up = up + left @ c[depth, cols]
        out[rows, cols] = tl.sigmoid(gate) * up


@tl.kernel
def computed(
    a: Annotated[Tensor, In(HALF, "m k")],
    b: Annotated[Tensor, In(fl.Int(8), "k n")],
    out: Annotated[Tensor, Out(HALF, "m n")],
):
    for rows, cols in tl.tile(out.shape):
        acc = tl.zeros([rows, cols], dtype=SINGLE)
        for depth in tl.tile(a.shape[1]):
            acc = acc + tl.exp(a[rows, depth]) @ (b[depth, cols] + 1).to(HALF)
        out[rows, cols] = acc


@tl.kernel
def grouped(
    a: Annotated[Tensor, In(HALF, "m k")],
    b: Annotated[Tensor, In(HALF, "g k n")],
    starts: Annotated[Tensor, In(fl.Int(32), "e")],
    out: Annotated[Tensor, Out(HALF, "m n")],
):
    for group in tl.grid(b.shape[0]):
        for rows, cols in tl.tile([starts[group], 0], [starts[group + 1], b.shape[2]]):
            out[rows, cols] = a[rows, :] @ b[group, :, cols]


@tl.kernel
def attention(
    q: Annotated[Tensor, In(HALF, "h m d")],
    k: Annotated[Tensor, In(HALF, "h n d")],
    v: Annotated[Tensor, In(HALF, "h n d")],
    out: Annotated[Tensor, Out(HALF, "h m d")],
    *,
    d: int = 64,
    causal: bool = False,
):
    for head, rows in tl.tile(q.shape[:2], block_size=[1, None]):
        query = q[head, rows, :]
        peak = tl.full([head, rows], -float("inf"), dtype=SINGLE)
        total = tl.zeros([head, rows], dtype=SINGLE)
        acc = tl.zeros([head, rows, d], dtype=SINGLE)
        for keys in tl.tile(min(rows.end, k.shape[1]) if causal else k.shape[1]):
            scores = query @ k[head, keys, :].transpose(1, 2) * d**-0.5
            if causal:
                scores = tl.where(rows.index[None, :, None] >= keys.index[None, None, :], scores, -float("inf"))
            higher = tl.maximum(peak, scores.amax(-1))
            weights, fade = tl.exp(scores - higher[:, :, None]), tl.exp(peak - higher)
            total = total * fade + weights.sum(-1)
            acc = acc * fade[:, :, None] + weights.to(HALF) @ v[head, keys, :]
            peak = higher
        out[head, rows, :] = acc / total[:, :, None]


@tl.kernel
def taps(
    x: Annotated[Tensor, In(HALF, "p k")],
    w: Annotated[Tensor, In(HALF, "3 k n")],
    out: Annotated[Tensor, Out(HALF, "m n")],
):
    assert x.shape[0] == out.shape[0] + 2
    for rows, cols in tl.tile(out.shape):
        acc = tl.zeros([rows, cols])
        for tap in range(3):
            for depth in tl.tile(x.shape[1], block_size=32):
                acc = acc + x[rows.index + tap, depth] @ w[tap, depth, cols]
        out[rows, cols] = acc


@tl.kernel
def gradient(
    q: Annotated[Tensor, In(HALF, "m 32")],
    k: Annotated[Tensor, In(HALF, "n 32")],
    keep: Annotated[Tensor, In(fl.Int(32), "m")],
    out: Annotated[Tensor, Out(HALF, "n 32")],
):
    for keys in tl.tile(k.shape[0]):
        own, acc = k[keys, :], tl.zeros([keys, 32])
        for rows in tl.tile(q.shape[0], block_size=32):
            if keep[rows.id] > 0:
                queries = q[rows, :]
                acc = acc + tl.sigmoid(queries @ own.T).to(HALF).T @ queries
        out[keys, :] = acc


def _gradient(q, k, keep):
    return (1 / (1 + np.exp(-k @ q.T)) * (keep[np.arange(len(q)) // 32] > 0)) @ q


def _attend(q, k, v, *, causal=False):
    scores = q @ k.swapaxes(1, 2) * q.shape[2] ** -0.5
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights = np.tril(weights) if causal else weights
    return weights @ v / weights.sum(-1, keepdims=True)


def _by_groups(a, b, starts):
    return np.concatenate(
        [a[int(low) : int(high)] @ each for low, high, each in zip(starts, starts[1:], b, strict=False)]
    )


class Problem(NamedTuple):
    kernel: tl.Kernel
    inputs: Callable  # From a maker of random arrays, and m, n and k.
    answer: Callable
    params: dict = {}
    scalars: tuple = ()
    output_type: type = np.float16


def _heads(d):
    return lambda new, m, n, _: (new(2, m, d), new(2, n, d), new(2, n, d))


def _pair(new, m, n, k):
    return new(m, k), new(k, n)


PROBLEMS = {
    "biased": Problem(biased, lambda new, m, n, k: (*_pair(new, m, n, k), new(n)), lambda a, b, c: (a @ b + c).clip(0)),
    "column-major": Problem(
        biased, lambda new, m, n, k: (new(m, k), new(n, k).T, new(n)), lambda a, b, c: (a @ b + c).clip(0)
    ),
    "both turned": Problem(
        both_turned, lambda new, m, n, k: (new(k, m), new(n, k)), lambda a, b: a.T @ b.T, output_type=np.float32
    ),
    "batched": Problem(batched, lambda new, m, n, k: (new(3, m, k), new(3, k, n)), np.matmul),
    "split": Problem(split, _pair, np.matmul, scalars=(72,), output_type=np.float32),
    "gated": Problem(
        gated, lambda new, m, n, k: (*_pair(new, m, n, k), new(k, n)), lambda a, b, c: a @ c / (1 + np.exp(-a @ b))
    ),
    "computed": Problem(
        computed, lambda new, m, n, k: (new(m, k), (new(k, n) * 4).astype(np.int8)), lambda a, b: np.exp(a) @ (b + 1)
    ),
    "grouped": Problem(
        grouped, lambda new, m, n, k: (new(m, k), new(3, k, n), np.int32([0, m // 3, m // 3, m])), _by_groups
    ),
    "taps": Problem(
        taps,
        lambda new, m, n, k: (new(m + 2, k), new(3, k, n)),
        lambda x, w: sum(x[tap : tap + len(x) - 2] @ w[tap] for tap in range(3)),
    ),
    "gradient": Problem(
        gradient, lambda new, m, n, _: (new(m, 32), new(n, 32), np.int32(np.arange(1, m + 1) % 3)), _gradient
    ),
    "attention": Problem(attention, _heads(64), _attend),
    "wide attention": Problem(attention, _heads(128), _attend, {"d": 128}),
    "causal attention": Problem(
        attention, _heads(80), lambda *qkv: _attend(*qkv, causal=True), {"d": 80, "causal": True}
    ),
}


def _with_answer(problem, sizes, seed):
    random = np.random.default_rng(seed)
    inputs = problem.inputs(lambda *shape: (random.standard_normal(shape) / 2).astype(np.float16), *sizes)
    expected = problem.answer(*(each.astype(np.float64) for each in inputs))
    return [*inputs, np.full(expected.shape, np.nan, problem.output_type), *problem.scalars], expected


def arguments_of(problem, sizes):
    return _with_answer(problem, sizes, 0)[0]


def error_of(call, problem, sizes, seed=0):
    """The largest error, beside the largest element."""
    arguments, expected = _with_answer(problem, sizes, seed)
    call(*arguments)
    out = arguments[-1 - len(problem.scalars)]
    return float(np.abs(out - expected).max(initial=0) / np.abs(expected).max(initial=1e-3))
