"""Element kernels on CPUs: each thread takes whole blocks, and each vector lane one element.

    for wave:                       # Several only if scattered sums need scratch memory, which a wave keeps in cache.
        parallel task:
            for block:
                for vector: ...
                for element: ...    # What is left of the last block.
        merge the scattered sums
    join the blocks' totals, and the pairs that straddle them

What a block computes depends on nothing else, and blocks are joined in order, so the number of threads changes no bit.
"""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

from forgeline.ir.expr import ZERO, Expr, Operand, call, cast, lt, minimum
from forgeline.ir.stmt import LoopKind
from forgeline.ir.types import INT32
from forgeline.lang.element.lowering.call import Call
from forgeline.lang.element.lowering.code import pieces
from forgeline.lang.element.lowering.cpu.places import Affine, Indexed, Pairs, Reach, Span, Sums, Vector
from forgeline.lang.element.lowering.cpu.shared import SharedReads, SharedSums
from forgeline.lang.element.lowering.dataflow import Dataflow
from forgeline.lang.element.model import COUNT, Access, Action, Place

_WORK_OF_A_TASK = 1 << 17  # Operations and scalars moved: some microseconds, which repay waking a thread.
_MOST_ELEMENTS_OF_A_TASK = 1 << 13
_SUM_BYTES_OF_A_THREAD = 1 << 18


def _reach_for(access: Access) -> type[Reach]:
    if access.place is Place.SHARED:
        return SharedReads if access.action is Action.READ else SharedSums
    if access.is_pair and access.action is not Action.READ:
        return Pairs
    return {Place.INDEXED: Indexed, Place.BLOCK: Sums, Place.TOTAL: Sums}.get(access.place, Affine)


class CpuCall(Call):
    def each(self, label: str, count: Operand) -> AbstractContextManager[Expr]:
        return self.code.loop(label, 0, count)

    def run(self) -> None:
        body, code, flow = self.body, self.code, Dataflow(self.body)
        lanes = self._lanes()
        task_blocks = self._blocks_of_a_task(flow)
        wave_blocks, threads = self._blocks_of_a_wave(task_blocks)
        reaches = {
            access.name: _reach_for(access)(self, access, flow, lanes)
            for access in body.accesses
            if access.place is not Place.UNIQUE
        }
        for reach in reaches.values():
            reach.before(wave_blocks)
        with code.when(lt(0, COUNT)):
            uniform = flow.uniform_values(code, self._unique_values(flow))
            with nullcontext(ZERO) if threads is None else code.loop("wave", 0, pieces(self.blocks, wave_blocks)) as at:
                first = code.let(at * wave_blocks, "first")
                wave = Span(first, code.let(minimum(self.blocks - first, wave_blocks), "blocks"))
                with code.loop("task", 0, pieces(wave.count, task_blocks), LoopKind.PARALLEL) as task:
                    for reach in reaches.values():
                        reach.begin_task()
                    start = task * task_blocks
                    with code.loop("block", start, minimum(start + task_blocks, wave.count)) as block:
                        self._block(wave, block, flow, reaches, lanes, uniform)
                for reach in reaches.values():
                    reach.end_wave(wave, threads or ZERO)
        for reach in reaches.values():
            reach.after()

    def _block(
        self, wave: Span, turn: Expr, flow: Dataflow, reaches: dict[str, Reach], lanes: int, uniform: dict[Expr, Expr]
    ) -> None:
        code, size = self.code, self.body.block_size
        number = code.let(wave.first + turn, "block")
        first = code.let(number * size, "base")
        block = Span(first, code.let(minimum(COUNT - first, size), "count"))

        def compute(vector: Vector) -> None:
            flow.compute(
                code,
                lambda part: reaches[part.access.name].read(part.chunk, vector),
                lambda part, values: reaches[part.access.name].write(part.chunk, vector, values),
                vector.lanes,
                uniform,
            )

        for reach in reaches.values():
            reach.begin_block(block, turn)
        with code.loop("vector", 0, block.count // lanes) as at:
            vector = Vector(code.let(first + at * lanes, "i"), lanes)
            for reach in reaches.values():
                reach.prefetch(vector)
            compute(vector)
        if lanes > 1:
            with code.loop("element", block.count // lanes * lanes, block.count) as at:
                compute(Vector(code.let(first + at, "i"), 1))
        for reach in reaches.values():
            reach.end_block(number)

    def _lanes(self) -> int:
        if self.target.arch == "wasm" and not self.target.has("wasm_simd128"):
            return 1
        return min(self.target.float_vector_bytes // self.body.type.bytes, 32)

    def _blocks_of_a_task(self, flow: Dataflow) -> int:
        work = flow.operations + 4 * sum(len(part.values) for part in (*flow.reads, *flow.writes))
        elements = min(_WORK_OF_A_TASK // max(work, 1), _MOST_ELEMENTS_OF_A_TASK)
        return 1 << max(elements // self.body.block_size, 1).bit_length() - 1

    def _blocks_of_a_wave(self, task_blocks: int) -> tuple[Expr, Expr | None]:
        """And the number of threads, if there are several waves."""
        scattered = [each for each in self.body.outputs if each.place is Place.SHARED]
        if not scattered:
            return self.blocks, None
        task_bytes = sum(each.rows * each.type.bytes for each in scattered) * self.body.block_size * task_blocks
        threads = self.code.let(call("fl_num_threads", INT32), "threads")
        wanted = threads * (max(_SUM_BYTES_OF_A_THREAD // task_bytes, 1) * task_blocks)
        return self.code.let(minimum(wanted, self.blocks), "wave_blocks"), threads

    def _unique_values(self, flow: Dataflow) -> dict[Expr, Expr]:
        values = {}
        for part in flow.reads:
            if part.access.place is Place.UNIQUE:
                row = self.arrays[part.access.name].row(part.chunk, ZERO)
                for k, variable in enumerate(part.values):
                    values[variable] = self.code.let(cast(variable.type, row.at(k).load()), variable.data)
        return values
