"""One call of a kernel, as far as it is the same on every device."""

from __future__ import annotations

import abc
from contextlib import AbstractContextManager
from typing import NamedTuple

from forgeline.contract.target import Target
from forgeline.ir.expr import Expr, Operand, as_index, cast, concat, const, eq, lt, maximum, minimum, select
from forgeline.ir.module import Kernel, shape_var
from forgeline.lang.element.lowering.code import Array, Code, pieces
from forgeline.lang.element.model import COUNT, Access, Action, Chunk, ElementBody, Place


class Packed(NamedTuple):
    memory: Array
    capacity: Expr

    def row(self, chunk: Chunk, element: Expr) -> Array:
        """Where one chunk of one element is."""
        within = element if chunk.width == 1 else element * chunk.width
        return self.memory.at(self.capacity * chunk.start + within if chunk.start else within)


def capacity_of(access: Access) -> Expr:
    return shape_var(access.name, "extent", 0)


def padded(values: list[Expr], chunk: Chunk) -> list[Expr]:
    return values + [const(0, values[0].type)] * (chunk.width - len(values))


class Call(abc.ABC):
    def __init__(self, body: ElementBody, target: Target) -> None:
        self.body, self.target = body, target
        self.code = Code()
        self.kernels: list[Kernel] = []
        self.blocks = pieces(COUNT, body.block_size)
        self.arrays = {each.name: Packed(Array(each.name, each.type), capacity_of(each)) for each in body.accesses}

    @abc.abstractmethod
    def run(self) -> None:
        """Write the work itself."""

    @abc.abstractmethod
    def each(self, label: str, count: Operand) -> AbstractContextManager[Expr]:
        """A little work for each number below the count, in any order."""

    def copy_overwritten_inputs(self) -> None:
        """So that `after` holds for all elements, an input is read from a copy unless each updates only its own."""
        for source in self.body.inputs:
            if all(_is_elementwise(source, output) for output in self.body.outputs if output.after == source.name):
                continue
            original = self.arrays[source.name]
            copy = self.code.allocate(f"{source.name}.copy", source.type, original.capacity, source.rows)
            with self.each("copy", original.capacity * source.rows) as scalar:
                self.code.add(copy.at(scalar).store(original.memory.at(scalar).load()))
            self.arrays[source.name] = original._replace(memory=copy)

    def add_pair_edges(self, access: Access, edges: Packed, span: int) -> None:
        """Each span of elements left its last one's second value in `edges`, for the element that follows."""
        code, out = self.code, self.arrays[access.name]
        is_fresh = access.action is Action.WRITE
        untouched = code.let(select(eq(COUNT, 0), 0, COUNT + 1), "untouched")
        with self.each("edges", maximum(edges.capacity, out.capacity - untouched if is_fresh else 0)) as item:
            with code.when(lt(item, edges.capacity)):
                element = code.let(minimum((item + 1) * span, COUNT), "element")
                for chunk in access.chunks:
                    row = out.row(chunk, element)
                    old = row.load(chunk.width)
                    old = select(lt(element, COUNT), old, 0) if is_fresh else old
                    code.add(row.store(old + cast(access.type, edges.row(chunk, item).load(chunk.width))))
            if is_fresh:
                with code.when(lt(item, out.capacity - untouched)):
                    zero = const(0, access.type)
                    code.add(
                        *(out.row(each, untouched + item).store(concat([zero] * each.width)) for each in access.chunks)
                    )

    def scratch_for(self, access: Access, hint: str, capacity: Operand) -> Packed:
        """Packed as the access is."""
        capacity = self.code.let(as_index(capacity), "capacity")
        return Packed(self.code.allocate(f"{access.name}.{hint}", access.type, capacity, access.rows), capacity)


def _is_elementwise(source: Access, output: Access) -> bool:
    if source.is_pair or output.is_pair or source.place not in (Place.SEQUENTIAL, Place.INDEXED):
        return False
    ours, theirs = (
        (each.place, each.stride, each.offset, each.indices, each.size, each.type) for each in (source, output)
    )
    return ours == theirs
