"""A module: one exported function, with its constants and GPU kernels.

The body starts with these names bound:

- each scalar argument, as a variable of its own name;
- each buffer argument and constant, as a buffer of its own name;
- for each buffer argument, the int32 variables that `shape_var` names, and the handle `descriptor_var`;
- `IS_QUERY`: whether some argument asks for bounds, in which case no memory may be touched.

Before the body runs, null pointers, types, ranks, sizes, overlap and scalar ranges have been checked.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable
from typing import Literal, NamedTuple

from forgeline.contract.frozen import frozen
from forgeline.contract.signature import Signature
from forgeline.contract.target import OLDEST_GPU, Target
from forgeline.ir.expr import Expr, Op, address_of, bitcast, const, eq, node, var
from forgeline.ir.instructions import HOPPER
from forgeline.ir.outside import Outside
from forgeline.ir.stmt import Assert, Block, Dim, Fault
from forgeline.ir.types import BOOL, HANDLE, INT32, UINT64, Type

IS_QUERY = var(".is_query", BOOL)
REFUSE_QUERY = Assert(
    ~IS_QUERY, Fault.CONSTRAINT, ("an array has no memory, and only a pipeline answers bounds queries",)
)
GPU_ARCH, GPU_PROCESSORS = (node(Op.GPU_QUERY, INT32, (), (what,)) for what in ("arch", "processors"))

# A shape that a module was tuned for: an argument's position, a dimension (-1 for a scalar) and a size, for each size.
Sizes = tuple[tuple[int, int, int], ...]
# How many of LLVM's passes gain something on a kernel that the assembler does not: from none to the whole pipeline.
Effort = Literal["none", "peepholes", "function", "module"]


def shape_var(buffer: str, field: Literal["min", "extent", "stride"], dimension: int) -> Expr:
    return var(f"{buffer}.{field}.{dimension}")


def argument_dims(buffer: str, rank: int) -> tuple[Dim, ...]:
    return tuple(
        Dim(shape_var(buffer, "min", d), shape_var(buffer, "extent", d), shape_var(buffer, "stride", d))
        for d in range(rank)
    )


def first_address(buffer: str, dims: Iterable[Dim]) -> Expr:
    return address_of(buffer, *(dim.min for dim in dims))


def is_aligned(buffer: str, dims: tuple[Dim, ...], size: int) -> Expr:
    """Whether the address of a buffer's first element is a multiple of `size` bytes."""
    return eq(bitcast(UINT64, first_address(buffer, dims)) % size, 0)


def device_address(buffer: str) -> Expr:
    """For tests of alignment on the host. It is 0 while the buffer has no device memory, as what it gets is aligned."""
    return node(Op.GPU_QUERY, UINT64, (), ("address", buffer))


def emulated_arch(target: Target) -> int:
    """`GPU_ARCH` on the emulated device and in the interpreter, which stand for an H100."""
    return max([arch for arch in target.cubin_archs if arch <= HOPPER], default=target.cubin_archs[0])


def descriptor_var(buffer: str) -> Expr:
    """The `fl_buffer_t *` of an argument or of a MIRRORED allocation."""
    return var(f"{buffer}.buffer", HANDLE)


def result_buffer(position: int) -> str:
    """Where a function stores a result, or a stream one member of each of its items."""
    return f".result.{position}"


def state_buffer(field: str) -> str:
    return f".state.{field}"


# One int32 each: how many items a stream is asked for, and how many it has produced.
CAPACITY_BUFFER, COUNT_BUFFER = ".capacity", ".count"


@frozen
class Constant:
    """Read-only data in the object, dense with dimension 0 innermost. Kernels may load from it too."""

    name: str
    type: Type
    bounds: tuple[tuple[int, int], ...]  # (min, extent) of each dimension
    data: bytes  # Little-endian; a byte for each bool.

    @property
    def dims(self) -> tuple[Dim, ...]:
        strides = itertools.accumulate([extent for _, extent in self.bounds], operator.mul, initial=1)
        return tuple(Dim(*map(const, (*bound, stride))) for bound, stride in zip(self.bounds, strides, strict=False))


@frozen
class Routine:
    """A function of scalars that the passes inline. A pure `Op.CALL` of `<name>.<i>` stands for its result i.

    The body has no `Break`, `Continue` or `Return`, allocates only at its start, and stores to each `result_buffer`.
    """

    name: str
    parameters: tuple[Expr, ...]  # Variables.
    results: tuple[Type, ...]
    body: Block
    constants: tuple[Constant, ...] = ()


class KernelBuffer(NamedTuple):
    name: str
    type: Type
    is_written: bool


class TensorMap(NamedTuple):
    """How box copies see a buffer, which starts at a multiple of 16 bytes. The kernel has it as a handle, by name.

    Axis 0 is dense, and the other strides are multiples of 16 bytes. A box's rows are `swizzle` bytes long.
    """

    name: str
    buffer: str
    box: tuple[int, ...]
    swizzle: int


@frozen
class Kernel:
    """What one GPU thread runs. Distinct buffers do not overlap."""

    name: str
    scalars: tuple[Expr, ...]  # Variables.
    buffers: tuple[KernelBuffer, ...]
    body: Block
    threads: tuple[int, int, int] | None = None  # The block's shape, where it is constant.
    # Only for a kernel that is among the module's `outside`: where each buffer goes among its parameters.
    buffer_positions: tuple[int, ...] | None = None
    maps: tuple[TensorMap, ...] = ()
    oldest_arch: int = OLDEST_GPU  # Code for HOPPER runs on nothing newer either.
    skipped_arch: int = 0  # One on which the host launches another kernel instead.
    resident_blocks: int = 0  # How many must fit on a multiprocessor at once, which limits its registers.
    is_final: bool = False  # A front end wrote it as the passes would leave it, so they leave it alone.
    effort: Effort = "module"

    @property
    def is_outside(self) -> bool:
        return self.buffer_positions is not None

    def runs_on(self, arch: int) -> bool:
        return arch == HOPPER if self.oldest_arch == HOPPER else self.oldest_arch <= arch != self.skipped_arch


@frozen
class Module:
    """Once `is_flat`, each access has one index: its offset in elements from the element at the buffer's mins.

    On a CPU, an access is aligned to one element. In a kernel, one whose index is a ramp of stride 1 is aligned to
    its whole size, which is a power of two of at most 16 bytes; the passes give all others as gathers and scatters.
    Under a scalar mask, that holds only where the mask is set.
    """

    name: str
    target: Target
    signature: Signature
    body: Block
    constants: tuple[Constant, ...] = ()
    kernels: tuple[Kernel, ...] = ()
    is_flat: bool = False
    is_final: bool = False  # As for a kernel.
    outside: tuple[Outside, ...] = ()
    identity: str = ""  # A digest of what it was made from. It and the tags are part of its internal symbols.
    abi_tags: tuple[str, ...] = ()
    routines: tuple[Routine, ...] = ()
    # Each is called by its symbol, with its arguments and then the addresses of its results, and returns a status.
    callees: tuple[tuple[str, Module], ...] = ()
    is_scheduled: bool = True  # If not, nobody has chosen which loops to vectorise and unroll, so LLVM may.
    is_hoisted: bool = False  # Whether its loops hold nothing invariant to speak of, which spares LLVM's slower passes.

    def outside_named(self, name: str) -> Outside | None:
        return next((each for each in self.outside if each.name == name), None)
