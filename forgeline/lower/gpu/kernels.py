"""Cut each nest of GPU block loops out as a kernel, and leave its launch behind.

    gpu_block b in 0..n:                        launch k(inp, out) on n blocks of 32 threads
        gpu_thread t in 0..32:          ->
            out[b * 32 + t] = inp[t]            kernel k: out[block * 32 + thread] = inp[thread]

On the way, `threads`, `shared` and `barriers` each rewrite the kernel's body.
"""

from __future__ import annotations

import dataclasses
import re

from forgeline.contract.errors import ForgelineError
from forgeline.ir.expr import IMPURE, ONE, Expr, Op, cast, node
from forgeline.ir.gpus import most_shared_bytes
from forgeline.ir.module import Kernel, KernelBuffer, Module
from forgeline.ir.stmt import (
    Allocate,
    Atomic,
    Block,
    Critical,
    For,
    Free,
    Launch,
    Let,
    LoopKind,
    Memory,
    Prefetch,
    Stmt,
    Store,
    Trace,
)
from forgeline.ir.types import INT32, INT64, Type
from forgeline.ir.visit import all_exprs, find, free_variables, map_stmts, walk
from forgeline.lower.gpu.barriers import insert_barriers
from forgeline.lower.gpu.extents import Extents
from forgeline.lower.gpu.nests import is_loop
from forgeline.lower.gpu.shared import pack_shared_memory
from forgeline.lower.gpu.threads import BLOCKS, THREAD, ThreadMapper
from forgeline.lower.reindex import buffers_written, reindexed
from forgeline.lower.scoped import ScopedRewriter
from forgeline.lower.simplify import loop_label, simplify_block

MOST_THREADS = 1024


def extract_kernels(module: Module) -> Module:
    if not any(is_loop(stmt, LoopKind.GPU_BLOCK) or is_loop(stmt, LoopKind.GPU_THREAD) for stmt in walk(module.body)):
        return module
    extractor = _Extractor(module)
    body = extractor.block(module.body)
    return dataclasses.replace(module, body=body, kernels=(*module.kernels, *extractor.kernels))


class _Extractor(ScopedRewriter):
    def __init__(self, module: Module) -> None:
        super().__init__()
        self._module = module
        self.kernels: list[Kernel] = []

    def statement(self, stmt: Stmt) -> Block:
        if isinstance(stmt, For) and stmt.kind is LoopKind.GPU_THREAD:
            raise ForgelineError(
                f"the gpu_threads loop {loop_label(stmt)} must be inside a gpu_blocks loop. Use gpu_tile, or compute "
                "the Func at another's gpu_blocks loop.",
                stmt.site,
            )
        is_kernel = isinstance(stmt, For) and stmt.kind is LoopKind.GPU_BLOCK
        return self._launch(stmt) if isinstance(stmt, For) and is_kernel else (self.descend(stmt),)

    def _launch(self, loop: For) -> Block:
        (nest,) = map_stmts((loop,), _for_the_device)
        assert isinstance(nest, For)
        extents = Extents(self)
        extents.block((nest,))
        mapped = ThreadMapper(nest, extents.largest, self.simplify)
        grid = mapped.grid
        packing = pack_shared_memory(_in_scratch(mapped), self.simplify)
        self._check_limits(loop, mapped.threads, packing.total_bytes)
        ranges = [(THREAD.data, mapped.threads), *((block.data, end) for block, end in zip(BLOCKS, grid, strict=True))]
        body = simplify_block(insert_barriers(packing.body, packing.slots), ranges=ranges)
        ids = [("thread", 0), *(("block", axis) for axis in range(len(BLOCKS)))]
        body = (
            *(Let(name, node(Op.GPU_ID, INT32, (), id_)) for (name, _), id_ in zip(ranges, ids, strict=True)),
            *body,
        )

        scalars = free_variables(body)
        name = re.sub(r"\W", "_", f"{loop_label(loop)}_{len(self.kernels)}", flags=re.ASCII)
        shape = (mapped.threads.data, 1, 1) if mapped.threads.op is Op.CONST else None
        kernel = Kernel(name, scalars, self._buffers(body), body, shape)
        self.kernels.append(kernel)
        buffers = tuple(buffer.name for buffer in kernel.buffers)
        launch = Launch(
            name, (grid[0], grid[1], grid[2]), (mapped.threads, ONE, ONE), packing.total_bytes, scalars, buffers
        )
        blocks = cast(INT64, grid[0]) * cast(INT64, grid[1]) * cast(INT64, grid[2])
        scratch = [
            dataclasses.replace(each, size=self.simplify(each.size * blocks), memory=Memory.DEVICE)
            for each in mapped.scratch.values()
        ]
        return (*scratch, launch, *(Free(each.name) for each in scratch))

    def _buffers(self, body: Block) -> tuple[KernelBuffer, ...]:
        types: dict[str, Type] = {each.data: each.type for each in find(all_exprs(body), Op.LOAD, Op.LOAD_IF)}
        types |= {stmt.buffer: stmt.value.type for stmt in walk(body) if isinstance(stmt, Store | Atomic)}
        own = {stmt.name for stmt in walk(body) if isinstance(stmt, Allocate)}
        own |= {constant.name for constant in self._module.constants}
        written = buffers_written(body)
        return tuple(KernelBuffer(name, types[name].element, name in written) for name in sorted(types.keys() - own))

    def _check_limits(self, loop: For, threads: Expr, shared_bytes: Expr) -> None:
        if threads.op is Op.CONST and threads.data > MOST_THREADS:
            raise ForgelineError(
                f"a block of {loop_label(loop)} needs {threads.data} threads, and CUDA's limit is {MOST_THREADS}. "
                "Use a smaller tile, or give each thread several points.",
                loop.site,
            )
        limit, arch = most_shared_bytes(self._module.target.cuda_archs)
        if shared_bytes.op is Op.CONST and shared_bytes.data > limit:
            raise ForgelineError(
                f"a block of {loop_label(loop)} needs {shared_bytes.data:,} bytes of shared memory, and the limit on "
                f"sm_{arch} is {limit:,}. Use a smaller tile, or store a Func in MemoryType.Heap.",
                loop.site,
            )


def _for_the_device(stmt: Stmt) -> Stmt | Block:
    if isinstance(stmt, Prefetch):
        return ()
    if isinstance(stmt, For) and stmt.kind is LoopKind.PARALLEL:
        return dataclasses.replace(stmt, kind=LoopKind.SERIAL)
    if isinstance(stmt, Critical):
        raise ForgelineError("an atomic update of a tuple cannot run on a GPU. Use one Func for each member.")
    if isinstance(stmt, Trace):
        raise ForgelineError(f"{stmt.func} cannot be traced on a GPU. Trace it under a CPU schedule.")
    if isinstance(stmt, Let) and IMPURE in stmt.value.reads:
        raise ForgelineError(f"{stmt.name.split('.')[0]} is an extern stage, and cannot be computed inside a GPU loop.")
    return stmt


def _in_scratch(mapped: ThreadMapper) -> Block:
    """Give each block its own part of the allocations that the host makes."""
    width, height, _ = mapped.grid
    number = (BLOCKS[2] * height + BLOCKS[1]) * width + BLOCKS[0]
    body = map_stmts(mapped.body, lambda s: () if isinstance(s, Allocate | Free) and s.name in mapped.scratch else s)
    for name, allocation in mapped.scratch.items():
        start = number * cast(INT32, allocation.size)
        body = reindexed(body, name, start.__add__)
    return body
