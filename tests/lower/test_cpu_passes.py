import numpy as np
import pytest

import forgeline as fl
from forgeline.ir.expr import Op
from forgeline.ir.stmt import Allocate, Atomic, For, Free, If, Memory, Store
from forgeline.ir.visit import all_exprs, find
from tests.support.lowering import assert_computes, lowered, pixels, statements, vector_loads

x, y, c, xo, xi = fl.vars("x y c xo xi")


def image(rank=1, type_=None):
    return fl.ImageParam(type_ or fl.Int(32), rank, "image")


def is_dense(access):
    index = access.indices[0] if isinstance(access, Store) else access.args[0]
    return index.op is Op.RAMP and index.args[1].data == 1


@pytest.mark.parametrize("width", [8, 9, 10, 17, 40])
@pytest.mark.parametrize("says_likely", [True, False])
def test_a_clamped_row_has_one_vector_body_and_no_gather(width, says_likely):
    source, f = image(), fl.Func("f")
    clamped = fl.lambda_func(x, source[fl.clamp(x, 0, source.width() - 1)])
    padded = fl.BoundaryConditions.repeat_edge(source) if says_likely else clamped
    f[x] = padded[x - 1] + 2 * padded[x + 2]
    f.vectorize(x, 8)
    data = pixels(width)
    wide = np.pad(data, 2, "edge")
    module = assert_computes(f, [data], wide[1:-3] + 2 * wide[4:])
    assert [is_dense(load) for load in vector_loads(module.body, "image")] == [True, True]


@pytest.mark.parametrize("width", [3, 16, 21])
def test_an_update_is_partitioned_without_repeating_an_element(width):
    source, f, r = image(), fl.Func("f"), fl.RDom([(-1, 3)])
    f[x] = 0
    f[x] += fl.BoundaryConditions.constant_exterior(source, 0)[x + r.x]
    f.update().vectorize(x, 4, fl.TailStrategy.GuardWithIf).unroll(r.x)
    data = pixels(width)
    module = assert_computes(f, [data], np.convolve(data, [1, 1, 1], "same").astype(np.int32))
    assert any(map(is_dense, vector_loads(module.body, "image")))


def test_partitioning_can_be_turned_off():
    source, f = image(), fl.Func("f")
    f[x] = fl.BoundaryConditions.repeat_edge(source)[x - 1]
    f.vectorize(x, 8).never_partition_all()
    assert len(statements(lowered(f).body, For)) == 1


def test_a_guard_on_a_serial_loop_becomes_its_bound():
    f, r = fl.Func("f"), fl.RDom([(0, 6), (0, 6)])
    r.where(r.x <= r.y)
    f[x, y] = 0
    f[r.x, r.y] = 1
    module = assert_computes(f, [], np.tri(6, dtype=np.int32))
    assert not any(statements(loop.body, If) for loop in statements(module.body, For))


@pytest.mark.parametrize("stride", [2, 3, 4, -1, -2])
def test_strided_loads_become_dense_and_stay_within_the_input(stride):
    source, f = image(), fl.Func("f")
    f[x] = source[stride * x + max(-15 * stride, 0)]
    f.vectorize(x, 8)
    data = pixels(15 * abs(stride) + 1)
    module = assert_computes(f, [data], data[::stride].copy())
    assert all(map(is_dense, vector_loads(module.body, "image")))


@pytest.mark.parametrize("offset", [0, 1])
def test_upsampling_loads_half_a_vector_whatever_the_parity(offset):
    source, f = image(), fl.Func("f")
    f[x] = source[(x + offset) // 2]
    f.vectorize(x, 8)
    data = pixels(12)
    module = assert_computes(f, [data], np.repeat(data, 2)[offset : offset + 21])
    assert {(is_dense(load), load.type.lanes) for load in vector_loads(module.body, "image")} == {(True, 4)}


def test_stores_to_interleaved_channels_become_one():
    source, f = image(), fl.Func("f")
    f[c, x] = source[x] + c
    f.bound(c, 0, 3).unroll(c).vectorize(x, 8).output_buffer().dim(1).set_stride(3)
    data = pixels(19)
    module = assert_computes(f, [data], data[:, None] + np.arange(3, dtype=np.int32))
    assert [(is_dense(store), store.value.type.lanes) for store in statements(module.body, Store)] == [(True, 24)]


def test_a_reduction_inside_a_vector_keeps_its_lanes_on_the_stack():
    source, f, r = image(), fl.Func("f"), fl.RDom([(0, 5)])
    f[x] = fl.maximum(source[x + r.x])
    f.vectorize(x, 8)
    data = pixels(24)
    module = assert_computes(f, [data], np.lib.stride_tricks.sliding_window_view(data, 5).max(axis=1))
    assert {(each.memory, each.size.data) for each in statements(module.body, Allocate)} == {(Memory.STACK, 8)}


def test_nested_vector_loops_reduce_neighbouring_lanes_of_one_dense_load():
    source, f, r = image(type_=fl.Int(16)), fl.Func("f"), fl.RDom([(0, 2)])
    f[x] += fl.i32(source[2 * x + r.x]) * (r.x + 3)
    f.update().atomic().vectorize(r.x).vectorize(x, 8)
    data = pixels(32, dtype=np.int16)
    module = assert_computes(f, [data], data.reshape(16, 2) @ np.array([3, 4], np.int32))
    assert [(each.args[0].type.lanes, each.type.lanes) for each in find(all_exprs(module.body), Op.REDUCE)] == [(16, 8)]


@pytest.mark.parametrize("is_parallel", [False, True])
def test_an_update_stays_atomic_only_where_threads_race(is_parallel):
    source, f, r = image(type_=fl.UInt(8)), fl.Func("f"), fl.RDom([(0, 50)])
    f[x] = 0
    f[source[r.x] % 4] += 1
    f.update().atomic()
    if is_parallel:
        f.update().parallel(r.x)
    data = pixels(50, dtype=np.uint8)
    module = assert_computes(f, [data], np.bincount(data % 4).astype(np.int32))
    assert bool(statements(module.body, Atomic)) == is_parallel


def test_a_condition_on_data_becomes_a_mask():
    source, f, r = image(), fl.Func("f"), fl.RDom([(0, 16)])
    r.where(source[r.x] > 50)
    f[x] = -1
    f[r.x] = source[r.x]
    f.update().vectorize(r.x, 8)
    data = pixels(16)
    module = assert_computes(f, [data], np.where(data > 50, data, -1))
    assert any(store.mask for store in statements(module.body, Store))


def test_a_chain_of_stages_holds_two_buffers_at_a_time():
    stage = image()
    for _ in range(6):
        stage = fl.lambda_func(x, stage[x] + stage[x + 1]).compute_root()
    live = peak = 0
    for stmt in lowered(stage).body:
        live += isinstance(stmt, Allocate) - isinstance(stmt, Free)
        peak = max(peak, live)
    assert (peak, live) == (2, 0)


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        (lambda f: f.vectorize(x), "cannot vectorize f.x: its extent is not a constant"),
        (lambda f: f.unroll(y), "cannot unroll f.y: its extent is not a constant"),
        (lambda f: f.vectorize(x, 4096), "the limit is 1024 lanes"),
        (lambda f: f.unroll(x, 1000).unroll(y, 1000), "1,000,000 copies"),
    ],
)
def test_a_loop_that_cannot_be_vectorized_or_unrolled_is_refused_with_its_line(schedule, message):
    f = fl.Func("f")
    f[x, y] = x + y
    schedule(f)
    with pytest.raises(fl.ForgelineError, match=message) as refusal:
        lowered(f)
    assert refusal.value.site.line == schedule.__code__.co_firstlineno


def test_a_loop_that_must_be_partitioned_is_so_in_the_tail_of_an_outer_one_too():
    source, f, (yo, yi) = image(2), fl.Func("f"), fl.vars("yo yi")
    f[x, y] = fl.BoundaryConditions.repeat_edge(source, [(0, source.width())])[x - 1, y]
    f.split(y, yo, yi, 4, fl.TailStrategy.GuardWithIf).reorder(yi, x, yo).vectorize(yi, 2).unroll(yi)
    f.always_partition([x])
    data = pixels(6, 9)
    module = assert_computes(f, [data], np.pad(data, [(0, 0), (1, 0)], "edge")[:, :-1])
    steady, tail = (loop for loop in statements(module.body, For) if loop.name.endswith(".yo"))
    for rows in steady, tail:
        assert any(loop.name.endswith(".x.side") for loop in statements(rows.body, For))
