"""Statements.

A block is a flat tuple. What `Let`, `Allocate` and `Defer` introduce lasts to the end of the block that holds them,
and hides an outer name that is the same. A mutable scalar is an allocation with no dimensions.
"""

from __future__ import annotations

import enum
from typing import ClassVar, NamedTuple

from forgeline.contract.errors import Site
from forgeline.contract.frozen import frozen
from forgeline.ir.expr import Expr, Op
from forgeline.ir.types import Type


class Stmt:
    """The two class variables name the fields that hold expressions (perhaps in tuples) and blocks."""

    __slots__ = ()
    EXPRS: ClassVar[tuple[str, ...]] = ()
    BLOCKS: ClassVar[tuple[str, ...]] = ()


Block = tuple[Stmt, ...]
Message = tuple[str | Expr, ...]  # Text and scalars, joined with nothing between.


class Dim(NamedTuple):
    min: Expr
    extent: Expr
    stride: Expr


class LoopKind(enum.Enum):
    """Only SERIAL and PARALLEL reach the emitter."""

    SERIAL = "for"
    PARALLEL = "parallel"
    UNROLLED = "unrolled"
    VECTORIZED = "vectorized"
    GPU_BLOCK = "gpu_block"
    GPU_THREAD = "gpu_thread"


class Partition(enum.Enum):
    AUTO = "auto"
    NEVER = "never"
    ALWAYS = "always"


class Odds(enum.Enum):
    """A hint about a branch."""

    UNKNOWN = "unknown"
    RARE = "rare"  # Its condition seldom holds.
    PATTERNED = "patterned"  # A processor can learn it, so it is faster than computing both sides.


class Memory(enum.Enum):
    AUTO = "auto"  # The passes choose one of the others.
    STACK = "stack"  # Of a constant size; in a kernel, the thread's own.
    HEAP = "heap"
    SHARED = "shared"  # The block's own, in a kernel.
    DEVICE = "device"  # Allocated by the host, and touched only by kernels.
    MIRRORED = "mirrored"  # Has a descriptor, host memory and device memory, kept in step by `Transfer`.
    CALLER = "caller"  # Supplied by the caller: see `ir.module.result_buffer` and its neighbours.
    KEPT = "kept"  # On the heap, from a stream's first item until it ends. The state's field of this name owns it.


class Move(enum.Enum):
    TO_DEVICE = "to_device"  # Allocates there if needed, and copies if the host's side is newer.
    TO_HOST = "to_host"
    WROTE_DEVICE = "wrote_device"
    WROTE_HOST = "wrote_host"


class Fault(enum.Enum):
    """Why a call fails. The emitter turns it into the C interface's error code."""

    REQUIREMENT = "requirement"
    CONSTRAINT = "constraint"
    EXPLICIT_BOUNDS = "explicit_bounds"
    OUT_OF_BOUNDS = "out_of_bounds"
    TOO_LARGE = "too_large"
    BAD_FOLD = "bad_fold"
    SPECIALIZE = "specialize"
    UNALIGNED = "unaligned"
    EXTERN = "extern"
    ZERO_DIVISOR = "zero_divisor"
    TOO_DEEP = "too_deep"


@frozen(slots=True)
class Let(Stmt):
    name: str
    value: Expr
    EXPRS = ("value",)


@frozen(slots=True)
class Store(Stmt):
    """Indices are as for `Op.LOAD`. Lanes are written in order, and only where the mask is set."""

    buffer: str
    indices: tuple[Expr, ...]
    value: Expr
    mask: Expr | None = None
    # A hint to write past the caches, in a parallel loop on a CPU. It promises that the lanes are neighbours, and
    # are aligned to their whole size or to 64 bytes.
    is_streaming: bool = False
    EXPRS = ("indices", "value", "mask")


@frozen(slots=True)
class Atomic(Stmt):
    """Replace one element by `value` indivisibly. In `value`, the variable `old` is what the element held."""

    buffer: str
    indices: tuple[Expr, ...]
    old: str
    value: Expr
    EXPRS = ("indices", "value")


@frozen(slots=True)
class Evaluate(Stmt):
    value: Expr
    EXPRS = ("value",)


@frozen(slots=True)
class For(Stmt):
    """Run `body` with the int32 variable `name` from `begin` up to but not including `end`, each evaluated once."""

    name: str
    begin: Expr
    end: Expr
    body: Block
    kind: LoopKind = LoopKind.SERIAL
    partition: Partition = Partition.AUTO
    site: Site | None = None  # Where the user chose its kind.
    EXPRS = ("begin", "end")
    BLOCKS = ("body",)


@frozen(slots=True)
class While(Stmt):
    condition: Expr
    body: Block
    EXPRS = ("condition",)
    BLOCKS = ("body",)


@frozen(slots=True)
class Break(Stmt):
    """Leave the innermost loop, which is a `While` or serial."""


@frozen(slots=True)
class Continue(Stmt):
    """Start the next turn of the innermost loop, which is a `While` or serial."""


@frozen(slots=True)
class Return(Stmt):
    """End the call, or in a kernel the thread, with success."""


@frozen(slots=True)
class If(Stmt):
    condition: Expr
    then: Block
    otherwise: Block = ()
    odds: Odds = Odds.UNKNOWN
    EXPRS = ("condition",)
    BLOCKS = ("then", "otherwise")


@frozen(slots=True)
class Stage(Stmt):
    """A named part of the work, for readers and the profiler. Otherwise just a nested block."""

    name: str
    body: Block
    BLOCKS = ("body",)


@frozen(slots=True)
class Critical(Stmt):
    """Run `body` while no other thread is in a critical section. Not in kernels."""

    body: Block
    BLOCKS = ("body",)


@frozen(slots=True)
class Allocate(Stmt):
    """`size` uninitialised elements (an int64), laid out by `dims` until accesses are flat.

    STACK and HEAP memory is aligned to 64 bytes (16 in a kernel). A size of over 2**31 - 1 bytes fails the call.
    SHARED memory starts at `offset`, a multiple of 16 bytes, in the memory that the launch asks for.
    """

    name: str
    type: Type
    size: Expr
    dims: tuple[Dim, ...] = ()
    memory: Memory = Memory.AUTO
    offset: Expr | None = None
    site: Site | None = None
    EXPRS = ("size", "dims", "offset")


@frozen(slots=True)
class Free(Stmt):
    """End an allocation of this same block early."""

    name: str


@frozen(slots=True)
class Defer(Stmt):
    """Make this call when the block is left by any path, failure included."""

    call: Expr
    EXPRS = ("call",)


@frozen(slots=True)
class Assert(Stmt):
    """Fail the call unless the scalar condition holds. In a kernel, set the device's fault flag and go on."""

    condition: Expr
    fault: Fault
    message: Message
    code: Expr | None = None  # An int32 to return in place of the fault's code. With no message, it was reported.
    EXPRS = ("condition", "message", "code")


@frozen(slots=True)
class Require(Stmt):
    """Fail the call unless an argument covers (min, max) in each dimension."""

    buffer: str
    bounds: tuple[tuple[Expr, Expr], ...]
    EXPRS = ("bounds",)


@frozen(slots=True)
class Propose(Stmt):
    """Give an argument this shape, if it is one that asks for bounds."""

    buffer: str
    dims: tuple[Dim, ...]
    EXPRS = ("dims",)


@frozen(slots=True)
class Print(Stmt):
    """Print the message as it is; it holds its own newline."""

    message: Message
    EXPRS = ("message",)


@frozen(slots=True)
class Trace(Stmt):
    """Report an event of Halide's tracing (see `halide_trace_event_t`) to the replaceable trace handler."""

    event: str  # "load", "store", "begin_realization", "produce", "end_pipeline", "tag" and so on.
    func: str
    coordinates: tuple[Expr, ...] = ()  # int32 scalars.
    value: Expr | None = None  # A scalar.
    value_index: int = 0
    tag: str = ""
    EXPRS = ("coordinates", "value")


@frozen(slots=True)
class Prefetch(Stmt):
    """A hint that never faults, wherever it points."""

    buffer: str
    indices: tuple[Expr, ...]
    EXPRS = ("indices",)


@frozen(slots=True)
class Transfer(Stmt):
    """Act on an argument buffer or a MIRRORED allocation."""

    buffer: str
    move: Move


@frozen(slots=True)
class Launch(Stmt):
    """Enqueue one of the module's kernels; nothing runs if an extent is not positive.

    `scalars` and `buffers` match the kernel's. A buffer is an argument or MIRRORED (after TO_DEVICE), or DEVICE.
    For each of the kernel's tensor maps, `maps` has a positive extent and a stride, in elements, for each axis.
    """

    kernel: str
    grid: tuple[Expr, Expr, Expr]
    threads: tuple[Expr, Expr, Expr]
    shared_bytes: Expr
    scalars: tuple[Expr, ...]
    buffers: tuple[str, ...]
    maps: tuple[tuple[tuple[Expr, Expr], ...], ...] = ()
    EXPRS = ("grid", "threads", "shared_bytes", "scalars", "maps")


@frozen(slots=True)
class Barrier(Stmt):
    """Wait for every thread of the block, and see what they wrote."""


@frozen(slots=True)
class Instruction(Stmt):
    """One of `instructions.INSTRUCTIONS`. Only in flat kernels, where it may touch whatever it has the address of."""

    name: str
    operands: tuple[Expr, ...] = ()
    options: tuple[int, ...] = ()
    EXPRS = ("operands",)


@frozen(slots=True)
class TileProduct(Stmt):
    """`result += left @ right` on row-major tiles of m×n, m×depth and depth×n elements; the passes expand it.

    The result is held in registers meanwhile, so it should be small enough for them.
    Each tile is a flat LOAD of its first element, which gives its buffer and type, and the stride of its rows.
    """

    result: tuple[Expr, Expr]
    left: tuple[Expr, Expr]
    right: tuple[Expr, Expr]
    shape: tuple[int, int]  # m, n
    depth: Expr
    replaces: bool = False  # Whether it is `=` and not `+=`.
    EXPRS = ("result", "left", "right", "depth")


def written_buffer(stmt: Stmt) -> str | None:
    """The buffer that this statement itself stores to."""
    if isinstance(stmt, Store | Atomic):
        return stmt.buffer
    if isinstance(stmt, TileProduct) and stmt.result[0].op is Op.LOAD:
        return str(stmt.result[0].data)
    return None
