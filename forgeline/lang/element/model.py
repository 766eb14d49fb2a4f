"""An element kernel after its function has been traced: how each array is reached, and what is computed."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from forgeline.contract.signature import Argument, Constant, Role, Signature
from forgeline.ir.expr import Expr, constant_of, var
from forgeline.ir.module import Module, Routine
from forgeline.ir.types import Type

if TYPE_CHECKING:
    from forgeline.contract.target import Target

CHUNK_BYTES = 16
COUNT = var("n")
SMALLEST_BLOCK, LARGEST_BLOCK = 32, 1024
_MOST_ELEMENTS = 2**31 - 2**16  # So that rounding a count up cannot overflow.
NO_INDEX = 0xFFFFFFFF  # Follows a block's distinct indices.


class Place(enum.Enum):
    """Which of an array's elements the kernel's element `i` reaches."""

    SEQUENTIAL = "i * stride + offset, both fixed"
    STRIDED = "i * stride + offset, both arguments"
    INDEXED = "indices[i]"
    SHARED = "indices[i], prepared for each block"
    UNIQUE = "the first"
    BLOCK = "i // block_size"
    TOTAL = "the only one, which is not packed"

    @property
    def is_by_block(self) -> bool:
        """Whether callers must know the block size."""
        return self in (Place.SHARED, Place.BLOCK)


class Action(enum.Enum):
    READ = "read"
    WRITE = "write"
    ADD = "add"


class Chunk(NamedTuple):
    """Scalars `start` to `start + size` of an element, which lie together in memory and take up `width`."""

    start: int
    size: int
    width: int

    @property
    def scalars(self) -> range:
        return range(self.start, self.start + self.size)


def chunks_of(size: int, scalar_bytes: int) -> list[Chunk]:
    full = CHUNK_BYTES // scalar_bytes
    counts = {start: min(full, size - start) for start in range(0, size, full)}
    return [Chunk(start, count, 4 if count == 3 else count) for start, count in counts.items()]


def padded_size(size: int, scalar_bytes: int) -> int:
    return sum(chunk.width for chunk in chunks_of(size, scalar_bytes))


@dataclass(frozen=True)
class Access:
    """`values` are an input's variables or an output's expressions: `size` of them, or twice that for a pair."""

    name: str
    place: Place
    action: Action
    type: Type  # In memory.
    size: int
    values: tuple[Expr, ...]
    stride: int = 1
    offset: int = 0
    default: tuple[Expr, ...] = ()  # What is read outside the array, where that is allowed.
    indices: str = ""  # The argument that holds them.
    after: str = ""

    @property
    def is_pair(self) -> bool:
        return len(self.values) > self.size

    @property
    def rows(self) -> int:
        return self.size if self.place is Place.TOTAL else padded_size(self.size, self.type.bytes)

    @cached_property
    def chunks(self) -> list[Chunk]:
        """Those that an output touches, and all of an input's."""
        every = chunks_of(self.size, self.type.bytes)
        if self.action is not Action.ADD:
            return every
        return [chunk for chunk in every if not all(map(is_zero, self.values_in(chunk)))]

    def values_in(self, chunk: Chunk) -> list[Expr]:
        """For a pair, the first element's and then the second's."""
        return [self.values[side + k] for side in range(0, len(self.values), self.size) for k in chunk.scalars]

    @property
    def start(self) -> Expr | int:
        return var(f"{self.name}_offset") if self.place is Place.STRIDED else self.offset

    @property
    def step(self) -> Expr | int:
        return var(f"{self.name}_stride") if self.place is Place.STRIDED else self.stride

    @property
    def role(self) -> Role:
        """All outputs but WritePair's keep what the kernel does not reach."""
        if self.action is Action.READ:
            return "input"
        return "output" if self.action is Action.WRITE and self.is_pair else "inout"

    def arguments(self) -> list[Argument]:
        rank, may_overlap = 1 if self.place is Place.TOTAL else 2, (self.after,) if self.after else ()
        arguments = [Argument(self.name, self.role, self.type.name, rank, may_overlap=may_overlap)]
        if self.place is Place.STRIDED:
            arguments += [Argument(f"{self.name}_{what}", "scalar", "int32") for what in ("offset", "stride")]
        if self.indices == indices_argument(self.name):
            arguments.append(Argument(self.indices, "input", "uint32", 2 if self.place is Place.SHARED else 1))
        return arguments


def indices_argument(name: str) -> str:
    return f"{name}_indices"


def is_zero(value: Expr) -> bool:
    return bool(constant_of(value) == 0)


@dataclass(frozen=True)
class ElementBody:
    """The body of a `Definition`. Lowering is imported on demand, because evaluating never needs it."""

    inputs: tuple[Access, ...]
    outputs: tuple[Access, ...]
    type: Type  # That it computes in.
    block_size: int
    deterministic: bool = False
    doc: str = ""
    routines: tuple[Routine, ...] = ()

    @property
    def accesses(self) -> tuple[Access, ...]:
        return self.inputs + self.outputs

    @property
    def signature(self) -> Signature:
        arguments = [argument for each in self.accesses for argument in each.arguments()]
        arguments.append(Argument(COUNT.data, "scalar", "int32", minimum=0, maximum=_MOST_ELEMENTS))
        block_size = Constant("block_size", self.block_size, any(each.place.is_by_block for each in self.accesses))
        return Signature(tuple(arguments), self.doc, constants=(block_size,), is_packed=True)

    def lower(self, name: str, target: Target) -> Module:
        from forgeline.lang.element.lowering import lower_kernel

        return lower_kernel(self, name, target)
