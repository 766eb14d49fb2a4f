"""Each accessor against its NumPy formula."""

import pytest

from forgeline.lang.element.lowering.cpu import places
from forgeline.run.runtime_library import runtime
from tests.differential.buffers import GuardedArray
from tests.element.formulas import Case, Use, edge_sizes, every_accessor, random_case

EMULATED, GPU = "host-cuda_emulated", pytest.param("host-cuda", marks=pytest.mark.gpu)
TYPES = ("float32", "float64")
BLOCK_SIZES = (32, 64, 128, 256, 512, 1024)


def against_a_guard_page(layout):
    def place(array):
        if not array.size:
            return array
        guarded = GuardedArray(array.dtype, array.shape[::-1], layout).array
        guarded[...] = array
        return guarded

    return place


def params_for(size, turn):
    return {
        "dtype": TYPES[(size + turn) % 2],
        "block_size": BLOCK_SIZES[(8 - size) % 6],
        "deterministic": size % 3 == 0,
    }


@pytest.mark.parametrize("size", range(1, 10))
def test_every_accessor_on_the_cpu_between_guard_pages(size):
    case = every_accessor(size, **params_for(size, 1))
    function = case.compiled("host")
    for count in edge_sizes(case):
        for seed, layout in enumerate(("dense", "leading")):
            case.check(function, count, seed, against_a_guard_page(layout))


@pytest.mark.parametrize("size", range(1, 10))
def test_every_accessor_on_the_emulated_gpu(size):
    case = every_accessor(size, **params_for(size, size < 7))
    function = case.compiled(EMULATED)
    for count in edge_sizes(case):
        case.check(function, count)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("size", range(1, 10))
def test_every_accessor_on_a_gpu(size, dtype):
    case = every_accessor(size, **params_for(size, 0) | {"dtype": dtype})
    function = case.compiled("host-cuda")
    for count in [*edge_sizes(case), 20_000]:
        case.check(function, count)


@pytest.mark.parametrize("target", ["host", EMULATED])
def test_no_access_leaves_its_array_or_reads_what_was_not_written(target):
    """The interpreter checks each one, in scratch and shared memory too."""
    case = every_accessor(3, dtype="float32", block_size=32, deterministic=True)
    function = case.interpreted(target)
    for count in (0, 1, 33):
        case.check(function, count)


@pytest.mark.parametrize("target", ["host", EMULATED, GPU])
@pytest.mark.parametrize("seed", range(4))
def test_random_kernels(seed, target):
    case = random_case(seed)
    function = case.compiled(target)
    for count in edge_sizes(case):
        case.check(function, count, seed)


@pytest.mark.parametrize("threads", [1, 3])
def test_scattered_sums_over_many_waves_of_blocks(threads):
    terms = [[(1, 0, k)] for k in range(5)]
    case = Case([Use("ReadShared", 5)], [Use("AddSharedSum", 5, {}, terms)], {"dtype": "float64", "block_size": 256})
    function, previous = case.compiled("host"), runtime().fl_set_num_threads(threads)
    try:
        for seed in range(6):
            case.check(function, 50_001, seed)
    finally:
        runtime().fl_set_num_threads(previous)


@pytest.mark.parametrize("offset", [0, 1])
def test_outputs_that_are_written_past_the_caches(offset, monkeypatch):
    """With the offset, the last chunk is not aligned well enough for it."""
    monkeypatch.setattr(places, "_UNCACHEABLE_BYTES", 0)
    terms = [[(1, 0, k % 5)] for k in range(10)]
    outputs = [Use("WriteSequential", 5, {"offset": offset}, terms[:5]), Use("WritePair", 5, {}, terms)]
    case = Case([Use("ReadSequential", 5)], outputs, {"dtype": "float32", "block_size": 64})
    case.check(case.compiled("host"), 1003)
