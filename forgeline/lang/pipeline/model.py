"""A pipeline as plain data: what the language records, a definition stores, and lowering reads.

Names are made of letters, digits, `_` and `$`, never `.`, which lowering uses for names of its own. Funcs, their
buffers, arguments and constants share one namespace, except that a Func's only buffer may have the Func's name.
No Var or RVar has the name of a scalar argument.

In expressions, a call of a Func, input or constant is an `Op.LOAD` of one of its buffers with int32 coordinates; a
Var, RVar or scalar argument is an `Op.VAR`; and the shape of an input or output is `ir.module.shape_var`.
Wrappers, clones and `rfactor` are already ordinary Funcs here, and implicit variables ordinary Vars.
"""

from __future__ import annotations

import enum

from forgeline.contract.errors import Site
from forgeline.contract.frozen import frozen
from forgeline.contract.signature import Signature
from forgeline.ir.expr import Expr
from forgeline.ir.module import Constant, Routine
from forgeline.ir.stmt import LoopKind, Memory, Message, Partition
from forgeline.ir.types import Type

OUTERMOST = "__outermost"  # As a level's variable: just outside all of a stage's loops.
MOST_LOOP_NESTS = 4096


class Tail(enum.Enum):
    """What a split does where its factor does not divide the extent. Lowering resolves AUTO and checks the rest."""

    AUTO = "Auto"
    ROUND_UP = "RoundUp"
    GUARD_WITH_IF = "GuardWithIf"
    PREDICATE = "Predicate"
    PREDICATE_LOADS = "PredicateLoads"
    PREDICATE_STORES = "PredicateStores"
    SHIFT_INWARDS = "ShiftInwards"
    SHIFT_INWARDS_AND_BLEND = "ShiftInwardsAndBlend"
    ROUND_UP_AND_BLEND = "RoundUpAndBlend"


@frozen
class Split:
    """`outer` or `inner` may reuse the name `old`; later steps then mean the new loop."""

    old: str
    outer: str
    inner: str
    factor: Expr
    tail: Tail = Tail.AUTO
    site: Site | None = None


@frozen
class Fuse:
    inner: str
    outer: str
    fused: str


@frozen
class Rename:
    old: str
    new: str


@frozen
class Loop:
    """One loop of a stage, after all of its splits. `gpu_lanes` gives GPU_THREAD."""

    var: str
    kind: LoopKind = LoopKind.SERIAL
    partition: Partition = Partition.AUTO
    site: Site | None = None


@frozen
class Level:
    """Inside a Func's loop; with no `func`, outside all loops. With no `stage`, the last one that has the loop."""

    func: str | None = None
    var: str = OUTERMOST
    stage: int | None = None
    site: Site | None = None


@frozen
class Reduction:
    """One dimension of an RDom."""

    var: str
    min: Expr
    extent: Expr


@frozen
class Prefetching:
    """In each turn of loop `at`, fetch what loop `source` will read of a Func or input `offset` turns later."""

    name: str
    at: str
    source: str
    offset: Expr
    site: Site | None = None


@frozen
class Schedule:
    """How one stage loops. The first specialisation whose condition holds replaces it."""

    loops: tuple[Loop, ...]  # Innermost first.
    steps: tuple[Split | Fuse | Rename, ...] = ()
    specializations: tuple[Specialization, ...] = ()
    failure: str | None = None  # `specialize_fail`: the message for when no specialisation holds.
    prefetches: tuple[Prefetching, ...] = ()
    is_atomic: bool = False
    compute_with: Level | None = None


@frozen
class Specialization:
    condition: Expr
    schedule: Schedule


@frozen
class StageDef:
    """`func[args] = values`, for each point of `reductions` (innermost first) where `predicate` holds.

    In the first stage, `args` are the Func's variables. In an update, an argument is either the Func's variable
    of that position, which is then pure, or an expression that uses no variable which is not pure elsewhere.
    The language has refused loops that race, and reorderings that change the result.
    """

    args: tuple[Expr, ...]
    values: tuple[Expr, ...]
    schedule: Schedule
    reductions: tuple[Reduction, ...] = ()
    predicate: Expr | None = None
    site: Site | None = None


@frozen
class ExternDef:
    """A C function that fills the Func. A string argument names a Func, input or constant, passed as buffers."""

    symbol: str
    args: tuple[Expr | str, ...]


@frozen
class Bound:
    """`bound`, `bound_extent`, `align_bounds` and `align_extent`, on one variable."""

    var: str
    min: Expr | None = None
    extent: Expr | None = None
    modulus: Expr | None = None
    remainder: Expr | None = None  # With a modulus but none of this, only the extent is aligned.
    site: Site | None = None


@frozen
class StorageDim:
    var: str
    alignment: Expr | None = None
    extent: Expr | None = None  # `bound_storage`
    fold: Expr | None = None
    fold_forward: bool = True


@frozen
class Estimate:
    var: str
    min: Expr
    extent: Expr


@frozen
class FuncDef:
    """An output's `buffers` are named after its arguments, and it is computed at the root whatever it says here."""

    name: str
    vars: tuple[str, ...]
    buffers: tuple[str, ...]  # One for each member of its tuple.
    types: tuple[Type, ...]
    stages: tuple[StageDef, ...]  # The pure definition, then the updates; none if it is extern.
    storage: tuple[StorageDim, ...]  # Innermost first.
    extern: ExternDef | None = None
    compute_at: Level | None = None  # None: inlined.
    store_at: Level | None = None  # None: where it is computed.
    hoist_storage: Level | None = None
    memory: Memory = Memory.AUTO  # Register is STACK, GPUShared is SHARED.
    bounds: tuple[Bound, ...] = ()
    estimates: tuple[Estimate, ...] = ()
    is_memoized: bool = False
    traced: tuple[str, ...] = ()  # Of "loads", "stores" and "realizations".
    trace_tags: tuple[str, ...] = ()
    site: Site | None = None


@frozen
class Constraints:
    """What one argument buffer must satisfy: (min, extent, stride) of each dimension, None where it is free.

    The language fills in the default, a stride of 1 in dimension 0.
    """

    buffer: str
    dims: tuple[tuple[Expr | None, Expr | None, Expr | None], ...]
    host_alignment: int = 0
    trace_loads: bool = False


@frozen
class Requirement:
    condition: Expr
    message: Message


@frozen
class PipelineDef:
    signature: Signature
    funcs: tuple[FuncDef, ...]  # Each after all that it calls.
    outputs: tuple[str, ...]  # Names of Funcs.
    constraints: tuple[Constraints, ...]  # One for each buffer argument.
    constants: tuple[Constant, ...] = ()
    requirements: tuple[Requirement, ...] = ()
    is_traced: bool = False
    routines: tuple[Routine, ...] = ()
