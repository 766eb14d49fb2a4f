"""A tile program: what reading a kernel gives, and all that a back end sees of it.

    for rows in parallel(0, m, block$0), cols in parallel(0, n, block$1):
        zero[rows, cols] = 0.0
        for depth in serial(0, k, block$2) carrying acc[rows, cols] = zero:
            x[rows, depth] = load a[rows.begin + rows, depth.begin + depth]
            y[depth, cols] = load b[depth.begin + depth, cols.begin + cols]
            sum[rows, cols] = acc + dot(x, y over depth)
            next acc = sum -> total
        store out[rows.begin + rows, cols.begin + cols] = total

**Axes are matched by name.** A value's axes are distinct, and there are no axes of one element, no transposes and no
broadcasts: a value is a function of its axes' positions, and is the same all along an axis that it lacks. The order
of a shape only says which way it lay in memory (the last axis innermost), unless an operation says otherwise.

**Expressions** are scalar `ir.Expr`s that describe one element, and hold no loads. A `Map` may call the program's
`routines`, which are safe on any element. The variables are:

- a `Value`'s name: its element at the current positions. A value of shape () is an ordinary scalar;
- `axis.position`, from 0; and inside the loop over an axis, `axis.begin` and `axis.length`;
- the scalar arguments, `ir.module.shape_var`s, and `block_variable(i)`, which `with_block_sizes` makes constant.

The values and positions in an operation's expressions have only axes of that operation's shape. Names are unique in a
program, and are visible to the end of the body that defines them. 16-bit floats appear only as what is loaded, cast,
selected, multiplied by `Dot` or stored: arithmetic on them has been written in float32.

**Masking.** An axis has room for `size` elements, of which the first `length` exist. An element exists if it does on
each of its axes. One that does not may hold anything, NaN included, or not be computed at all; nothing in the program
clears it. So a back end must see that `Load`, `Store`, `Check` and `Take` touch nothing for it, and that `Reduce`,
`Scan` and `Dot` leave it out. A length may be 0 only on an axis that no loop owns.

**Bounds** are the front end's care: an index is in range wherever its element exists and its mask holds.

**Order.** Top-level operations run one after another. The turns of a parallel loop are independent. Within a turn,
operations take effect in order: a load sees every element of an earlier store.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from forgeline.contract.errors import Site
from forgeline.contract.frozen import frozen
from forgeline.contract.signature import Signature
from forgeline.contract.target import Target
from forgeline.ir.expr import ONE, TRUE, ZERO, Expr, Op, var
from forgeline.ir.module import Routine, argument_dims
from forgeline.ir.stmt import Block, Dim, Fault, Message
from forgeline.ir.types import Type

if TYPE_CHECKING:
    from forgeline.ir.module import Module


def block_variable(number: int) -> Expr:
    return var(f"block${number}")


def is_block_variable(name: str) -> bool:
    return name.startswith("block$") and name.removeprefix("block$").isdecimal()


@frozen
class BlockSize:
    """An entry of the config's `block_sizes`: a power of two from `low` to `high`. If not `given`, back ends choose."""

    given: int | None = None
    low: int = 1
    high: int | None = None
    extent: int | None = None  # The length of what it cuts up, where that is a constant.
    site: Site | None = None


@frozen
class Axis:
    """`size` and `length` are int32. The size is known on the host before any loop starts, and is of three kinds:

    - a constant, once block sizes are: any number from 1, not always a power of two (`:` over 3 or 80 elements);
    - run-time, on a `:` axis: of any length, so that values along it may fit in no registers or shared memory;
    - run-time, on a loop's axis that is in no shape (split-k's outer axis). It is at least 1.

    `length` is `size` itself on a `:` axis, the variable `<name>.length` on a loop's axis, and otherwise an expression
    of scalars, from 0 to `size`, that are defined before any operation on the axis.
    """

    name: str
    size: Expr
    length: Expr
    # From the config's `reduction_loops`, on a `:` axis: walk it in pieces of this size. None leaves the choice open.
    piece: int | None = None

    @property
    def position(self) -> Expr:
        return var(self.name)

    @property
    def begin(self) -> Expr:
        """On a loop's axis, where the current tile starts."""
        return var(f"{self.name}.begin")


Shape = tuple[Axis, ...]


@frozen
class Value:
    name: str
    type: Type
    shape: Shape = ()

    @property
    def element(self) -> Expr:
        return var(self.name, self.type)


@frozen
class Array:
    """An argument, of any strides, or dense scratch memory. Its shape is in NumPy's order, and is known on the host."""

    name: str
    type: Type
    shape: tuple[Expr, ...]
    is_scratch: bool = False

    @property
    def dims(self) -> tuple[Dim, ...]:
        """As the IR has them: `dims[0]` is the last axis. An index counts from its `min`."""
        if not self.is_scratch:
            return argument_dims(self.name, len(self.shape))
        dims, stride = [], ONE
        for extent in reversed(self.shape):
            dims.append(Dim(ZERO, extent, stride))
            stride = extent if stride is ONE else stride * extent
        return tuple(dims)


@frozen
class Index:
    """An int32 index from 0: `offset`, plus the position on `axis` if there is one.

    With an axis, the offset is a scalar: `x[t]`, `x[:]`, `x[t.index + 1]`. Without one it is a scalar, or for a gather
    any expression of values and positions. Two indices of one access may have the same axis (a diagonal).
    """

    offset: Expr
    axis: Axis | None = None

    @property
    def expr(self) -> Expr:
        if self.axis is None:
            return self.offset
        return self.axis.position if self.offset is ZERO else self.offset + self.axis.position


class Operation:
    """The class variable names the fields that hold operations."""

    BODIES: ClassVar[tuple[str, ...]] = ()
    site: Site | None


Operations = tuple[Operation, ...]


@frozen
class Map(Operation):
    """Element by element. With the shape () it names a scalar; with a constant it fills a tile."""

    result: Value
    expr: Expr
    site: Site | None = None


@frozen
class Load(Operation):
    """The result has the array's type, and is 0 where the mask is false."""

    result: Value
    array: Array
    indices: tuple[Index, ...]
    mask: Expr = TRUE
    site: Site | None = None


@frozen
class Store(Operation):
    """For each element of `shape` where the mask holds. The value has the array's type and some of those axes.

    With `combine` (ADD, MIN, MAX, AND, OR or XOR) it is an atomic update, and indices may repeat.
    """

    array: Array
    indices: tuple[Index, ...]
    shape: Shape
    value: Value
    mask: Expr = TRUE
    combine: Op | None = None
    site: Site | None = None


@frozen
class Reduce(Operation):
    """Join along `axes` of the source, in any order, by ADD, MUL, MIN or MAX, or on bools by AND or OR.

    The result has the source's type, which is never a 16-bit float, and its other axes. Of no elements it is
    `identity(op, type)`. MIN and MAX may keep or drop a NaN.
    """

    result: Value
    source: Value
    op: Op
    axes: Shape
    site: Site | None = None


@frozen
class Scan(Operation):
    """Each element joined with those before it on `axis`, by ADD or MUL. The type and shape are the source's."""

    result: Value
    source: Value
    op: Op
    axis: Axis
    site: Site | None = None


@frozen
class Dot(Operation):
    """`addend` plus the sum over `axis` of `left * right`.

    The result's shape is (*batch, m, n), and the addend has that shape and type. In any order, `left` has m and `axis`,
    and `right` has `axis` and n; each has some or all of the batch axes. (So in `q @ k.T`, right is [n, axis].) The two
    have one type; the result's is float32 for 16-bit floats, int32 for narrower integers, and otherwise the same.
    """

    result: Value
    left: Value
    right: Value
    axis: Axis
    addend: Value | None = None
    site: Site | None = None


@frozen
class Take(Operation):
    """The source's element at these positions, one for each of its axes in order. The source's axes are not matched
    with the result's, so this is how data moves between axes: a reshape, a slice of a tile, `t - t.T`. It is rare, and
    may go through memory. The positions are below the source's sizes, but the element there need not exist.
    """

    result: Value
    source: Value
    positions: tuple[Expr, ...]
    site: Site | None = None


@frozen
class Check(Operation):
    """Fail the call unless the condition holds for each element of `shape`. The message holds only scalars.

    Inside a loop it is safe to go on after a failure, as a GPU does.
    """

    condition: Expr
    fault: Fault
    message: Message
    shape: Shape = ()
    site: Site | None = None


@frozen
class Print(Operation):
    """Print text and scalars, once."""

    message: Message
    site: Site | None = None


@frozen
class Allocate(Operation):
    """Uninitialised scratch memory, to the end of the body. Only outside parallel loops."""

    array: Array
    site: Site | None = None


@frozen
class Range:
    """Tiles of `axis.size` from `begin` up to `end`: none if `end <= begin`. Both are int32 scalars, never of this
    same loop. Each turn binds `axis.begin`, and `axis.length` as min(size, end - axis.begin).

    `tl.grid` and `range` give an axis of size 1 that is in no shape.
    """

    axis: Axis
    begin: Expr
    end: Expr


@frozen
class Carry:
    """`value` is `initial` in the first turn, then the `update` of the turn before; `result` is the last of them.

    All four have one type, and shapes that agree axis by axis, with one exception. Where `value` and `update` have
    an axis of this very loop, `initial` and `result` have a full axis of the same size, and a partial tile replaces
    only the elements that exist: the rest keep what they had. All of a loop's updates take effect at once, and an
    update may be any value that is visible at the end of the body.
    """

    value: Value
    initial: Value
    update: Value
    result: Value


@frozen
class Loop(Operation):
    """A loop over all combinations of its ranges' tiles.

    A parallel loop is in no other parallel loop, and carries nothing. Outside parallel loops is the host's work: `Map`s
    and `Check`s of scalars, `Print`, `Allocate`, and `If`s and serial loops of the same. It touches no array.
    """

    ranges: tuple[Range, ...]
    body: Operations
    is_parallel: bool = False
    carries: tuple[Carry, ...] = ()
    # From the config; None leaves the choice open. A serial loop's ranges are already in order, outermost first.
    order: tuple[int, ...] | None = None  # The numbers of its ranges, outermost first.
    l2_grouping: int | None = None  # Visit the two innermost ranges in bands of this many tiles of the outer one.
    site: Site | None = None
    BODIES = ("body",)


@frozen
class Merge:
    """`result` is the value from the branch that ran. The three have one type and shape."""

    result: Value
    then: Value
    otherwise: Value


@frozen
class If(Operation):
    condition: Expr  # A scalar.
    then: Operations
    otherwise: Operations = ()
    merges: tuple[Merge, ...] = ()
    site: Site | None = None
    BODIES = ("then", "otherwise")


@frozen
class Program:
    """The body of a `Definition`. `opening` is IR that checks the arguments' sizes, and must run first."""

    signature: Signature
    opening: Block
    body: Operations
    block_sizes: tuple[BlockSize, ...] = ()
    num_warps: int | None = None
    num_stages: int | None = None
    routines: tuple[Routine, ...] = ()
    foreseen: tuple[tuple[Expr, int], ...] = ()  # Values in a call. Kernels that it would not launch may be left out.
    site: Site | None = None

    def lower(self, name: str, target: Target) -> Module:
        from forgeline.lang.tile.lowering import lower

        return lower(self, name, target)


def identity(op: Op, type_: Type) -> int | float:
    """What a reduction of no elements gives."""
    if op in (Op.MIN, Op.MAX):
        return type_.maximum if op is Op.MIN else type_.minimum
    return int(op in (Op.MUL, Op.AND))
