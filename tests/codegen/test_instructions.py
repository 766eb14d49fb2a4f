"""Tensor-core and copy instructions, in kernels written by hand: interpreted, emulated, assembled and on a GPU."""

import dataclasses

import numpy as np
import pytest

from forgeline.codegen.artifacts import Artifacts
from forgeline.codegen.cuda.ptx import Assemblies
from forgeline.contract.errors import ForgelineError
from forgeline.contract.host import host_target
from forgeline.ir import expr as e
from forgeline.ir import stmt as s
from forgeline.ir import types as t
from forgeline.ir.expr import address_of
from forgeline.ir.instructions import AMPERE, HOPPER
from forgeline.ir.interpreter import run_module
from forgeline.ir.module import Kernel, KernelBuffer, TensorMap
from forgeline.ir.printer import format_module
from forgeline.ir.verifier import VerificationError
from forgeline.ir.visit import map_stmts
from tests.support.ir_modules import compiled, module_of, result, source

EMULATED = host_target().with_features("cuda_emulated")
THREAD = e.node(e.Op.GPU_ID, t.INT32, (), ("thread", 0))
ARGUMENTS = (source("a", t.FLOAT16), source("b", t.FLOAT16), result("out", t.FLOAT16))


def run(name, *operands, options=()):
    return s.Instruction(name, tuple(e.const(each) if isinstance(each, int) else each for each in operands), options)


def at(buffer, index=0):
    return address_of(buffer, e.ZERO + index if isinstance(index, e.Expr) else e.const(index))


def shared(name, count, offset, type_=t.FLOAT16):
    return s.Allocate(name, type_, e.const(count, t.INT64), memory=s.Memory.SHARED, offset=e.const(offset))


def registers(name, count, type_):
    return s.Allocate(name, type_, e.const(count, t.INT64), memory=s.Memory.STACK)


def total(register):
    return e.cast(t.FLOAT16, e.load("sums", t.FLOAT32, e.const(register)))


def launching(body, threads, arch, target, maps=(), axes=(), without=""):
    body = map_stmts(tuple(body), lambda stmt: () if getattr(stmt, "name", None) == without else stmt)
    buffers = tuple(KernelBuffer(each.name, t.FLOAT16, each.is_written) for each in ARGUMENTS)
    shapes = [(e.const(count), e.ONE, e.ONE) for count in (1, threads)]
    axes = tuple(((e.const(width), e.ONE), (e.const(height), e.const(width))) for width, height in axes)
    return module_of(
        ARGUMENTS,
        *(s.Transfer(each.name, s.Move.TO_DEVICE) for each in ARGUMENTS),
        s.Launch("k", *shapes, e.const(50 << 10), (), ("a", "b", "out"), axes),
        s.Transfer("out", s.Move.WROTE_DEVICE),
        target=target,
        kernels=(Kernel("k", (), buffers, body, (threads, 1, 1), maps=maps, oldest_arch=arch),),
    )


def warp_module(target, without=""):
    """16×16 by 16×16, both row-major."""
    piece = THREAD % 16 * 16 + THREAD // 16 * 8
    left, right = ([e.load(name, t.UINT32, e.const(i)) for i in range(4)] for name in ("left", "right"))
    corner = THREAD // 4 * 16 + THREAD % 4 * 2
    body = [
        shared("tiles", 512, 0),
        *(registers(name, 4, t.UINT32) for name in ("left", "right")),
        registers("sums", 8, t.FLOAT32),
        *(s.Store("sums", (e.const(i),), e.const(0, t.FLOAT32)) for i in range(8)),
        run("copy", at("tiles", THREAD * 8), at("a", THREAD * 8), 16),
        run("copy", at("tiles", THREAD * 8 + 256), at("b", THREAD * 8), 16),
        run("commit_copies"),
        run("await_copies", options=(0,)),
        s.Barrier(),
        run("load_matrices", at("left"), at("tiles", piece), options=(0,)),
        run("load_matrices", at("right"), at("tiles", piece + 256), options=(1,)),
        *(run("warp_product", at("sums", 4 * i), *left, *right[2 * i : 2 * i + 2], options=(0,)) for i in range(2)),
        *(s.Store("out", (corner + (i // 4 * 8 + i // 2 % 2 * 128 + i % 2),), total(i)) for i in range(8)),
    ]
    return launching(body, 32, AMPERE, target, without=without)


def group_module(target, without="", depth=16):
    """60×depth by depth×16, both row-major, in boxes that reach past the last row."""
    a, b, out = (e.var(f"{name}.map", t.HANDLE) for name in ("a", "b", "out"))
    maps = (TensorMap(a.data, "a", (depth, 64), 2 * depth), TensorMap(b.data, "b", (16, depth), 32))
    maps += (TensorMap(out.data, "out", (16, 64), 32),)
    options = (0, 16, 32, 256, 0, 1, 2 * depth, 16 * depth, 0, 0)
    words = [e.bitcast(t.UINT32, e.shuffle([total(i), total(i + 1)], (0, 1))) for i in range(0, 8, 2)]
    matrices = [each for k in range(0, depth, 16) for each in (at("right", k * 16), at("left", k))]
    row = THREAD // 32 * 16 + THREAD % 16
    loads = (
        run("arrive_expecting", at("full"), 160 * depth),
        run("load_box", at("left"), at("full"), a, 0, 0),
        run("load_box", at("right"), at("full"), b, 0, 0),
    )
    stores = (run("store_box", at("done"), out, 0, 0), run("commit_stores"), run("await_stores", options=(0,)))
    body = [
        *(shared(name, 4096, 8192 * i) for i, name in enumerate(("left", "right", "done"))),
        shared("full", 1, 49 << 10, t.UINT64),
        registers("sums", 8, t.FLOAT32),
        s.If(e.eq(THREAD, 0), (run("init_signal", at("full"), options=(1,)),)),
        s.Barrier(),
        s.If(e.eq(THREAD, 0), loads),
        run("await_phase", at("full"), 0),
        run("begin_products"),
        run("group_product", at("sums"), 0, *matrices, options=options),
        run("commit_products"),
        run("await_products", at("sums"), options=(8, 0)),
        run("store_matrices", at("done", row * 16 + (THREAD // 16 + row // 4) % 2 * 8), *words),
        run("publish_shared"),
        run("partial_barrier", 1, 128),
        s.If(e.eq(THREAD, 0), stores),
    ]
    return launching(body, 128, HOPPER, target, maps, ((depth, 60), (16, depth), (16, 60)), without)


def is_right(call, rows, depth):
    random = np.random.default_rng(depth)
    a, b = (random.integers(-4, 5, shape).astype(np.float16) for shape in ((rows, depth), (depth, 16)))
    out = np.full((rows + 4) * 16, 99, np.float16)
    call(a.ravel(), b.ravel(), out)
    return np.array_equal(out, np.append(a @ b, [99] * 64))


@pytest.fixture(params=["interpreted", "emulated", pytest.param("real", marks=pytest.mark.gpu)])
def build(request):
    def interpreted(module):
        return lambda *arguments: run_module(module, arguments)

    target = host_target().with_features("cuda") if request.param == "real" else EMULATED
    return lambda make, **more: (interpreted if request.param == "interpreted" else compiled)(make(target, **more))


def test_a_warp_multiplies_what_it_copied(build):
    assert is_right(build(warp_module), 16, 16)


@pytest.mark.parametrize("depth", [16, 32, 64])
def test_four_warps_multiply_boxes_of_each_swizzle(build, depth):
    assert is_right(build(group_module, depth=depth), 60, depth)


def test_the_emulated_device_shows_a_copy_that_is_not_awaited():
    assert not is_right(compiled(warp_module(EMULATED, "await_copies")), 16, 16)


@pytest.mark.parametrize(
    ("without", "message"),
    [
        ("await_phase", "a matrix changes while a product reads it|still under way"),
        ("arrive_expecting", "wait for something that never happens"),
        ("init_signal", "before it is initialised"),
        ("begin_products", "without a fence"),
        ("commit_products", "a product is still under way"),
        ("await_stores", "a box copy is still under way"),
    ],
)
def test_the_emulated_device_refuses_a_kernel_that_skips_a_step(without, message):
    with pytest.raises((ForgelineError, RuntimeError), match=message):
        is_right(compiled(group_module(EMULATED, without)), 60, 16)


def test_the_emulated_device_hides_stores_from_box_copies_until_a_fence():
    assert not is_right(compiled(group_module(EMULATED, "publish_shared")), 60, 16)


def test_only_the_cubin_for_hopper_has_its_instructions():
    pytest.importorskip("cuda.bindings.nvjitlink", reason="needs the cuda extra")
    module = group_module(host_target().with_features("cuda"))
    assemblies = Assemblies(module)
    assert "wgmma" in assemblies.for_arch(HOPPER)
    assert "wgmma" not in assemblies.for_arch(assemblies.fallback_arch)
    for each in (module, warp_module(module.target)):
        assert Artifacts(each).host.object().count(b"\x7fELF\x02\x01\x01") >= 2


def test_instructions_are_printed_with_their_options():
    assert "sums[0]), count=8, pending=0)" in format_module(group_module(EMULATED))


def test_the_verifier_checks_operands_and_architecture():
    with pytest.raises(VerificationError, match="the operands are gsi, not sgi"):
        launching([shared("tile", 8, 0), run("copy", at("a"), at("tile"), 16)], 32, AMPERE, EMULATED)
    module = group_module(EMULATED)
    older = dataclasses.replace(module.kernels[0], oldest_arch=AMPERE)
    with pytest.raises(VerificationError, match="only a kernel for sm_90"):
        module_of(ARGUMENTS, *module.body, target=EMULATED, kernels=(older,))
