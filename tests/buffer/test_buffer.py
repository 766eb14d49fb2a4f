import copy
import gc
import itertools
import random

import numpy as np
import pytest

import forgeline as fl

EMULATED = "host-cuda_emulated"
DTYPES = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "ulonglong", "float32", "float64"]


@pytest.fixture
def hl():
    return pytest.importorskip("halide")


def numbers():
    return np.arange(60, dtype=np.int32).reshape(3, 4, 5)


def facts(buffer):
    dims = [buffer.dim(d) for d in range(buffer.dimensions())]
    corner = [dim.max() for dim in dims]
    simple = ["width", "height", "channels", "number_of_elements", "size_in_bytes", "host_dirty", "device_dirty"]
    return (
        repr(buffer),
        [getattr(buffer, name)() for name in simple],
        buffer[corner],
        buffer.contains(corner),
        np.asarray(buffer).tolist(),
        np.asarray(buffer).dtype,
    )


def random_change(rng, buffer):
    """The names of a method that changes a buffer and of the one that returns a view, and arguments for them."""
    count = buffer.dimensions()
    changes = [("embed", "embedded", [rng.randint(0, count), rng.randint(-3, 3)])] if count < 5 else []
    if count:
        d, order = rng.randrange(count), rng.sample(range(count), count)
        low = rng.randint(buffer.dim(d).min(), buffer.dim(d).max())
        extent = rng.randint(1, buffer.dim(d).max() - low + 1)
        changes += [
            ("crop", "cropped", [d, low, extent]),
            ("crop", "cropped", [[(buffer.dim(0).max(), 1)]]),
            ("slice", "sliced", rng.choice([[d], [d, low]])),
            ("translate", "translated", rng.choice([[d, low - 2], [order]])),
            ("transpose", "transposed", rng.choice([[d, order[0]], [order]])),
            ("set_min", "reverse_axes", [order[:2]]),
        ]
    return rng.choice(changes)


def test_random_changes_of_shape_agree_with_halide(hl):
    rng = random.Random(3)
    for _ in range(150):
        array = rng.choice([numbers(), numbers()[:, ::-1], np.asfortranarray(numbers()), numbers()[::2, :, 1:]])
        reverse = rng.random() < 0.7
        pair = [module.Buffer(array, "b", reverse) for module in (fl, hl)]
        for _ in range(6):
            in_place, viewing, arguments = random_change(rng, pair[0])
            if rng.random() < 0.5:
                for buffer in pair:
                    getattr(buffer, in_place)(*arguments)
            else:
                pair = [getattr(buffer, viewing)(*arguments * (viewing != "reverse_axes")) for buffer in pair]
            assert facts(pair[0]) == facts(pair[1])


@pytest.mark.parametrize(
    "make",
    [
        lambda m: m.Buffer(m.Float(32), [2, 3, 4]),
        lambda m: m.Buffer(m.UInt(16), [2, 3, 4], [2, 0, 1], "named"),
        lambda m: m.Buffer(type=m.Int(64), sizes=[2, 3], storage_order=[1, 0]),
        lambda m: m.Buffer.make_scalar(m.Bool()),
        lambda m: m.Buffer.make_interleaved(m.UInt(8), 4, 5, 3),
        lambda m: m.Buffer.make_with_shape_of(m.Buffer(numbers()).translated(0, 3).transposed(0, 1)),
        lambda m: m.Buffer(numbers()[:, :, ::2]).copy(),
        lambda m: m.Buffer(bytearray(5)),
        lambda m: m.Buffer(m.Buffer(numbers()).translated([1, 1])),
        *(lambda m, dtype=dtype: m.Buffer(np.zeros((2, 3), dtype)) for dtype in DTYPES),
    ],
)
def test_new_buffers_agree_with_halide(hl, make):
    pair = [make(fl), make(hl)]
    assert pair[0].host_dirty() == pair[1].host_dirty()
    for buffer in pair:
        buffer.fill(1)
    assert facts(pair[0]) == facts(pair[1])


def test_it_has_every_method_of_halides(hl):
    assert {name for name in dir(hl.Buffer) if not name.startswith("_")} <= set(dir(fl.Buffer))


def test_memory_is_shared_with_numpy_and_outlives_its_owners():
    array = numbers()
    buffer = fl.Buffer(array)
    buffer[4, 3, 2] = -1
    views = [np.asarray(buffer), np.array(buffer, copy=False), np.asarray(memoryview(buffer))]
    assert array[2, 3, 4] == -1 and all(np.shares_memory(view, array) for view in views)
    assert not np.shares_memory(np.array(buffer), array)
    assert np.shares_memory(copy.copy(buffer), array) and not np.shares_memory(copy.deepcopy(buffer), array)

    large = fl.Buffer(fl.Int(32), [1000, 1000])
    large.fill(7)
    view = np.asarray(large.cropped(1, 990, 10))
    del large
    gc.collect()
    assert (view == 7).all()


def test_copy_from_copies_where_the_coordinates_meet():
    target = fl.Buffer(fl.Int(32), [4, 2])
    target.copy_from(fl.Buffer(numbers()[0]).translated([2, -3]))
    assert np.asarray(target).tolist() == [[0, 0, 15, 16], [0, 0, 0, 0]]
    target.copy_from(fl.Buffer(numbers()[0]).translated([-9, 0]))
    assert not target.all_equal(0) and target.sliced(1, 1).all_equal(0)


def test_elements_are_visited_with_dimension_0_fastest():
    visited = []
    fl.Buffer(fl.Int(8), [2, 3]).translated([1, -1]).for_each_element(visited.append)
    assert visited == [[x, y] for y, x in itertools.product([-1, 0, 1], [1, 2])]


@pytest.mark.parametrize(("type_", "rounded"), [(fl.Float(16), 1.0009765625), (fl.BFloat(16), 1.0)])
def test_16_bit_floats_are_rounded(type_, rounded):
    buffer = fl.Buffer(type_, [2])
    buffer[1] = 1.001
    assert [buffer[0], buffer[1]] == [0, rounded]


@pytest.mark.parametrize(
    ("action", "kind", "message"),
    [
        (lambda b: b[5, 0, 0], IndexError, "index 5 is out of bounds for axis 0 with min=0, extent=5"),
        (lambda b: b[0, -1, 0], IndexError, "index -1 is out of bounds for axis 1"),
        (lambda b: b[0], ValueError, "Incorrect number of dimensions"),
        (lambda b: b.fill(2**31), RuntimeError, "Unable to cast 2147483648 to int32"),
        (lambda b: b.fill(1.5), RuntimeError, "Unable to cast 1.5"),
        (lambda b: b.__setitem__((0, 0, 0), 2**31), RuntimeError, "Unable to cast"),
        (lambda b: b.__setitem__((0, 0, -1), 1), IndexError, "index -1 is out of bounds"),
        (lambda b: b.fill("1"), TypeError, "must be a number"),
        (lambda b: b.__setitem__((fl.Var(), 0, 0), 1), TypeError, "made of ints"),
        (lambda b: b.crop([(0, 5), (2, 3)]), IndexError, r"\[2, 5\) is out of bounds for axis 1"),
        (lambda b: b.slice(3), IndexError, "dimension 3 is out of range"),
        (lambda b: b.transpose([0, 0, 1]), ValueError, "each of the 3 dimensions once"),
        (lambda b: b.set_min([0] * 4), ValueError, "Too many arguments"),
        (lambda b: b.translate(0, 2**31), ValueError, "Out of range dimensions"),
        (lambda b: b.copy_from(b.sliced(0)), RuntimeError, "cannot copy a 2-dimensional"),
        (lambda b: b.copy_to_device(fl.Target("host")), RuntimeError, "no GPU feature"),
        (lambda b: b.copy_to_device(fl.DeviceAPI.Metal), RuntimeError, "not supported"),
        (lambda b: fl.Buffer([1, 2]), TypeError, "buffer protocol, not list"),
        (lambda b: fl.Buffer(b"abc"), ValueError, "read-only"),
        (lambda b: fl.Buffer(np.zeros(2, complex)), ValueError, "Unsupported Buffer<> type"),
        (lambda b: fl.Buffer(fl.Int(8), [-1]), ValueError, "cannot be negative"),
        (lambda b: fl.Buffer(fl.Int(8), [1] * 33), ValueError, "at most 32 dimensions"),
        (lambda b: fl.Buffer(fl.Int(64), [2**31 - 1] * 2), RuntimeError, "cannot allocate"),
        (lambda b: fl.Buffer().width(), RuntimeError, "Undefined buffer"),
        (lambda b: fl.Buffer.make_bounds_query(fl.Int(8), [1])[0], ValueError, "no host memory"),
    ],
)
def test_misuse_is_refused_at_the_users_line_and_changes_nothing(action, kind, message):
    buffer = fl.Buffer(numbers())
    assert buffer[1, 0, 0] == 1
    with pytest.raises(kind, match=message) as caught:
        action(buffer)
    assert caught.value.site.file == __file__
    assert facts(buffer) == facts(fl.Buffer(numbers()))


@pytest.mark.parametrize("target", [EMULATED, pytest.param("host-cuda", marks=pytest.mark.gpu)])
def test_the_device_side_is_separate_and_follows_the_dirty_flags(target):
    array = numbers()
    buffer = fl.Buffer(array[:, 1:3, ::2])
    buffer.copy_to_device(fl.Target(target))
    assert buffer.has_device_allocation() and not buffer.host_dirty()
    buffer.device_sync()
    array[...] = -1
    buffer.copy_to_host()
    assert buffer.all_equal(-1)

    buffer.set_device_dirty()
    assert buffer[1, 1, 1] == numbers()[1, 2, 2] and not buffer.device_dirty()
    assert np.array_equal(array[:, 1:3, ::2], numbers()[:, 1:3, ::2]) and (array[:, 0] == -1).all()

    buffer.set_device_dirty()
    buffer.set_host_dirty()
    with pytest.raises(fl.HalideError, match="changed on both the host and the device"):
        buffer.copy_to_host()
    buffer.device_free()
    assert not buffer.has_device_allocation() and not buffer.device_dirty()
