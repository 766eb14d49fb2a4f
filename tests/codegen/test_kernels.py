"""Kernels, on the emulated device and on a real one, against the interpreter."""

import dataclasses
import re
import sys

import numpy as np
import pytest

from forgeline.codegen.artifacts import Artifacts
from forgeline.contract.errors import ForgelineError
from forgeline.contract.host import host_target
from forgeline.contract.target import Target
from forgeline.ir import expr as e
from forgeline.ir import stmt as s
from forgeline.ir import types as t
from forgeline.ir.expr import Op
from forgeline.ir.module import Constant, Kernel, KernelBuffer
from tests.support.ir_modules import assert_runs_as_interpreted, compiled, module_of, result, scalar, source
from tests.support.operations import COUNT, TYPES, OperationTable

EMULATED = host_target().with_features("cuda_emulated")
THREAD, BLOCK = (e.node(Op.GPU_ID, t.INT32, (), (kind, 0)) for kind in ("thread", "block"))
PLACE = BLOCK * 64 + THREAD


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def target(request):
    return EMULATED if request.param == "emulated" else Target.parse("host-cuda")


@pytest.fixture
def offline_target():
    pytest.importorskip("cuda.bindings.nvjitlink", reason="needs the cuda extra")
    return host_target().with_features("cuda", "cuda_capability_80")


def launching(arguments, body, target, threads=64, blocks=2, shared=0, **more):
    buffers = [each for each in arguments if each.is_buffer]
    scalars = tuple(e.var(each.name, t.Type.parse(each.type)) for each in arguments if not each.is_buffer)
    parameters = tuple(KernelBuffer(each.name, t.Type.parse(each.type), each.is_written) for each in buffers)
    shapes = [(e.const(count), e.ONE, e.ONE) for count in (blocks, threads)]
    return module_of(
        arguments,
        *(s.Transfer(each.name, s.Move.TO_DEVICE) for each in buffers),
        s.Launch("f.s0.x", *shapes, e.const(shared), scalars, tuple(each.name for each in buffers)),
        *(s.Transfer(each.name, s.Move.WROTE_DEVICE) for each in buffers if each.is_written),
        target=target,
        kernels=(Kernel("f.s0.x", scalars, parameters, tuple(body), (threads, 1, 1)),),
        **more,
    )


def operation_kernel(type_, target):
    table = OperationTable(type_, 1, target)
    table.module = launching(table.arguments, (s.Let("i", THREAD), *table.stores), target, COUNT, 1)
    return table


@pytest.mark.parametrize("type_", TYPES, ids=str)
def test_operations_match_the_interpreter(type_, target):
    table = operation_kernel(type_, target)
    table.check(compiled(table.module))


@pytest.mark.parametrize("type_", TYPES, ids=str)
def test_operations_assemble_and_need_nothing_at_run_time(type_, offline_target):
    code = Artifacts(operation_kernel(type_, offline_target).module)
    assert ".extern .func" not in code.ptx
    assert code.host.object().count(b"\x7fELF\x02\x01\x01") >= 1 + (sys.platform == "linux")


def cooperative_module(type_, target):
    """Reverses each block through shared memory, and uses each way in which threads work together."""
    value, old = e.load("tile", type_, -THREAD + 63), e.var("old", type_)
    quad = e.ramp(THREAD % 32 * 4, 1, 4)
    body = [
        s.Allocate("tile", type_, e.const(64, t.INT64), memory=s.Memory.SHARED, offset=e.const(16)),
        s.Store("tile", (THREAD,), e.load("a", type_, PLACE) + e.var("bias", type_)),
        s.Barrier(),
        s.Store("out", (PLACE,), e.node(Op.WARP_SHUFFLE, type_, (value, (THREAD + 5) % 32))),
        s.Store("out", (PLACE + 128,), e.node(Op.WARP_REDUCE, type_, (value,), int(Op.ADD))),
        s.Atomic("out", (THREAD % 2 + 256,), "old", old + value),
        s.Atomic("out", (e.const(258),), "old", e.maximum(old, value)),
        s.Store("out", (PLACE + 384,), e.cast(type_, e.load("table", t.UINT8, THREAD % 3))),
        s.If(e.le(32, THREAD), (s.Return(),)),
    ]
    if type_.bits <= 32:
        body.append(s.Store("out", (quad + (BLOCK * 128 + 512),), e.load("a", type_.with_lanes(4), quad)))
    arguments = [scalar("bias", type_), source("a", type_), result("out", type_)]
    return launching(
        arguments, body, target, shared=528, constants=(Constant("table", t.UINT8, ((0, 3),), b"\7\0\11"),)
    )


COOPERATIVE_TYPES = [t.UINT8, t.INT32, t.INT64, t.FLOAT16, t.FLOAT32, t.FLOAT64]


@pytest.mark.parametrize("type_", COOPERATIVE_TYPES, ids=str)
def test_threads_work_together(type_, target):
    values = np.random.default_rng(5).integers(0, 9, 128).astype(type_.name)
    assert_runs_as_interpreted(cooperative_module(type_, target), 2, values, np.zeros(768, type_.name))


@pytest.mark.parametrize("type_", COOPERATIVE_TYPES, ids=str)
def test_cooperative_kernels_assemble(type_, offline_target):
    assert b"k0_f_s0_x" in Artifacts(cooperative_module(type_, offline_target)).host.object()


def test_ptx_uses_the_instructions_that_make_kernels_fast(offline_target):
    ptx = Artifacts(cooperative_module(t.FLOAT32, offline_target)).ptx
    for wanted in (
        r"ld\.global\.nc\.v[24]",
        r"st\.global\.v[24]",
        r"ld\.shared",
        r"\bred\S*add\.f32",
        r"shfl\.sync",
    ):
        assert re.search(wanted, ptx), wanted
    assert re.search(r"\.maxntid 64", ptx)
    assert ".target sm_75" in ptx


def test_a_failed_check_in_a_kernel_is_reported(target):
    body = [s.Assert(e.lt(PLACE, e.var("n")), s.Fault.OUT_OF_BOUNDS, ()), s.Store("out", (PLACE,), PLACE)]
    function = compiled(launching([scalar("n", t.INT32), result("out", t.INT32)], body, target))
    function(128, np.zeros(128, "int32"))
    with pytest.raises(ForgelineError):
        function(100, np.zeros(128, "int32"))


def test_the_emulated_device_reports_a_misaligned_vector():
    index = e.ramp(PLACE * 4 + e.var("n"), 1, 4)
    function = compiled(
        launching([scalar("n", t.INT32), result("out", t.INT32)], [s.Store("out", (index,), index)], EMULATED)
    )
    function(4, np.zeros(520, "int32"))
    with pytest.raises(ForgelineError):
        function(1, np.zeros(520, "int32"))


@pytest.mark.parametrize("memory", [s.Memory.DEVICE, s.Memory.MIRRORED], ids=lambda memory: memory.value)
def test_scratch_memory_passes_between_kernels(memory, target):
    copy = s.Store("to", (PLACE,), e.load("from", t.INT32, -PLACE + 127) + 1)
    module = launching([source("from", t.INT32), result("to", t.INT32)], [copy], target)
    launch = module.body[2]
    first, second = (dataclasses.replace(launch, buffers=names) for names in (("from", "mid"), ("mid", "to")))
    between = [first]
    if memory is s.Memory.MIRRORED:
        up, down = s.Transfer("mid", s.Move.TO_DEVICE), s.Transfer("mid", s.Move.TO_HOST)
        edit = s.Store("mid", (e.ZERO,), e.load("mid", t.INT32, e.ONE) * 5)
        between = [
            up,
            first,
            s.Transfer("mid", s.Move.WROTE_DEVICE),
            down,
            edit,
            s.Transfer("mid", s.Move.WROTE_HOST),
            up,
        ]
    allocation = s.Allocate("mid", t.INT32, e.const(128, t.INT64), memory=memory)
    body = (*module.body[:2], allocation, *between, second, s.Free("mid"), module.body[3])
    assert_runs_as_interpreted(
        dataclasses.replace(module, body=body), np.arange(128, dtype="int32"), np.zeros(128, "int32")
    )


def test_what_a_kernel_cannot_do_is_refused():
    with pytest.raises(ForgelineError, match="trace cannot run inside a GPU kernel"):
        compiled(launching([], [s.Trace("produce", "f")], EMULATED))


def test_without_the_cuda_extra_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(ForgelineError, match=r"pip install 'forgeline\[cuda\]'"):
        Artifacts(cooperative_module(t.INT32, host_target().with_features("cuda"))).host.object()


@pytest.mark.parametrize("type_", [t.INT8, t.INT16, t.INT32])
def test_the_magnitude_of_the_least_integer_is_negative_again_when_read_as_signed(target, type_):
    magnitude = e.intrinsic("abs", type_.with_kind("uint"), e.load("values", type_, PLACE))
    store = s.Store("out", (PLACE,), e.cast(t.INT64, e.cast(type_, magnitude)))
    module = launching([source("values", type_), result("out", t.INT64)], [store], target)
    values, out = np.resize(np.array([type_.minimum, -5, type_.maximum], type_.name), 128), np.zeros(128, np.int64)
    compiled(module)(values, out)
    np.testing.assert_array_equal(out, np.abs(values))
