"""`pack`, `unpack` and `shared_indices`: in NumPy against their definitions, and elsewhere against NumPy."""

import dataclasses
import functools
import re
import runpy

import numpy as np
import pytest

import forgeline as fl
from forgeline.contract.errors import ForgelineError
from forgeline.contract.resources import runtime_dir
from forgeline.contract.signature import Argument, Signature
from forgeline.ir.expr import ONE, const
from forgeline.ir.interpreter import run_module
from forgeline.ir.module import Module
from forgeline.ir.stmt import Launch, Move, Transfer
from forgeline.ir.types import INT64
from forgeline.lang import element as el
from forgeline.lang.target import compiler_target

DEVICES = ["host-cuda_emulated", pytest.param("host-cuda", marks=pytest.mark.gpu)]
TYPES = [np.float32, np.float64]


def plain_array(capacity, size, dtype):
    return np.arange(1, capacity * size + 1, dtype=dtype).reshape(capacity, size)


def index_arrays(block_size):
    generator = np.random.default_rng(block_size)
    for count in (0, 1, block_size - 1, block_size, 2 * block_size + 1):
        yield from (generator.integers(0, limit, count, np.uint32) for limit in (1, 9, 70_000, 2**32 - 1))
    yield np.arange(block_size + 5, dtype=np.uint32) // 3
    yield np.uint32([2**32 - 1, 0, 2**32 - 2])


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("size", range(1, 10))
def test_each_scalar_is_where_the_formula_puts_it(size, dtype):
    plain, full = plain_array(5, size, dtype), 16 // np.dtype(dtype).itemsize
    wanted = np.zeros((size + (full == 4 and size % 4 == 3)) * 5, dtype)
    for j, k in np.ndindex(5, size):
        width = min(full, size - k // full * full)
        wanted[full * (k // full) * 5 + j * (4 if width == 3 else width) + k % full] = plain[j, k]
    packed = el.pack(plain)
    assert packed.dtype == dtype and packed.shape == (len(wanted) // 5, 5)
    np.testing.assert_array_equal(packed.ravel(), wanted)
    np.testing.assert_array_equal(el.unpack(packed, size), plain)


@pytest.mark.parametrize("block_size", [32, 1024])
def test_shared_indices_hold_what_each_block_needs(block_size):
    for indices in list(index_arrays(block_size))[:-1]:
        shared = el.shared_indices(indices, block_size)
        assert shared.dtype == np.uint32 and shared[len(indices) :].tolist() == [[block_size, len(indices)]]
        for start in range(0, len(indices), block_size):
            block = indices[start : start + block_size]
            rows, (distinct, places) = shared[start : start + len(block)], np.unique(block, return_inverse=True)
            assert rows[:, 0].tolist() == [*distinct, *[2**32 - 1] * (len(block) - len(distinct))]
            assert rows[:, 1].tolist() == (places | np.argsort(block, kind="stable") << 16).tolist()


def check_conversions(pack, unpack, dtype, capacities):
    for size in range(1, 10):
        for capacity in capacities:
            plain = plain_array(capacity, size, dtype)
            np.testing.assert_array_equal(pack(plain, np.full_like(el.pack(plain), 9)), el.pack(plain))
            np.testing.assert_array_equal(unpack(el.pack(plain), size, np.zeros_like(plain)), plain)


def check_indices(shared_indices, block_size):
    for indices in index_arrays(block_size):
        wanted = el.shared_indices(indices, block_size)
        np.testing.assert_array_equal(shared_indices(indices, block_size, np.full_like(wanted, 9)), wanted)


@pytest.mark.parametrize("dtype", TYPES)
def test_the_runtime_packs_as_numpy_does(dtype):
    check_conversions(el.pack, el.unpack, dtype, (0, 1, 2050))
    view = plain_array(14, 40, dtype).T[::-2, ::2]
    packed = el.pack(view, np.empty_like(el.pack(view)))
    np.testing.assert_array_equal(el.unpack(packed, 7, np.zeros((14, 40), dtype).T[::-2, ::2]), view)


@pytest.mark.parametrize("block_size", [32, 256, 1024])
def test_the_runtime_prepares_indices_as_numpy_does(block_size):
    check_indices(el.shared_indices, block_size)


def into_device_memory(function, target):
    def call(*arguments):
        out = fl.Buffer(arguments[-1])
        out.device_malloc(fl.Target(target))
        function(*arguments[:-1], out)
        return arguments[-1]

    return call


@pytest.mark.parametrize("target", DEVICES)
def test_the_runtime_does_the_same_on_a_device(target):
    pack, unpack, share = (into_device_memory(each, target) for each in (el.pack, el.unpack, el.shared_indices))
    for dtype in TYPES:
        check_conversions(pack, unpack, dtype, (1, 2050))
    for block_size in (32, 1024):
        check_indices(share, block_size)


@functools.cache
def device_kernels():
    return runpy.run_path(str(runtime_dir() / "cuda/make_layout_kernels.py"))


def interpret(task, source, result, threads, **fields):
    """The emulated device has C in place of these kernels, so they are run here."""
    script = device_kernels()
    kernel = script["kernels"]()[task]
    arguments = Argument("source", "input", "uint32", 1), Argument("result", "output", "uint32", 1)
    scalars = tuple(const(fields.get(name, 0), INT64) for name in script["FIELDS"])
    shape = (const(max(-(-fields["count"] // fields["block_size"]), 1)), ONE, ONE), (const(threads), ONE, ONE)
    launch = Launch(
        kernel.name, *shape, const(threads * script["SORT_BYTES_OF_A_THREAD"]), scalars, ("source", "result")
    )
    body = (*(Transfer(each.name, Move.TO_DEVICE) for each in arguments), launch)
    kernel = dataclasses.replace(kernel, threads=None)
    module = Module("f", compiler_target("host-cuda", ""), Signature(arguments), body, kernels=(kernel,), is_flat=True)
    run_module(module, [each.reshape(-1).view(np.uint32) for each in (source, result)])
    return result


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 7), (np.float32, 2), (np.float64, 3)])
def test_the_gpus_own_kernels_pack_as_numpy_does(dtype, size):
    plain, scale = plain_array(37, size, dtype), np.dtype(dtype).itemsize // 4
    job = {"count": 37, "block_size": 32, "words": size * scale, "word_shift": scale - 1}
    job |= {"element_stride": size * scale, "scalar_stride": scale, "threads": device_kernels()["MOVING_THREADS"]}
    np.testing.assert_array_equal(interpret(0, plain, np.full_like(el.pack(plain), 9), **job), el.pack(plain))
    np.testing.assert_array_equal(interpret(1, el.pack(plain), np.zeros_like(plain), **job), plain)


def test_the_gpus_own_kernel_prepares_indices_as_numpy_does():
    for indices in (np.uint32([]), np.random.default_rng(0).choice(np.uint32([*range(20), 2**32 - 1]), 41)):
        wanted = el.shared_indices(indices, 32)
        job = {"count": len(indices), "block_size": 32, "element_stride": 1}
        np.testing.assert_array_equal(interpret(2, indices, np.full_like(wanted, 9), 32, **job), wanted)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: el.pack(np.zeros((3, 3), int)), "float32 or float64"),
        (lambda: el.pack(np.zeros((3, 3, 3))), "shape (elements, scalars)"),
        (lambda: el.unpack(np.zeros((3, 5), np.float32), 3), "packed in shape (4, elements)"),
        (lambda: el.shared_indices([1, -1]), "index -1 is out of range"),
        (lambda: el.shared_indices([2**32]), "out of range"),
        (lambda: el.shared_indices([0.5]), "must be integers"),
        (lambda: el.shared_indices([1], 100), "power of two"),
        (lambda: el.pack(np.zeros((5, 3), np.float32), np.zeros((3, 5), np.float32)), "must have shape (4, 5)"),
        (lambda: el.pack(np.zeros((5, 2), np.float32), np.zeros((2, 5))), "has type float64"),
        (lambda: el.pack(np.zeros((5, 2)), np.zeros((5, 2)).T), "contiguous"),
        (lambda: el.unpack(np.zeros((4, 5), np.float32), 3, np.zeros((5, 4), np.float32)), "has 3 scalars"),
        (lambda: el.shared_indices(np.zeros(4, np.uint32), 32, np.zeros((4, 2), np.uint32)), "shape (5, 2)"),
    ],
)
def test_bad_arrays_are_refused(call, words):
    with pytest.raises(ForgelineError, match=re.escape(words)):
        call()
