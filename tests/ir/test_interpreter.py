"""The interpreter computes what NumPy does, and refuses what compiled code would only get away with."""

import dataclasses

import numpy as np
import pytest

from forgeline.contract.signature import Argument, Signature
from forgeline.contract.target import Target
from forgeline.ir import expr as e
from forgeline.ir import stmt as s
from forgeline.ir import types as t
from forgeline.ir.expr import Op
from forgeline.ir.interpreter import CallFailed, InterpreterError, Query, UndefinedValueError, evaluate, run_module
from forgeline.ir.module import IS_QUERY, Kernel, KernelBuffer, Module, shape_var

X, Y = e.var("x"), e.var("y")
THREAD = e.node(Op.GPU_ID, t.INT32, (), ("thread", 0))


def module(rank, *body, **more):
    arguments = (Argument("a", "input", "int32", rank), Argument("out", "output", "int32", rank))
    return Module("subject", Target.parse("x86-64-linux"), Signature(arguments), body, **more)


def run(*body, **more):
    out = np.zeros(64, "int32")
    run_module(module(1, *body, **more), [np.arange(64, dtype="int32"), out])
    return out


def at(buffer, *indices):
    return e.load(buffer, t.INT32, *indices)


def scratch(name, size, **more):
    return s.Allocate(name, t.INT32, e.const(size, t.INT64), (s.Dim(e.ZERO, e.const(size), e.ONE),), **more)


@pytest.mark.parametrize(
    ("a", "b", "quotient", "remainder"),
    [(7, 2, 3, 1), (-7, 2, -4, 1), (7, -2, -3, 1), (-7, -2, 4, 1), (7, 0, 0, 0), (-(2**31), -1, -(2**31), 0)],
)
def test_division_is_euclidean(a, b, quotient, remainder):
    assert [evaluate(each, {"x": a, "y": b}) for each in (X // Y, X % Y)] == [quotient, remainder]


@pytest.mark.parametrize("type_", [t.UINT8, t.INT16, t.UINT64, t.FLOAT16, t.FLOAT32], ids=str)
def test_arithmetic_wraps_and_rounds_as_numpy_does(type_):
    a, b = np.random.default_rng(0).uniform(0, 250, (2, 50)).astype(type_.name)
    x, y = (e.var(name, type_.with_lanes(50)) for name in "xy")
    assert evaluate(x * y - x + y, {"x": tuple(a.tolist()), "y": tuple(b.tolist())}) == tuple((a * b - a + b).tolist())


def test_arrays_may_have_any_strides_and_mins():
    image = np.arange(48, dtype="int32").reshape(6, 8)[::-1, ::2]
    out = np.zeros((4, 6), "int32")
    store = s.Store("out", (Y, X), at("a", X + 10, Y - 3))
    run_module(
        module(2, s.For("y", e.ZERO, e.const(6), (s.For("x", e.ZERO, e.const(4), (store,)),))), [(image, (10, -3)), out]
    )
    np.testing.assert_array_equal(out, image.T)


@pytest.mark.parametrize("is_flat", [False, True])
@pytest.mark.parametrize("index", [-1, 64])
def test_an_access_out_of_range_is_refused(index, is_flat):
    with pytest.raises(InterpreterError, match="outside"):
        run(s.Store("out", (e.ZERO,), at("a", e.const(index))), is_flat=is_flat)


def test_a_flat_store_between_the_elements_of_an_array_is_refused():
    arrays = [np.zeros(4, "int32"), np.zeros(8, "int32")[::2]]
    with pytest.raises(InterpreterError, match="may not be written"):
        run_module(module(1, s.Store("out", (e.ONE,), e.ONE), is_flat=True), arrays)


def test_an_undefined_value_may_be_computed_with_but_not_used():
    unset = at("tmp", e.ZERO) + 1
    start = (scratch("tmp", 2), s.Store("tmp", (e.ONE,), unset))
    assert run(*start, s.Store("out", (e.ZERO,), e.select(e.TRUE, 5, unset)))[0] == 5
    for use in (s.Store("out", (e.ZERO,), unset), s.Evaluate(at("a", unset)), s.If(e.lt(unset, 1), ())):
        with pytest.raises(UndefinedValueError):
            run(*start, use)


def test_freed_memory_is_out_of_reach():
    with pytest.raises(InterpreterError, match="tmp is not in scope"):
        run(scratch("tmp", 1), s.Free("tmp"), s.Store("tmp", (e.ZERO,), e.ONE))


def test_failed_checks_fail_the_call():
    with pytest.raises(CallFailed, match="x is 3") as caught:
        run(s.Let("x", e.const(3)), s.Assert(e.lt(X, 2), s.Fault.CONSTRAINT, ("x is ", X)))
    assert caught.value.fault is s.Fault.CONSTRAINT
    with pytest.raises(CallFailed, match="from 0 to 64"):
        run(s.Require("a", ((e.ZERO, e.const(64)),)))


def test_a_bounds_query_is_answered():
    wanted = s.Dim(shape_var("out", "min", 0) - 1, shape_var("out", "extent", 0) + 2, e.ONE)
    subject = module(1, s.If(IS_QUERY, (s.Propose("a", (wanted,)), s.Return())), s.Evaluate(at("a", e.ZERO)))
    assert run_module(subject, [Query(), (np.zeros(5, "int32"), [7])]).proposed == {"a": ((6, 7, 1),)}


def test_a_tile_product_is_a_matrix_product():
    tiles = [(at(name, e.const(start)), e.const(8)) for name, start in (("out", 1), ("a", 0), ("a", 32))]
    out = run(s.TileProduct(*tiles, (2, 3), e.const(4)), is_flat=True).reshape(8, 8)
    a = np.arange(64).reshape(8, 8)
    np.testing.assert_array_equal(out[:2, 1:4], a[:2, :4] @ a[4:, :3])


def reversal(thread, *between):
    return (s.Store("tile", (thread,), at("a", thread)), *between, s.Store("out", (thread,), at("tile", -thread + 63)))


def launch(*body, transfers=("a", "out")):
    kernel = Kernel("k", (), (KernelBuffer("a", t.INT32, False), KernelBuffer("out", t.INT32, True)), body)
    start = s.Launch("k", (e.ONE,) * 3, (e.const(64), e.ONE, e.ONE), e.const(256), (), ("a", "out"))
    return run(*(s.Transfer(name, s.Move.TO_DEVICE) for name in transfers), start, kernels=(kernel,), is_flat=True)


TILE = scratch("tile", 64, memory=s.Memory.SHARED, offset=e.ZERO)


def test_threads_wait_at_a_barrier():
    loop = s.For("x", e.ZERO, e.const(64), reversal(X, s.Barrier()), s.LoopKind.GPU_THREAD)
    for out in (launch(TILE, *reversal(THREAD, s.Barrier())), run(TILE, loop)):
        np.testing.assert_array_equal(out, np.arange(64)[::-1])


def test_a_warp_reduction_covers_just_its_warp():
    out = launch(s.Store("out", (THREAD,), e.node(Op.WARP_REDUCE, t.INT32, (at("a", THREAD),), int(Op.ADD))))
    np.testing.assert_array_equal(out, np.arange(64).reshape(2, 32).sum(axis=1).repeat(32))


def test_faults_in_the_use_of_the_device_are_found():
    with pytest.raises(UndefinedValueError):
        launch(TILE, *reversal(THREAD))
    with pytest.raises(InterpreterError, match="same barrier"):
        launch(s.If(e.lt(THREAD, 5), (s.Barrier(),)))
    with pytest.raises(UndefinedValueError):
        overlap = (dataclasses.replace(TILE, name="other"), s.Store("other", (THREAD,), THREAD))
        launch(TILE, *reversal(THREAD, *overlap, s.Barrier()))
    with pytest.raises(InterpreterError, match="current only on the host"):
        launch(transfers=("a",))


def test_an_address_has_the_alignment_of_its_element():
    excess = [e.bitcast(t.UINT64, e.node(Op.ADDRESS, t.HANDLE, (e.const(3),), name)) % 16 for name in ("tmp", "a")]
    stores = [s.Store("out", (e.const(place),), e.cast(t.INT32, each)) for place, each in enumerate(excess)]
    array, out = np.zeros(9, "int32")[1:], np.zeros(2, "int32")
    run_module(module(1, scratch("tmp", 4), *stores), [array, out])
    assert list(out) == [12, array[3:].ctypes.data % 16]
