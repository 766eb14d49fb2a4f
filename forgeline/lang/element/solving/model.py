"""A least-squares problem as a definition holds it, and the arrays that its solver works in."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from forgeline.contract.signature import Argument, Role, Signature
from forgeline.contract.solver_shape import FactorShape, Kind, Operand, PoolShape, SolverShape
from forgeline.contract.target import Target
from forgeline.ir.expr import Expr, Op, var
from forgeline.ir.gpus import WARP_SIZE
from forgeline.ir.module import Module
from forgeline.ir.types import FLOAT64, Type
from forgeline.ir.visit import postorder
from forgeline.lang.element.model import CHUNK_BYTES
from forgeline.lang.element.values import algebra
from forgeline.lang.element.values.algebra import REAL
from forgeline.lang.element.values.derivatives import push_forward
from forgeline.lang.element.values.manifolds import Manifold

LARGEST_BLOCK = 16  # The code that factors a block grows as the cube of its size.
_PIECE = 8  # A larger variable is preconditioned in pieces of this size.

SQUARED_NORM = var("squared_norm", REAL)

STEP, REPEATS, LIMIT = var("step"), var("repeats"), var("limit")
SKIPS_LOOPS = var("skips_loops")  # 1 if the preconditioner leaves out the factors that close loops in a chain.
DAMPING, TOLERANCE = var("damping", FLOAT64), var("tolerance", FLOAT64)
STATE, PARTIALS = "state", "partials"


def symbols(name: str, count: int) -> list[Expr]:
    return [var(f"{name}.{k}", REAL) for k in range(count)]


def chunk_size(type_: Type) -> int:
    return CHUNK_BYTES // type_.bytes


def padded(size: int, type_: Type) -> int:
    return -(-size // chunk_size(type_)) * chunk_size(type_)


def _is_costly(expr: Expr) -> bool:
    return expr.op is Op.INTRINSIC and expr.data not in ("sqrt", "abs", "floor", "ceil", "trunc", "round")


class Section(NamedTuple):
    """A part of a pool's work array: `size` scalars for each variable, from `start` times their number."""

    start: int
    size: int
    stride: int


@dataclass(frozen=True)
class Pool:
    """All the variables of one class."""

    name: str
    manifold: Manifold
    is_eliminated: bool = False  # No factor joins two such variables, so each can be solved for from the others.
    is_chained: bool = False  # Factors join its variables to each other, and the preconditioner joins neighbours.

    @property
    def tangent(self) -> int:
        return self.manifold.tangent_size

    @property
    def entries(self) -> list[tuple[int, int]]:
        """The places that are kept of the lower triangle of a diagonal block."""
        piece = self.tangent if self.tangent <= LARGEST_BLOCK else _PIECE
        return [(row, col) for row in range(self.tangent) for col in range(row - row % piece, row + 1)]

    @property
    def setup_sizes(self) -> dict[str, int]:
        """What each factor adds to when the problem is linearised."""
        sizes = {"block": len(self.entries), "gradient": self.tangent}
        sizes |= {} if self.is_eliminated else {"diagonal": self.tangent}
        return sizes | ({"link": self.tangent**2} if self.is_chained else {})

    def sections(self, type_: Type) -> dict[str, Section]:
        vectors = ["gradient"] if self.is_eliminated else ["step", "remainder", "product"]
        sizes = dict.fromkeys(["direction", "diagonal", *vectors], self.tangent) | {"factor": len(self.entries)}
        sizes |= dict.fromkeys(("left", "right"), self.tangent**2) if self.is_chained else {}
        strides = [padded(size, type_) for size in sizes.values()]
        return dict(zip(sizes, map(Section, itertools.accumulate([0, *strides]), sizes.values(), strides), strict=True))

    def buffer(self, what: str) -> str:
        return f"{self.name}.{what}"


@dataclass(frozen=True)
class Term:
    """A factor, traced. Operand k is made of `symbols(f"x{k}", size)`, and the loss of `SQUARED_NORM`."""

    name: str
    operands: tuple[Operand, ...]
    residual: tuple[Expr, ...]
    loss: Expr

    @property
    def variables(self) -> list[int]:
        return [place for place, operand in enumerate(self.operands) if operand.is_variable]

    def storage(self, place: int) -> list[Expr]:
        return symbols(f"x{place}", self.operands[place].size)

    @cached_property
    def loss_and_weight(self) -> list[Expr]:
        slope = push_forward([self.loss], {SQUARED_NORM: algebra.ONE})
        return algebra.substituted([self.loss, *slope], {SQUARED_NORM: algebra.dot(self.residual, self.residual)})

    @cached_property
    def _costly(self) -> list[Expr]:
        speeds = {each: var(f"{each.data}.speed", REAL) for place in self.variables for each in self.storage(place)}
        roots = [*push_forward(self.residual, speeds), self.loss_and_weight[1]]
        reached = [*roots, *(arg for node in postorder(roots, lambda e: not _is_costly(e)) for arg in node.args)]
        return list(dict.fromkeys(filter(_is_costly, reached)))

    def costly(self, place: int) -> list[Expr]:
        """The calls in its derivatives that are dearer than a load, but for those of this operand alone."""
        own = {each.data for each in (*self.storage(place), algebra.EPSILON)}
        return [call for call in self._costly if not call.free <= own]

    def buffer(self, place: int, what: str) -> str:
        return f"{self.name}.{place}.{what}"


@dataclass(frozen=True)
class Problem:
    """The body of a solver's `Definition`."""

    pools: tuple[Pool, ...]
    terms: tuple[Term, ...]
    type: Type
    is_on_device: bool = False
    doc: str = ""

    @property
    def lanes(self) -> int:
        """A warp, or a vector of 32 bytes. It is the same for every CPU, so that variants share one plan."""
        return WARP_SIZE if self.is_on_device else 2 * chunk_size(self.type)

    def views(self, pool: Pool) -> Iterator[tuple[Term, int]]:
        """Each operand that is a variable of this pool."""
        for term in self.terms:
            yield from ((term, place) for place in term.variables if self.pools[term.operands[place].pool] is pool)

    def _pool_shape(self, pool: Pool) -> PoolShape:
        size, work = pool.manifold.size, sum(section.stride for section in pool.sections(self.type).values())
        return PoolShape(
            pool.name, size, padded(size, self.type), work, padded(sum(pool.setup_sizes.values()), self.type)
        )

    def _factor_shape(self, term: Term) -> FactorShape:
        kept = {place: len(term.costly(place)) for place in term.variables}
        return FactorShape(
            term.name, tuple(replace(each, kept=kept.get(at, 0)) for at, each in enumerate(term.operands))
        )

    def _buffers(self) -> Iterator[tuple[str, Role, str]]:
        """In the order in which the runtime passes them. It fills the inputs, and reads the state and the trials."""
        real = self.type.name
        yield from ((STATE, "output", "float64"), (PARTIALS, "output", "float64"))
        for pool in self.pools:
            yield from ((pool.buffer("values"), "input", real), (pool.buffer("trial"), "output", real))
            yield from ((pool.buffer(what), "output", real) for what in ("work", "rows"))
            yield from ((pool.buffer(what), "input", "int32") for what in ("starts", "folds", "is_free"))
        for term in self.terms:
            for place, operand in enumerate(term.operands):
                if operand.is_variable:
                    yield from ((term.buffer(place, what), "input", "int32") for what in ("slices", "indices"))
                    yield term.buffer(place, "kept"), "output", real
                if operand.kind is not Kind.SEQUENTIAL:
                    yield term.buffer(place, "constants"), "input", real

    @property
    def shape(self) -> SolverShape:
        pools = tuple(map(self._pool_shape, self.pools))
        factors = tuple(map(self._factor_shape, self.terms))
        return SolverShape(self.type.name, self.lanes, pools, factors, self.is_on_device)

    @cached_property
    def signature(self) -> Signature:
        settings = (STEP, REPEATS, LIMIT, SKIPS_LOOPS, DAMPING, TOLERANCE)
        scalars = [Argument(each.data, "scalar", each.type.name) for each in settings]
        buffers = [Argument(name, role, type_, 1) for name, role, type_ in self._buffers()]
        return Signature((*scalars, *buffers), self.doc, solver=self.shape)

    def lower(self, name: str, target: Target) -> Module:
        from forgeline.lang.element.solving.lowering.method import lower_solver

        return lower_solver(self, name, target)
