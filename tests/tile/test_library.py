"""The kernels in generators/tiles, against NumPy in float64, whatever the sizes, the strides and the config."""

from typing import Any, NamedTuple

import numpy as np
import pytest

import forgeline as fl
from generators.tiles import attention, pointwise, products, rows, sums
from tests.support.tiles import TARGETS, define, numbers, random_config, runner, stored, strided, unset, values_of

SIZES = [(0, 5, 3), (5, 0, 3), (3, 5, 0), (1, 1, 1), (7, 13, 5), (15, 17, 16), (33, 31, 37), (2, 257, 65)]
TOLERANCES = {"float32": 2e-5, "float16": 3e-3, "bfloat16": 2e-2}


class Case(NamedTuple):
    kernel: Any
    inputs: Any  # From three sizes.
    expected: Any
    params: dict = {}


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return weights / weights.sum(-1, keepdims=True)


def mean(x):
    return x.sum(-1, keepdims=True) / max(x.shape[-1], 1)


def layer_norm(x, weight, bias):
    return (x - mean(x)) / np.sqrt(mean((x - mean(x)) ** 2) + 1e-5) * weight + bias


def cross_entropy(logits, labels):
    return -np.log(softmax(logits)[np.arange(len(labels)), labels])


def jagged_mean(values, offsets):
    parts = [values[a:b].sum(0) / max(b - a, 1) for a, b in zip(offsets, offsets[1:], strict=False)]  # noqa: RUF007
    return np.array(parts).reshape(len(offsets) - 1, values.shape[1])


def attend(q, k, v, causal=False):
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    return softmax(np.where(np.tri(*scores.shape[-2:], dtype=bool) | (not causal), scores, -np.inf)) @ v


def indices(count, below):
    return np.random.default_rng(count).integers(below, size=count)


def pair(m, n, _):
    return numbers(m, n), numbers(m, n, seed=1)


def factors(m, n, k):
    return numbers(m, k), numbers(k, n, seed=1) / 4


def heads(m, n, k):
    return [numbers(min(k, 2), 2, length, 16, seed=seed) for seed, length in enumerate((m, n % 100, n % 100))]


CASES = {
    "add": Case(pointwise.add, pair, np.add),
    "swiglu": Case(pointwise.swiglu, pair, lambda gate, up: gate / (1 + np.exp(-gate)) * up),
    "embedding": Case(pointwise.embedding, lambda m, n, k: (indices(m, k + 1), numbers(k + 1, n)), lambda i, t: t[i]),
    "softmax": Case(rows.softmax, lambda m, n, _: [numbers(m, n) - 200], softmax),
    "softmax_two_pass": Case(rows.softmax_two_pass, lambda m, n, _: [numbers(m, n) - 200], softmax),
    "layer_norm": Case(
        rows.layer_norm, lambda m, n, _: (numbers(m, n) + 3, numbers(n), numbers(n, seed=1)), layer_norm
    ),
    "rms_norm": Case(
        rows.rms_norm, lambda m, n, _: (numbers(m, n), numbers(n)), lambda x, w: x / np.sqrt(mean(x * x) + 1e-5) * w
    ),
    "cross_entropy": Case(rows.cross_entropy, lambda m, n, _: (numbers(m, n + 1), indices(m, n + 1)), cross_entropy),
    "long_sum": Case(sums.long_sum, lambda m, n, _: [numbers(m % 8, n * 9) / 8], lambda x: x.sum(-1)),
    "jagged_mean": Case(sums.jagged_mean, lambda m, n, k: (numbers(n, k), np.sort(indices(m + 1, n + 1))), jagged_mean),
    "matmul": Case(products.matmul, factors, lambda a, b: np.maximum(a @ b, 0), {"relu": True}),
    "matmul_split_k": Case(products.matmul_split_k, lambda m, n, k: factors(m, k, n), np.matmul),
    "bmm": Case(products.bmm, lambda m, n, k: (numbers(k % 4, m, k), numbers(k % 4, k, n) / 4), np.matmul),
    "attention": Case(attention.attention, heads, attend, {"head_dim": 16}),
    "causal_attention": Case(attention.attention, heads, lambda *x: attend(*x, True), {"head_dim": 16, "causal": True}),
}


def typed(case, type_):
    return dict.fromkeys(case.kernel._fl_entry.missing_params, type_) | case.params


def assert_computes(case, function, type_, sizes, layout=lambda array: array):
    inputs = [layout(stored(each, type_) if each.dtype.kind == "f" else each) for each in case.inputs(*sizes)]
    expected = case.expected(
        *(each if getattr(each, "dtype", None) == np.int64 else values_of(each) for each in inputs)
    )
    output = next(each for each in case.kernel._fl_entry.arguments if each.role == "output")
    out = layout(stored(unset(*expected.shape), (*output.types, type_)[0]))
    function(*inputs, out)
    tolerance = TOLERANCES[type_]
    np.testing.assert_allclose(values_of(out), expected, tolerance, tolerance, equal_nan=False, err_msg=str(sizes))


@pytest.mark.parametrize("name", CASES)
def test_ref_agrees_with_numpy_as_one_tile_and_as_many(name):
    case = CASES[name]
    count = len(define(case.kernel, **typed(case, "float32")).params["block_sizes"])
    for config in ({}, {"block_sizes": [8] * count}):
        for sizes in SIZES[:6]:
            assert_computes(case, runner(case.kernel, "ref", **typed(case, "float32"), **config), "float32", sizes)
    assert_computes(case, runner(case.kernel, "ref", **case.params), "bfloat16", SIZES[4])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_a_random_config_suits_any_sizes_and_strides(name, target):
    case, params = CASES[name], typed(CASES[name], "float32")
    function = runner(case.kernel, target, **params, **random_config(case.kernel, target, name, **params))
    for sizes in SIZES:
        assert_computes(case, function, "float32", sizes)
    assert_computes(case, function, "float32", SIZES[5], strided)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_the_default_config_in_a_16_bit_type(name, target):
    case = CASES[name]
    type_ = ["float16", "bfloat16"][(list(CASES).index(name) + (target == "host")) % 2]
    function = runner(case.kernel, target, **typed(case, type_))
    for sizes in SIZES[3:]:
        assert_computes(case, function, type_, sizes)


@pytest.mark.parametrize("way", ["ref", *TARGETS])
def test_an_id_out_of_range_is_an_error(way):
    function = runner(pointwise.embedding, way, **typed(CASES["embedding"], "float32"))
    for bad in (4, -1, 2**32 + 1, -(2**63)):
        with pytest.raises(fl.HalideError, match=r"out of range for axis 0 of table|found a fault"):
            function(np.array([0, bad, 1]), numbers(4, 9), unset(3, 9))
    with pytest.raises(fl.HalideError, match="axis 1 of out has size 8, but must have size 9, which is width in table"):
        function(np.array([0]), numbers(4, 9), unset(1, 8))
