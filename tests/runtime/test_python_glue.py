"""The Python glue, over functions written in C that show what they were given."""

import contextlib
import ctypes
import inspect
import io
import math
import random
import struct
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from forgeline.abi.metadata import metadata
from forgeline.abi.python import Function, extension_source
from forgeline.abi.scalars import SCALAR_TYPES
from forgeline.contract.host import host_target
from forgeline.contract.signature import Argument, Signature
from forgeline.lang.buffer import Buffer
from tests.support.c_runtime import import_extension, metadata_in_c

NUMPY_TYPES = [name for name in SCALAR_TYPES if name not in ("bfloat16", "handle")]
BITS = Argument("bits", "output", "uint64", 0)

SHOW_BITS = "memcpy(BUFFER(1)->host, argv[0], (((FUNCTION->arguments[0].type >> 8) + 7) / 8)); return 0;"
ADD = """
    fl_buffer_t *a = BUFFER(0), *b = BUFFER(2);
    int32_t region[] = {b->dim[0].min, b->dim[0].min + b->dim[0].extent - 1, 0, b->dim[1].extent - 1};
    if ((status = fl_rt_require(FUNCTION, argv, 0, region))) return status;
    for (int y = 0; y <= region[3]; y++)
        for (int x = region[0]; x <= region[1]; x++) AT(b, x, y) = AT(a, x, y) + *(int32_t *)argv[1];
    return 0;
"""
MANY = [Argument(f"k{index}", "scalar", "int32") for index in range(40)]
FUNCTIONS = {
    "add": (
        [
            Argument("source", "input", "int32", 2),
            Argument("lambda", "scalar", "int32", maximum=100),
            Argument("result", "output", "int32", 2),
        ],
        ADD,
    ),
    **{f"show_{name}": ([Argument("value", "scalar", name), BITS], SHOW_BITS) for name in SCALAR_TYPES},
    **{f"take_{name}": ([Argument("array", "input", name, 1)], "return 0;") for name in NUMPY_TYPES},
    "last": ([*MANY, BITS], "memcpy(BUFFER(40)->host, argv[39], 4); return 0;"),
    "greet": ([], 'fl_rt_print("caf\\303\\251 %d\\n", (uint64_t[]){7}); return 0;'),
    "fail_silently": ([], "return 5;"),
    "shake_hands": (
        [Argument("flags", "inout", "uint8", 1)],
        "volatile uint8_t *flags = BUFFER(0)->host; flags[0] = 1; while (!flags[1]) continue; return 0;",
    ),
}
PREAMBLE = """
#include <string.h>
#include "forgeline_internal.h"
#define BUFFER(index) ((fl_buffer_t *)argv[index])
#define AT(b, x, y) ((int32_t *)b->host)[(x - b->dim[0].min) * b->dim[0].stride + y * b->dim[1].stride]
"""
DOC = 'Adds. "Quotes", \\n, ??/ and é stay text.'


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("glue")
    functions = [Function(name, Signature(tuple(arguments), DOC)) for name, (arguments, _) in FUNCTIONS.items()]
    source = PREAMBLE
    for name, signature, _ in functions:
        source += metadata_in_c(name, metadata(signature, name, "host"))
        source += f"""
            int {name}_argv(void **argv) {{
                const fl_metadata_t *FUNCTION = {name}_metadata();
                int status = fl_rt_enter(FUNCTION, argv);
                if (status) return status;
                {FUNCTIONS[name][1]}
            }}\n"""
    (folder / "functions.c").write_text(source)
    (folder / "module.c").write_text(extension_source("probe", functions, host_target()))
    return import_extension(folder, "probe", host_target(), "functions.c", "module.c")


def numbers(*shape):
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OnlyOldDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


LAYOUTS = {
    "dense": lambda array: array,
    "fortran": np.asfortranarray,
    "reversed": lambda array: array[::-1, ::-1].copy()[::-1, ::-1],
    "channel": lambda array: np.stack([array] * 3, axis=-1)[:, :, 1],
}


@pytest.mark.parametrize("wrap", [lambda array: array, memoryview, Buffer, OnlyDLPack, OnlyOldDLPack])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_arrays_of_any_layout_are_used_in_place_with_the_last_axis_first(probe, wrap, layout):
    source, result = LAYOUTS[layout](numbers(3, 6)), LAYOUTS[layout](numbers(3, 5))
    references = sys.getrefcount(source), sys.getrefcount(result)
    probe.add(wrap(source), 4, wrap(result))
    assert np.array_equal(result, numbers(3, 6)[:, :5] + 4)
    assert (sys.getrefcount(source), sys.getrefcount(result)) == references


def test_the_mins_of_our_buffers_and_of_halides_are_kept(probe):
    hl = pytest.importorskip("halide")
    for kind in (Buffer, hl.Buffer):
        result = numbers(2, 2)
        shifted = kind(result)
        shifted.set_min([3, 0])
        probe.add(numbers(2, 5), 0, shifted)
        assert result.tolist() == [[3, 4], [8, 9]]


def test_arguments_bind_by_position_or_name(probe):
    result = numbers(2, 2)
    probe.add(numbers(2, 2), result=result, lambda_=1)
    probe.add(**{"lambda": 2, "result": result, "source": result.copy()}, stream=None)
    assert np.array_equal(result, numbers(2, 2) + 3)
    assert str(inspect.signature(probe.add)) == "(source, lambda_, result, *, stream=None)"
    assert probe.add.__doc__.startswith(DOC)


def test_a_function_may_have_many_arguments(probe):
    bits = np.zeros((), np.uint64)
    probe.last(*range(40), bits)
    assert bits == 39


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ([1, 2, 3, 4], {}, "Expected at most 3 positional arguments, but saw 4"),
        ([1], {}, "Expected exactly 3 positional arguments, but saw 1"),
        ([1, 2], {"k": 1}, "Unknown argument 'k'"),
        ([1, 2], {"source": 1}, "Argument source specified multiple times"),
        ([1], {"result": 1}, "Argument lambda was not specified"),
        ([1, 2, 3], {"stream": "fast"}, "stream= needs a CUDA stream"),
        ([None, 2, 3], {}, "Input buffer source needs an array, and None is not"),
        ([[1], 2, 3], {}, "source needs an array, and <class 'list'> is not"),
        ([numbers(1, 1), 1.5, 3], {}, "Parameter lambda needs a value of type int32"),
    ],
)
def test_a_call_of_the_wrong_form_is_a_type_error(probe, arguments, keywords, message):
    with pytest.raises(TypeError, match=message):
        probe.add(*arguments, **keywords)


def cuda_array(**changes):
    interface = {"shape": (2, 2), "typestr": "<i4", "data": (4096, False), "version": 3} | changes
    return SimpleNamespace(__cuda_array_interface__=interface)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (numbers(2, 2).astype("f4"), "has type int32 but type of the buffer passed in is float32"),
        (numbers(2, 2).astype(">i4"), "passed in is >i"),
        (numbers(2, 2).astype("c8"), "passed in is Zf"),
        (numbers(2, 2).astype(object), "passed in is O"),
        (numbers(2, 2).astype("datetime64[s]"), "cannot be read as an array"),
        (numbers(4), "exactly 2 dimensions, but the buffer passed in has 1"),
        (numbers(2, 1), "is accessed at 1, which is beyond the max"),
        (np.zeros((2, 2), "i4,i1")["f0"], "not a whole number of elements"),
        (np.frombuffer(bytes(17), np.int32, offset=1).reshape(2, 2), "not aligned"),
        (np.broadcast_to(np.int32(0), (2, 2**31)), r"more than 2\^31"),
        (np.broadcast_to(np.int32(0), (2**16, 2**16)), r"more than 2\^31"),
        (cuda_array(), "is only in device memory"),
        (cuda_array(shape=(2,) * 100), "passed in has 100"),
        (cuda_array(shape=(2, "x")), "cannot be read as an array"),
        (cuda_array(strides=(4,)), "cannot be read as an array"),
        (cuda_array(data=None), "needs a __cuda_array_interface__ with"),
        (cuda_array(data=(0, False)), "has no memory"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_array_is_named_and_nothing_is_written(probe, source, message):
    result = numbers(2, 2)
    with pytest.raises(probe.Error, match=f"add: Input buffer source .*{message}") as caught:
        probe.add(source, 1, result)
    assert isinstance(caught.value, ValueError) and isinstance(caught.value, RuntimeError) and caught.value.code < 0
    assert np.array_equal(result, numbers(2, 2))


def test_a_read_only_array_may_be_read_but_not_written(probe):
    frozen, result = numbers(2, 2), numbers(2, 2)
    frozen.flags.writeable = False
    probe.add(frozen, 1, result)
    with pytest.raises(probe.Error, match="Output buffer result is read-only"):
        probe.add(result, 1, frozen)
    assert np.array_equal(result, frozen + 1)


class EditedDLPack(OnlyDLPack):
    """Stands for a producer that gives other bytes at an offset in its DLManagedTensorVersioned."""

    def __init__(self, array, offset, content):
        self.array, self.offset, self.content = array, offset, content

    def __dlpack__(self, **options):
        capsule = super().__dlpack__(**options)
        kind = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = kind(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
        ctypes.memmove(tensor + self.offset, self.content, len(self.content))
        return capsule


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="needs a NumPy with DLPack 1.0")
def test_dlpack_in_another_version_a_copied_output_and_packed_bits_are_refused(probe):
    version, flags, element_type = 0, 24, 52
    result = numbers(2, 2)
    probe.add(EditedDLPack(numbers(2, 2), flags, b"\2"), 1, result)
    assert result.tolist() == [[1, 2], [3, 4]]
    with pytest.raises(probe.Error, match="result gives only a copy"):
        probe.add(numbers(2, 2), 1, EditedDLPack(result, flags, b"\2"))
    with pytest.raises(probe.Error, match="source is in version 2 of DLPack"):
        probe.add(EditedDLPack(numbers(2, 2), version, b"\2"), 1, result)
    with pytest.raises(probe.Error, match="one that Forgeline does not have"):
        probe.take_bool(EditedDLPack(np.zeros(8, np.uint8), element_type, b"\1\1"))


def test_overlap_is_refused_exactly_when_numpy_finds_it(probe):
    rng, memory, refusals = random.Random(1), numbers(12, 12), 0

    def view():
        steps = rng.choice([1, 2, 3]), rng.choice([1, 2, 3])
        part = memory[rng.randrange(4) :: steps[0], rng.randrange(4) :: steps[1]][:3, :3]
        return rng.choice([part, part.T, part[::-1]])

    for _ in range(500):
        source, result = view(), view()
        is_shared = np.shares_memory(source, result)
        refusals += is_shared
        with (
            pytest.raises(probe.Error, match="result overlaps buffer source") if is_shared else contextlib.nullcontext()
        ):
            probe.add(source, 0, result)
    assert 100 < refusals < 450


@pytest.mark.parametrize("name", NUMPY_TYPES)
def test_each_numpy_type_is_taken_as_itself_alone(probe, name):
    for given in NUMPY_TYPES:
        for wrap in (np.asarray, OnlyDLPack):
            with contextlib.nullcontext() if given == name else pytest.raises(probe.Error, match=f"is {given}$"):
                getattr(probe, f"take_{name}")(wrap(np.zeros(0 if name == "int8" else 2, given)))


def bits_received(probe, name, value):
    bits = np.zeros((), np.uint64)
    getattr(probe, f"show_{name}")(value, bits)
    return int(bits)


@pytest.mark.parametrize("name", [name for name in NUMPY_TYPES if "int" in name])
def test_an_integer_must_fit_its_type(probe, name):
    limits = np.iinfo(name)
    for value in (limits.min, limits.max, np.int8(1), True):
        assert bits_received(probe, name, value) == int(value) % (1 << limits.bits)
    for value in (limits.min - 1, limits.max + 1, 10**30):
        with pytest.raises(OverflowError, match=f"Parameter value is {value}, which is out of range for {name}"):
            bits_received(probe, name, value)


def test_floats_are_rounded_to_their_type(probe):
    rng = random.Random(2)
    edges = [0.0, -0.0, 1, 65519.9, 65520, 2.0**-25, 2.0**-25 * 1.001, 2049, 2051, 257, 259, 1e300, -math.inf, 5e-324]
    for value in [*edges, *(rng.uniform(-2, 2) * 2.0 ** rng.randint(-28, 17) for _ in range(2000))]:
        with np.errstate(over="ignore"):
            single = np.float32(value)
            assert bits_received(probe, "float16", value) == np.float16(value).view(np.uint16)
        assert bits_received(probe, "float32", value) == single.view(np.uint32)
        assert bits_received(probe, "bfloat16", single) == SCALAR_TYPES["bfloat16"].encode(float(single))
        assert struct.pack("Q", bits_received(probe, "float64", value)) == struct.pack("d", value)
    assert np.isnan(np.uint16(bits_received(probe, "float16", math.nan)).view(np.float16))


def test_bools_handles_and_ranges(probe):
    assert [bits_received(probe, "bool", value) for value in (True, 0, 2, np.True_)] == [1, 0, 1, 1]
    assert [bits_received(probe, "handle", value) for value in (None, 4096)] == [0, 4096]
    with pytest.raises(TypeError, match="type bool"):
        bits_received(probe, "bool", "false")
    with pytest.raises(probe.Error, match="Parameter lambda is 101 but must be at most 100"):
        probe.add(numbers(1, 1), 101, numbers(1, 1))


def test_a_failure_without_a_message_does_not_borrow_an_earlier_one(probe):
    with pytest.raises(probe.Error):
        probe.add(numbers(1, 1), 101, numbers(1, 1))
    with pytest.raises(probe.Error, match=r"^fail_silently failed with code 5$"):
        probe.fail_silently()


def test_printing_goes_to_sys_stdout(probe):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        probe.greet()
    assert output.getvalue() == "café 7\n"


def test_python_runs_during_a_call(probe):
    flags = np.zeros(2, np.uint8)
    caller = threading.Thread(target=probe.shake_hands, args=[flags])
    caller.start()
    while not flags[0]:
        caller.join(0.001)
    flags[1] = 1
    caller.join()
    assert flags.tolist() == [1, 1]
