"""What the CPU back end fuses, keeps and refuses, and that its padded edges stay inside memory on every processor."""

import numpy as np
import pytest

from forgeline.contract.errors import ForgelineError
from forgeline.ir.expr import Op, constant_of
from forgeline.ir.interpreter import run_module
from forgeline.ir.stmt import Allocate, Memory, Store, TileProduct
from forgeline.ir.verifier import verify
from forgeline.ir.visit import all_exprs, find
from forgeline.lang import tile as tl
from forgeline.lower.passes import run_passes
from generators.tiles.attention import attention
from generators.tiles.pointwise import swiglu
from generators.tiles.products import matmul
from generators.tiles.rows import layer_norm, softmax
from generators.tiles.sums import long_sum
from tests.support.lowering import statements
from tests.support.tiles import define, given, numbers, result, strided, unset
from tests.tile import random_dataflow

PROCESSORS = ["x86-64-linux-avx2-fma", "x86-64-linux-avx512_skylake", "arm-64-linux", "riscv-64-linux"]


def floats(*names, type_="float32"):
    return {f"{name}.type": type_ for name in names}


def module_of(kernel, target="host", **params):
    module = define(kernel, target, **params).lower("kernel")
    verify(module)
    return module


def on_heap(module):
    return [each for each in statements(module.body, Allocate) if each.memory is Memory.HEAP]


@pytest.mark.parametrize("seed", [1, 4, 5])
def test_random_dataflow_agrees_with_ref(seed, tmp_path):
    random_dataflow.check(seed, tmp_path)


def test_only_what_is_costly_and_read_twice_is_kept():
    assert not on_heap(module_of(swiglu, **floats("gate", "up", "out")))
    assert not on_heap(module_of(layer_norm, **floats("x", "weight", "bias", "out")))
    assert len(on_heap(module_of(softmax, **floats("x", "out")))) == 1
    assert not on_heap(module_of(softmax, reduction_loops=[256], **floats("x", "out")))


def test_whole_vectors_are_loaded_without_masks():
    module = module_of(swiglu, PROCESSORS[0], **floats("gate", "up", "out"))
    loads = [each for each in find(all_exprs(module.body), Op.LOAD) if each.data == "gate"]
    assert [(each.type.lanes, each.args[0].args[1].data) for each in loads] == [(16, 1)]


def test_the_memory_of_attention_does_not_depend_on_the_length():
    sizes = [each.size for each in on_heap(module_of(attention, **floats("q", "k", "v", "out")))]
    assert sizes and all(size.op is Op.CONST for size in sizes)


def test_tiles_that_need_too_much_memory_are_refused_at_the_loop():
    with pytest.raises(ForgelineError, match=r"products.py:\d+: .* the limit on a CPU is 64 MiB. Choose smaller"):
        module_of(matmul, block_sizes=[8192, 8192, 32], **floats("a", "b", "out"))


def test_a_long_row_needs_no_more_memory_than_it_has_itself():
    x, out = numbers(1, 1 << 20), unset(1, 1 << 20)
    softmax(x, out, config=tl.Config(block_sizes=[4096]))
    np.testing.assert_allclose(out, np.exp(x) / np.exp(x).sum(), rtol=1e-4)

    @tl.kernel
    def shares(x: given("m 50000000"), out: result("m 50000000")):
        for rows in tl.tile(x.shape[0]):
            out[rows, :] = tl.softmax(x[rows, :])

    assert sum(each.size.data for each in on_heap(module_of(shares))) < 1 << 20


@pytest.mark.parametrize(("target", "totals"), list(zip(PROCESSORS, [12, 26, 24, 5], strict=True)))
def test_a_product_fills_the_registers(target, totals):
    module = module_of(matmul, target, **floats("a", "b", "out"))
    [(rows, columns)] = [each.shape for each in statements(module.body, TileProduct)]
    assert rows * columns * 4 == totals * module.target.float_vector_bytes


@tl.kernel
def mixture(a: given("m k"), b: given("k n"), out: result("m n"), turned: result("n m")):
    for rows, cols in tl.tile(out.shape):
        product = a[rows, :] @ b[:, cols]
        out[rows, cols] = product.cumsum(1) - product.amax(0, keepdim=True)
        turned[cols, rows] = tl.exp(product).T


@pytest.mark.parametrize("target", PROCESSORS)
def test_edges_stay_inside_memory_on_every_processor(target):
    """The interpreter checks each access, and that no unwritten element reaches a result."""
    module = run_passes(module_of(mixture, target, block_sizes=[4, 32]))
    for layout in (np.copy, np.asfortranarray, strided):
        a, b, out, turned = layout(numbers(5, 3)), layout(numbers(3, 19)), unset(5, 19), unset(19, 5)
        run_module(module, [a, b, out, turned])
        product = a @ b
        peaks = np.vstack([np.tile(part.max(0), (len(part), 1)) for part in (product[:4], product[4:])])
        np.testing.assert_allclose(out, product.cumsum(1) - peaks, atol=1e-4)
        np.testing.assert_allclose(turned, np.exp(product).T, rtol=1e-4)


def test_a_product_of_any_size_is_cut_up_for_the_caches():
    @tl.kernel
    def whole(a: given("m k"), b: given("k n"), out: result("m n")):
        for rows in tl.tile(a.shape[0]):
            out[rows, :] = a[rows, :] @ b[:, :]

    compiled = whole.compile_to_callable()
    for m, n, k in [(1, 700, 1100), (2, 3, 0), (3, 1, 513), (259, 515, 1030)]:
        for layout in (np.copy, np.asfortranarray):
            a, b = layout(numbers(m, k)), layout(numbers(k, n))
            compiled(a, b, out := unset(m, n))
            np.testing.assert_allclose(out, a.astype(np.float64) @ b, atol=1e-3)


@pytest.mark.parametrize("type_", ["float16", "float32"])
def test_a_large_output_is_streamed_at_any_alignment(type_):
    @tl.kernel
    def doubled(x: given("m n", type_), out: result("m n", type_)):
        for tile in tl.tile(out.shape):
            out[tile] = x[tile] * 2

    assert any(each.is_streaming for each in statements(module_of(doubled, PROCESSORS[0]).body, Store))
    x = np.resize(np.arange(1000).astype(type_), ((17 << 20) // 1031 // np.dtype(type_).itemsize, 1031))
    room = np.full((len(x), 1031 + 2), -1, type_)
    doubled(x, room[:, 1:-1])
    assert (room[:, 1:-1] == x + x).all() and (room[:, [0, -1]] == -1).all()


@tl.kernel
def wide_totals(x: given("m n"), out: result("m 4")):
    width = tl.register_block_size(x.shape[1])
    for rows in tl.tile(x.shape[0]):
        sums = tl.zeros([rows, width])
        peaks, from_one, squared = tl.full([rows, width], 2.5), tl.ones([rows, width]), sums
        for columns in tl.tile(x.shape[1], block_size=width):
            values = x[rows, columns]
            sums, peaks = values + sums, tl.maximum(peaks, values)
            from_one, squared = from_one + values, squared + values
        for place, total in enumerate([sums.sum(1), peaks.amax(1), from_one.sum(1), (squared**2).sum(1)]):
            out[rows, place] = total


def test_a_wide_accumulator_that_is_only_reduced_takes_no_memory():
    module = module_of(long_sum, **floats("x"), block_sizes=[65536, 4096, 2, 2])
    assert all((constant_of(each.size) or 0) < 4096 for each in statements(module.body, Allocate))
    function = wide_totals.compile_to_callable("host", {"block_sizes": [512, 2]})
    for n in (0, 7, 1031):
        x, out = numbers(3, n), unset(3, 4)
        function(x, out)
        lanes = np.pad(x, ((0, 0), (0, 1536 - n))).reshape(3, 3, 512).sum(1)
        expected = [x.sum(1), x.max(1, initial=2.5), x.sum(1) + 512, (lanes**2).sum(1)]
        np.testing.assert_allclose(out.T, expected, rtol=1e-5, atol=1e-4)


def test_default_tiles_are_small_where_each_element_is_much_work():
    @tl.kernel
    def kernel(x: given("m n"), running: result("m n")):
        for columns in tl.tile(x.shape[1]):
            state = tl.zeros([columns])
            for row in range(x.shape[0]):
                running[row, columns] = state = state * 0.5 + x[row, columns]

    @tl.kernel
    def chunked(x: given("m 16"), out: result("m 16")):
        for rows in tl.tile(x.shape[0]):
            out[rows, :] = (x[rows, :] @ x[rows, :].T) @ x[rows, :]

    assert define(kernel).params["block_sizes"] <= [1024]
    assert define(chunked).params["block_sizes"] <= [64]
