"""From a variant to a kernel and its launch."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from forgeline.contract.errors import ForgelineError
from forgeline.ir import stmt as s
from forgeline.ir.expr import ONE, Expr, Op, binary, cast, const, lt, var
from forgeline.ir.gpus import BLOCK_ID, THREAD_ID, most_shared_bytes
from forgeline.ir.instructions import AMPERE
from forgeline.ir.module import Kernel, KernelBuffer
from forgeline.ir.types import INT32, UINT32
from forgeline.ir.visit import free_variables, map_exprs, rewrite
from forgeline.lang.tile import program as p
from forgeline.lang.tile import visit
from forgeline.lang.tile.lowering.cuda.alignment import Access
from forgeline.lang.tile.lowering.cuda.layout import LANE_BITS, THREAD_REGISTERS, WARP_SIZE, most_registers
from forgeline.lang.tile.lowering.cuda.thread import THREAD, times
from forgeline.lang.tile.lowering.cuda.variant import Variant
from forgeline.lang.tile.lowering.cuda.writer import Writer
from forgeline.lang.tile.lowering.grid import Grid

TURN = var(".turn")
_TURNS_TOGETHER = 4  # Blocks of one warp would leave a multiprocessor half empty.


class Choice(NamedTuple):
    """A kernel, and when the host may launch it."""

    conditions: tuple[Expr, ...]
    kernel: Kernel
    launch: s.Launch


def build_plain(variant: Variant) -> Choice:
    """For a loop that does not use tensor cores."""
    choice = build(variant, Writer(variant))
    return choice._replace(kernel=dataclasses.replace(choice.kernel, effort="none"))


def build(variant: Variant, writer: Writer) -> Choice:
    grid = Grid(variant.loop)
    write_turn(writer)
    body, threads = tuple(writer.thread.statements), variant.warps * WARP_SIZE
    if type(writer) is Writer and variant.warps > 1 and not writer.thread.needs_all_warps:
        # After the last reduction, the other warps would only repeat the first one's work.
        end = len(body) - body[::-1].index(s.Barrier())
        body = (*body[:end], s.If(lt(THREAD, WARP_SIZE), body[end:]))
    if variant.warps > 1 or writer.thread.has_barriers:
        body = (s.Let(THREAD.data, THREAD_ID), s.Let(TURN.data, BLOCK_ID), *body)
        return finish(
            writer, body, grid.turns, times(variant.elastic.shares, const(threads >> variant.elastic.bits)), threads
        )
    turn = BLOCK_ID * _TURNS_TOGETHER + binary(Op.SHR, THREAD_ID, LANE_BITS)
    body = (s.Let(THREAD.data, THREAD_ID & (WARP_SIZE - 1)), s.Let(TURN.data, turn), s.If(lt(TURN, grid.turns), body))
    threads = _TURNS_TOGETHER * WARP_SIZE
    return finish(writer, body, (grid.turns - 1) // _TURNS_TOGETHER + 1, const(threads), threads)


def write_turn(writer: Writer) -> None:
    """Add the work of the turn whose number is `TURN`."""
    loop = writer.variant.loop
    _check_registers(writer)
    writer.thread.add(*map_exprs(Grid(loop).enter(TURN), lambda expr: rewrite(expr, _unsigned_division)))
    writer.note_whole_tiles(loop)
    writer.body(loop.body)


def _unsigned_division(expr: Expr) -> Expr:
    """No number in a grid is negative."""
    if expr.op not in (Op.DIV, Op.MOD) or not expr.args[0].free & {TURN.data}:
        return expr
    return cast(INT32, binary(expr.op, *(cast(UINT32, arg) for arg in expr.args)))


def finish(
    writer: Writer, body: s.Block, blocks: Expr, threads: Expr, most_threads: int, archs: Sequence[int] = ()
) -> Choice:
    """`body` binds `THREAD` and `TURN`. `archs` are the GPUs that it is for, if not all of the target's."""
    variant = writer.variant
    allocations, shared_bytes = writer.thread.shared_memory()
    limit, arch = most_shared_bytes(archs or variant.target.cuda_archs)
    if shared_bytes > limit:
        raise ForgelineError(
            f"a tile of this loop needs {shared_bytes:,} bytes of shared memory, and the limit on sm_{arch} is "
            f"{limit:,}. Use smaller block_sizes, or fewer num_stages.",
            variant.loop.site,
        )
    scalars = free_variables(body)
    accesses = [each for each in visit.walk(variant.loop.body) if isinstance(each, Access)]
    written = {each.array.name for each in accesses if isinstance(each, p.Store)}
    types = {each.array.name: each.array.type for each in accesses}
    buffers = tuple(KernelBuffer(name, type_, name in written) for name, type_ in types.items())
    oldest = min(variant.target.cubin_archs[0], AMPERE)
    kernel = Kernel(
        variant.name, scalars, buffers, allocations + body, (most_threads, 1, 1), oldest_arch=oldest, is_final=True
    )
    launch = s.Launch(variant.name, (blocks, ONE, ONE), (threads, ONE, ONE), const(shared_bytes), scalars, tuple(types))
    return Choice(tuple(dict.fromkeys(writer.alignment.conditions)), kernel, launch)


def _check_registers(writer: Writer) -> None:
    warps, assignment = writer.variant.warps, writer.assignment
    limit = most_registers(warps)
    for name, layouts in assignment.wanted.items():
        value = assignment.values[name]
        registers = max(layout.size for layout in (*layouts, *assignment.computed_in(value))) * value.type.bytes // 4
        if registers > limit:
            sizes = "×".join(str(axis.size.data) for axis in value.shape)
            raise ForgelineError(
                f"a {sizes} tile of {value.type} takes {registers:,} registers in each thread of {warps} "
                f"warp{'s' * (warps > 1)}, and CUDA's limit is {limit}. Use smaller block_sizes or reduction_loops"
                f"{', or more num_warps' * (limit == THREAD_REGISTERS)}.",
                writer.variant.loop.site,
            )
