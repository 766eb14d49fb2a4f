"""What is particular to GPUs: which kernel a call gets, how tiles move between threads, and what does not fit."""

import re

import numpy as np
import pytest

import forgeline as fl
from forgeline.driver.compile import compile_definition
from forgeline.ir.stmt import Barrier
from forgeline.ir.verifier import verify
from forgeline.lang import tile as tl
from generators.tiles import pointwise, products, rows
from tests.support.lowering import statements
from tests.support.tiles import define, given, numbers, result, strided, unset, updated

DEVICES = pytest.mark.parametrize("target", ["host-cuda_emulated", pytest.param("host-cuda", marks=pytest.mark.gpu)])
H100 = "x86-64-linux-cuda-cuda_capability_90"
BFLOATS = {"x.type": "bfloat16", "out.type": "bfloat16"}
# Either side of where a row outgrows a warp, its first share of warps, and the registers of a block of two warps.
WIDTHS = (1, 8, 255, 256, 264, 513, 1024, 1032, 1025, 2048, 2056, 4099)


def close(found, expected, tolerance=2e-5):
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def entries(kernel, **params):
    """The PTX of each GPU kernel, by the end of its name."""
    ptx = compile_definition(define(kernel, H100, **params), "f", emit=["device_code"])["device_code"].decode()
    return {re.search(r"loop0(\w*?)B\d", part)[1]: part for part in ptx.split(".entry")[1:]}


@DEVICES
@pytest.mark.parametrize("config", [{"num_warps": 2}, {"num_warps": 8, "block_sizes": [2], "num_stages": 1}])
def test_rows_of_any_length_alignment_and_stride(target, config):
    run = rows.softmax.compile_to_callable(target, config | {"x.type": "float16", "out.type": "float32"})
    for width in WIDTHS:
        x = (3 * numbers(3, width)).astype(np.float16)
        for laid_out in (x, strided(x), np.pad(x, ((0, 0), (1, 7)))[:, 1:-7]):
            run(laid_out, out := unset(3, width))
            close(out, softmax(x.astype(float)))


@DEVICES
def test_the_longest_row_in_registers_and_the_shortest_beyond(target):
    run = rows.rms_norm.compile_to_callable(target, dict.fromkeys(("x.type", "weight.type", "out.type"), "float32"))
    for width in (3000, 16383, 16385, 32768, 32772):
        x, weight = numbers(2, width), numbers(width)
        run(x, weight, out := unset(2, width), 0.0)
        close(out, x / np.sqrt((x.astype(float) ** 2).mean(-1, keepdims=True)) * weight)


@tl.kernel
def log_sum_exp(x: given("m n"), out: result("m")):
    for row in tl.tile(x.shape[0]):
        out[row] = tl.logsumexp(x[row, :], -1)


@DEVICES
def test_one_walk_finds_the_peak_and_the_sum_even_among_infinities(target):
    config = {"num_warps": 1, "reduction_loops": [64]}
    assert entries(log_sum_exp, **config)["_wide_long"].count("ld.global") == 2  # One ahead of the loop, one in it.
    x = numbers(5, 300) + np.linspace(-200, 200, 300, dtype=np.float32)
    x[1, :200], x[2], x[3, 70], x[4, 100:] = -np.inf, -np.inf, np.inf, -np.inf
    log_sum_exp.compile_to_callable(target, config)(x, out := unset(5))
    close(out, np.logaddexp.reduce(x.astype(float), -1))


@tl.kernel
def crosswise(x: given("m n"), turned: result("n m"), down: result("m n"), peaks: result("n", zero=True)):
    for a, b in tl.tile(x.shape):
        values = x[a, b]
        turned[b, a] = (values.cumsum(1) - values.amin(1, keepdim=True)).T
        down[a, b] = values.cumsum(0)
        tl.atomic_add(peaks, [b], values.amax(0))


@DEVICES
@pytest.mark.parametrize(
    ("sizes", "warps"), [([32, 64], 4), ([128, 2], 2), ([2, 1024], 8), ([16, 16], 1), ([128, 128], 16)]
)
def test_scans_reductions_and_transposes_across_lanes_and_warps(target, sizes, warps):
    config = {"block_sizes": sizes, "num_warps": warps}
    run = crosswise.compile_to_callable(target, config)
    for m, n in ((sizes[0] + 4, sizes[1] + 4), (sizes[0] - 1, sizes[1] - 1)):
        found, expected = ([numbers(m, n), unset(n, m), unset(m, n), unset(n)] for _ in range(2))
        run(*found)
        crosswise.ref(*expected, config=config)
        for ours, theirs in zip(found, expected, strict=True):
            close(ours, theirs, 1e-4)


@tl.kernel
def mirror(x: given("m n", None), out: result("n m", None), odd: result("m n", "bool")):
    for a, b in tl.tile(x.shape):
        out[b, a] = x[a, b].T
        odd[a, b] = x[a, b] % 2 == 1


@DEVICES
@pytest.mark.parametrize("type_", ["uint8", "int16", "int64", "float64"])
def test_elements_of_every_size_move_whole(target, type_):
    run = mirror.compile_to_callable(target, {"x.type": type_, "out.type": type_})
    for m, n in ((48, 80), (5, 67)):
        x = np.random.default_rng(m).integers(0, 250, (m, n)).astype(type_)
        run(x, out := unset(n, m, dtype=type_), odd := np.zeros((m, n), bool))
        np.testing.assert_array_equal(out, x.T)
        np.testing.assert_array_equal(odd, x % 2 == 1)


@tl.kernel
def rotate_halves(x: updated("m n"), norms: result("m")):
    half = x.shape[1] // 2
    for row in tl.tile(x.shape[0]):
        first, second = x[row, :half], x[row, half : 2 * half]
        x[row, :half] = -second
        x[row, half : 2 * half] = first
        norms[row] = (x[row, :] * tl.arange(x.shape[1])).sum(-1)


@DEVICES
def test_a_load_sees_what_other_threads_have_stored(target):
    run = rotate_halves.compile_to_callable(target, {"num_warps": 4})
    for half in (3, 64, 1028, 2500):
        x = numbers(3, 2 * half)
        expected = np.concatenate([-x[:, half:], x[:, :half]], 1)
        run(x, norms := unset(3))
        np.testing.assert_array_equal(x, expected)
        close(norms / half**1.5, expected.astype(float) @ np.arange(2 * half) / half**1.5)


@tl.kernel
def quotients(a: given("n"), b: given("n"), out: result("n")):
    for at in tl.tile(out.shape[0]):
        out[at] = a[at] / b[at]


@DEVICES
def test_division_is_exact_where_the_quotient_is(target):
    whole = np.arange(1, 200, dtype=np.float32)
    special = np.array([0, -0.0, 1, -3, np.inf, -np.inf, np.nan], np.float32)
    a = np.concatenate([np.outer(whole, whole).ravel(), np.repeat(special, len(special))])
    b = np.concatenate([np.tile(whole, len(whole)), np.tile(special, len(special))])
    quotients.compile_to_callable(target)(a, b, out := unset(len(a)))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(out, a / b)


@tl.kernel
def curves(x: given("n"), out: result("5 n")):
    for at in tl.tile(x.shape[0]):
        for row, function in enumerate((tl.exp, tl.sqrt, tl.rsqrt, tl.tanh, tl.sigmoid)):
            out[row, at] = function(x[at])


@DEVICES
def test_quick_functions_keep_their_accuracy_and_their_special_values(target):
    x = np.concatenate([np.linspace(-20, 20, 4001), np.logspace(-30, 30, 61), [0, np.inf, -np.inf, np.nan]])
    curves.compile_to_callable(target)(x := x.astype(np.float32), out := unset(5, len(x)))
    with np.errstate(all="ignore"):
        x = x.astype(float)
        expected = np.array([np.exp(x), np.sqrt(x), 1 / np.sqrt(x), np.tanh(x), 1 / (1 + np.exp(-x))], np.float32)
    np.testing.assert_allclose(out, expected, rtol=3e-6)


@DEVICES
def test_a_gather_out_of_range_is_an_error(target):
    run = pointwise.embedding.compile_to_callable(target, {"table.type": "float32", "out.type": "float32"})
    for bad in (-8, 7, 1 << 40):
        with pytest.raises(fl.ForgelineError, match="out of"):
            run(np.array([0, bad, 1]), numbers(7, 16), unset(3, 16))


def test_a_row_that_fits_is_read_once_in_16_byte_pieces_and_rounded_in_pairs():
    wide = entries(rows.softmax, **BFLOATS)["_wide"]
    assert re.findall(r"(?:ld|st)\.global\S*", wide) == ["ld.global.v4.b32"] * 4 + ["st.global.v4.b32"] * 4
    assert wide.count("cvt.rn.bf16x2.f32") == 16
    assert ".local" not in wide


def test_short_rows_need_no_barrier():
    module = define(rows.softmax, H100, **BFLOATS).lower("f")
    verify(module)
    barriers = {kernel.name: len(statements(kernel.body, Barrier)) for kernel in module.kernels}
    assert (barriers["loop0_wide_short"], barriers["loop0_wide"]) == (0, 2)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            {"block_sizes": [512, 512, 16], "num_warps": 4},
            r"512×512 tile of float32 takes 2,048 registers .* limit is 255",
        ),
        ({"block_sizes": [256, 512, 16], "num_warps": 32}, r"128 registers in each thread of 32 warps, .* limit is 64"),
        ({"block_sizes": [64, 64, 512], "num_warps": 8}, r"bytes of shared memory, and the limit on sm_90 is 232,448"),
    ],
)
def test_a_config_that_does_not_fit_is_refused_at_the_users_line(config, message):
    types = dict.fromkeys(("a.type", "b.type", "out.type"), "float32")
    with pytest.raises(fl.ForgelineError, match=message) as refusal:
        define(products.matmul, H100, **types, **config).lower("f")
    assert refusal.value.site.file.endswith("products.py")
