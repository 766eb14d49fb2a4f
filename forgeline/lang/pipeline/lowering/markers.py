"""Statements that the loop nest holds until `storage` has worked out what each buffer must cover."""

from __future__ import annotations

from forgeline.contract.frozen import frozen
from forgeline.ir.expr import Expr
from forgeline.ir.stmt import Stmt
from forgeline.lang.pipeline.model import FuncDef


@frozen(slots=True)
class Window:
    """No value that one turn of a loop touches is needed once the loop has moved past it in this dimension."""

    dimension: int
    loop: str


@frozen(slots=True)
class Realize(Stmt):
    """The Func has storage for the rest of the block."""

    func: FuncDef
    windows: tuple[Window, ...] = ()
    is_hoisted: bool = False  # The memory is that of an enclosing `Realize`, reused from its start.


@frozen(slots=True)
class Touch(Stmt):
    """Code that we cannot see into accesses this region."""

    buffer: str
    region: tuple[tuple[Expr, Expr], ...]  # The least and greatest coordinate in each dimension.


@frozen(slots=True)
class CheckArguments(Stmt):
    """Where bounds are answered and checked: after the regions are known, before any memory is touched."""


@frozen(slots=True)
class Remap(Stmt):
    """In the rest of the block, a coordinate of these buffers is taken modulo its fold, or else from its origin."""

    buffers: tuple[str, ...]
    origins: tuple[Expr, ...]
    folds: tuple[Expr | None, ...]
