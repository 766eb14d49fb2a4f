import numpy as np
import pytest

import forgeline as fl
from forgeline.ir.expr import Op
from forgeline.ir.stmt import Allocate, Barrier, For, If, Launch, Memory, Move, Store, Transfer
from forgeline.ir.visit import all_exprs, find
from tests.support.lowering import assert_computes, lowered, pixels, statements, vector_loads

x, y, xo, yo, xi, yi = fl.vars("x y xo yo xi yi")
GUARD = fl.TailStrategy.GuardWithIf
TARGETS = pytest.mark.parametrize("target", ["host-cuda_emulated", pytest.param("host-cuda", marks=pytest.mark.gpu)])


def stencil_chain(count):
    """Sums of neighbours, one after another, and what they make of an array."""
    stages = [fl.ImageParam(fl.Int(32), 1, "image")]
    for number in range(count):
        stages.append(fl.Func(f"f{number}"))
        stages[-1][x] = stages[-2][x] + stages[-2][x + 1]
    data = expected = pixels(37 + count)
    for _ in range(count):
        expected = expected[:-1] + expected[1:]
    return stages[1:], data, expected


@TARGETS
def test_shared_stages_are_fenced_and_reuse_each_others_memory(target):
    (*inner, last), data, expected = stencil_chain(5)
    last.gpu_tile(x, xo, xi, 16, GUARD)
    for stage in inner:
        stage.compute_at(last, xo).gpu_threads(x)
    module = assert_computes(last, [data], expected, target)
    (launch,) = statements(module.body, Launch)
    assert launch.threads[0].data == 20
    assert launch.shared_bytes.data == 2 * 20 * 4
    assert statements(module.kernels[0].body, Barrier)


@TARGETS
def test_what_only_one_thread_touches_stays_in_its_registers(target):
    source, total, f, r = fl.ImageParam(fl.Int(32), 2, "image"), fl.Func("total"), fl.Func("f"), fl.RDom([(0, 3)])
    total[x] += source[x, r.x]
    f[x] = total[x]
    f.gpu_tile(x, xo, xi, 8)
    total.compute_at(f, xo).gpu_threads(x).update().reorder(x, r.x).gpu_threads(x)
    data = pixels(3, 21)
    body = assert_computes(f, [data], data.sum(axis=0, dtype=np.int32), target).kernels[0].body
    assert {(each.memory, each.size.data) for each in statements(body, Allocate)} == {(Memory.STACK, 1)}
    assert not statements(body, Barrier)


@TARGETS
def test_a_thread_gets_device_memory_when_its_size_is_known_only_at_run_time(target):
    radius, square, f = fl.Param(fl.Int(32), "radius"), fl.Func("square"), fl.Func("f")
    square[x] = x * x
    f[x] = square[x] + square[x + radius]
    f.split(x, x, yi, 2).unroll(yi).gpu_tile(x, xo, xi, 4)
    square.compute_at(f, yi)
    at = np.arange(19, dtype=np.int32)
    module = assert_computes(f, [5], at**2 + (at + 5) ** 2, target)
    assert [each.memory for each in statements(module.body, Allocate)] == [Memory.DEVICE]


@TARGETS
@pytest.mark.parametrize("width", [64, 67])
def test_neighbouring_accesses_are_joined_where_the_arguments_are_aligned(target, width):
    source, f = fl.ImageParam(fl.Int(32), 2, "image"), fl.Func("f")
    f[x, y] = source[x, y] + 1
    f.unroll(x, 4).gpu_tile(x, y, xi, yi, 4, 2, GUARD)
    data = pixels(5, width)
    body = assert_computes(f, [data], data + 1, target).kernels[0].body
    assert [load.type.lanes for load in vector_loads(body, "image")] == [4]
    assert sorted(store.value.type.lanes for store in statements(body, Store)) == [1, 1, 1, 1, 4]


@TARGETS
def test_only_buffers_that_both_sides_use_are_copied(target):
    (on_host, first, second, last), data, expected = stencil_chain(4)
    for stage in (on_host, first, second):
        stage.compute_root()
    for stage in (first, second):
        stage.gpu_tile(x, xi, 8)
    module = assert_computes(last, [data], expected, target)
    memories = {each.name: each.memory for each in statements(module.body, Allocate)}
    assert memories == {"f0": Memory.MIRRORED, "f1": Memory.DEVICE, "f2": Memory.MIRRORED}
    moves = [(each.buffer, each.move) for each in statements(module.body, Transfer)]
    assert (
        moves.index(("f0", Move.WROTE_HOST)) < moves.index(("f0", Move.TO_DEVICE)) < moves.index(("f2", Move.TO_HOST))
    )


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        (lambda f, g: g.gpu_tile(x, y, xi, yi, 64, 32), "needs 2048 threads, and CUDA's limit is 1024"),
        (lambda f, g: f.compute_at(g.gpu_tile(y, yi, 512).bound(x, 0, 99), y).gpu_threads(y), "sm_80 is 166,912"),
        (lambda f, g: g.split(x, xo, xi, 8).gpu_threads(xi), "must be inside a gpu_blocks loop"),
        (lambda f, g: f.compute_at(g.gpu_tile(x, y, xi, yi, 8, 8), y).gpu_threads(x), "innermost gpu_blocks loop"),
        (lambda f, g: f.compute_root().store_in(fl.MemoryType.GPUShared), "outside any gpu_blocks loop"),
    ],
)
def test_a_schedule_that_does_not_fit_the_gpu_is_refused_with_its_line(schedule, message):
    f, g = fl.Func("f"), fl.Func("g")
    f[x, y] = x + y
    g[x, y] = f[x, y] + f[x + 1, y]
    schedule(f, g)
    with pytest.raises(fl.ForgelineError, match=message) as refusal:
        lowered(g, "host-cuda-cuda_capability_80")
    assert refusal.value.site.line == schedule.__code__.co_firstlineno


@TARGETS
@pytest.mark.parametrize(("step", "lag"), [(1, 1), (-1, 1), (1, 3), (1, -2), (2, 2)])
def test_an_unrolled_scan_in_place_loads_ahead_all_that_it_has_not_stored(target, step, lag):
    source, table, f = fl.ImageParam(fl.Int(32), 2, "image"), fl.Func("table"), fl.Func("f")
    r, first = fl.RDom([(0, 13)]).x, 3 if step > 0 else 20
    table[x, y] = source[x, y]
    table[x, first + step * r] += 2 * table[x, first + step * r - lag * np.sign(step).item()]
    f[x, y] = table[x, y]
    table.compute_root().update().gpu_tile(x, xo, xi, 4, GUARD).unroll(r, 4)
    data = pixels(30, 6)
    expected = data.copy()
    for row in range(first, first + 13 * step, step):
        expected[row] += 2 * expected[row - lag * np.sign(step)]
    (kernel,) = assert_computes(f, [data], expected, target).kernels
    steady = next(loop for loop in statements(kernel.body, For) if not statements(loop.body, If))
    first_store = next(at for at, stmt in enumerate(steady.body) if isinstance(stmt, Store))
    ahead = {load for load in find(all_exprs(steady.body[:first_store]), Op.LOAD) if load.data == "table"}
    assert len(ahead) == 4 + abs(lag) // abs(step)
