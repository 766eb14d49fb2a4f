"""Element kernels on CUDA: a block of threads for each block of elements.

With shared accessors there is a thread for each element. Otherwise a few warps take the block in turns, which leaves
each thread more registers, and a light kernel does several turns at once, to have more loads under way.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from forgeline.ir.expr import LOADS, ONE, ZERO, Expr, Operand, as_index, const, lt, minimum
from forgeline.ir.module import Kernel, KernelBuffer
from forgeline.ir.stmt import Allocate, Atomic, Launch, Store
from forgeline.ir.types import Type
from forgeline.ir.visit import all_exprs, find, free_variables, walk
from forgeline.lang.element.lowering.call import Call
from forgeline.lang.element.lowering.code import pieces
from forgeline.lang.element.lowering.cuda.places import Affine, Element, Indexed, Pairs, Reach, Sums
from forgeline.lang.element.lowering.cuda.shared import Exchange, SharedReads, SharedSums
from forgeline.lang.element.lowering.cuda.threads import FEW_THREADS, Threads
from forgeline.lang.element.lowering.dataflow import Dataflow
from forgeline.lang.element.model import COUNT, LARGEST_BLOCK, Access, Action, Place

_WORDS_LOADED_AHEAD = 32
_MOST_TURNS_AT_ONCE = 4
_WORDS_THAT_FIT_TWO_BLOCKS = 18  # Of 32 registers; addresses and indices take the rest.
_MOST_UNROLLED_OPERATIONS = 640


def _reach_for(access: Access) -> type[Reach]:
    if access.place is Place.SHARED:
        return SharedReads if access.action is Action.READ else SharedSums
    if access.is_pair and access.action is not Action.READ:
        return Pairs
    return {Place.INDEXED: Indexed, Place.BLOCK: Sums, Place.TOTAL: Sums}.get(access.place, Affine)


class CudaCall(Call):
    @contextmanager
    def launched(self, label: str, blocks: Expr, size: int, also: Sequence[KernelBuffer] = ()) -> Iterator[Threads]:
        """What is written meanwhile is a kernel. It takes the buffers in `also` even if it does not touch them."""
        with self.code.nested() as statements:
            threads = Threads(self.code, size)
            yield threads
        body = tuple(statements)
        scalars, exprs = free_variables(body), all_exprs(body)
        written = {stmt.buffer: stmt.value.type.element for stmt in walk(body) if isinstance(stmt, Store | Atomic)}
        types: dict[str, Type] = {each.name: each.type for each in also}
        types |= {each.data: each.type.element for each in find(exprs, *LOADS)} | written
        names = tuple(sorted(types.keys() - {stmt.name for stmt in walk(body) if isinstance(stmt, Allocate)}))
        buffers = tuple(KernelBuffer(name, types[name], name in written) for name in names)
        name = f"{label}_{len(self.kernels)}"
        self.kernels.append(
            Kernel(name, scalars, buffers, body, (size, 1, 1), resident_blocks=threads.resident_blocks, is_final=True)
        )
        shape = (blocks, ONE, ONE), (const(size), ONE, ONE)
        self.code.add(Launch(name, *shape, const(threads.shared_bytes), scalars, names))

    @contextmanager
    def each(self, label: str, count: Operand) -> Iterator[Expr]:
        count = self.code.let(as_index(count), "count")
        with self.launched(label, pieces(count, FEW_THREADS), FEW_THREADS) as threads:
            first = threads.block * FEW_THREADS
            with self.code.when(lt(threads.rank, count - first)):
                yield self.code.let(first + threads.rank, "item")

    def run(self) -> None:
        body, flow = self.body, Dataflow(self.body)
        has_shared = any(each.place is Place.SHARED for each in body.accesses)
        size = body.block_size if has_shared else min(body.block_size, FEW_THREADS)
        reaches = {each.name: _reach_for(each)(self, each, flow) for each in body.accesses}
        for reach in reaches.values():
            reach.before(size)
        # The call must find every array on the device, even one that it has no use for.
        arrays = [
            KernelBuffer(each.name, Type.parse(each.type), False) for each in body.signature.arguments if each.is_buffer
        ]
        with self.launched("elements", self.blocks, size, arrays) as threads:
            # Barriers stall a whole block, so a multiprocessor should hold a second one even of the largest size.
            if size == LARGEST_BLOCK and flow.most_alive * body.type.bytes // 4 <= _WORDS_THAT_FIT_TWO_BLOCKS:
                threads.resident_blocks = 2
            self._block(threads, flow, reaches)
        for reach in reaches.values():
            reach.after()

    def _block(self, threads: Threads, flow: Dataflow, reaches: dict[str, Reach]) -> None:
        code, size = self.code, self.body.block_size
        base = code.let(threads.block * size, "base")
        count = code.let(minimum(COUNT - base, size), "count")
        exchange = Exchange(threads, base, count, flow)
        for reach in reaches.values():
            reach.begin_block(threads, exchange)
        loads = [part for part in (*flow.reads, *flow.writes) if reaches[part.access.name].can_load_ahead]
        words = sum(len(part.values) * part.access.type.bytes // 4 for part in loads)
        at_once = min(size // threads.size, _MOST_TURNS_AT_ONCE)
        while at_once > 1 and (
            at_once * words > _WORDS_LOADED_AHEAD or at_once * flow.operations > _MOST_UNROLLED_OPERATIONS
        ):
            at_once //= 2
        step = at_once * threads.size
        with nullcontext(ZERO) if step == size else code.loop("turn", 0, pieces(count, step)) as turn:
            firsts = [code.let(base + turn * step + copy * threads.size, "first") for copy in range(at_once)]
            elements = [Element(code, first, threads.rank) for first in firsts]
            for element in elements:
                for reach in reaches.values():
                    reach.begin_element(element)
            for element in elements:
                for part in loads if words <= _WORDS_LOADED_AHEAD else ():
                    reaches[part.access.name].loaded(part.chunk, element)
            for element in elements:
                self._element(element, flow, reaches)
            exchange.flush()
            if step < size:
                threads.reclaim()
        for reach in reaches.values():
            reach.end_block()

    def _element(self, element: Element, flow: Dataflow, reaches: dict[str, Reach]) -> None:
        flow.compute(
            self.code,
            lambda part: reaches[part.access.name].read(part.chunk, element),
            lambda part, values: reaches[part.access.name].write(part.chunk, element, values),
            exists=element.is_active,
        )
        for reach in reaches.values():
            reach.end_element(element)
