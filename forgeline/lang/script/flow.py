"""The statements that reading gives besides the IR's own, and their translation into the IR's loops and branches.

Every local value is a variable: an allocation with no dimensions, made at the start of the function.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from forgeline.contract.frozen import frozen
from forgeline.ir.expr import FALSE, TRUE, Expr, any_of, load
from forgeline.ir.stmt import Block, Break, If, Stmt, Store, While
from forgeline.ir.types import BOOL
from forgeline.ir.visit import walk


@frozen(slots=True)
class Region(Stmt):
    """Run `body` once, or with `repeats` again and again, until a `Leave` names this label or an outer one."""

    label: str
    body: Sequence[Stmt]
    repeats: bool = False
    BLOCKS = ("body",)


@frozen(slots=True, kw_only=True)
class Counted(Region):
    """A loop whose counter goes up by one from `begin`, and is below `end` wherever the user's code sees it."""

    counter: Expr
    begin: Expr
    end: Expr


@frozen(slots=True, kw_only=True)
class Indexing(Region):
    """Its body checks `written` against `extent`, and stores in `index` the position that it stands for."""

    written: Expr
    extent: Expr
    index: Expr


@frozen(slots=True)
class Leave(Stmt):
    label: str


@frozen(slots=True)
class Discard(Stmt):
    """What the variable or array held is no longer needed."""

    name: str


@frozen(slots=True)
class Yield(Stmt):
    """Hand an item to the caller. `point` numbers the place to go on from, from 1."""

    point: int
    values: tuple[Expr, ...]
    EXPRS = ("values",)


def _is_set(labels: set[str]) -> Expr:
    return any_of(load(label, BOOL) for label in sorted(labels))


class Structurer:
    """A `Leave` sets a flag that is named after its label, and that is false again once its region is left.

    Without `may_jump` there is no `Break`, so that the lanes of a vector can each go their own way.
    """

    def __init__(self, *, may_jump: bool) -> None:
        self.flags: dict[str, None] = {}
        self._may_jump = may_jump

    def structured(self, block: Sequence[Stmt]) -> Block:
        """The flags must be false when it starts."""
        return self._block(block, None, frozenset(), frozenset())[0]

    def _block(
        self, block: Sequence[Stmt], loop: str | None, inside: frozenset[str], ending: frozenset[str]
    ) -> tuple[Block, set[str]]:
        """Returns the statements, and the labels whose flags they may set.

        `loop` is the innermost loop, `inside` has the regions opened since, and `ending` those that end with the block.
        """
        result: list[Stmt] = []
        raised: set[str] = set()
        for position, stmt in enumerate(block):
            is_last = position == len(block) - 1
            stmts, labels = self._statement(stmt, loop, inside, ending if is_last else frozenset())
            result += stmts
            raised |= labels
            skipping = labels & inside if loop and self._may_jump else labels
            if skipping and not is_last:
                rest, labels = self._block(block[position + 1 :], loop, inside, ending)
                return (*result, If(~_is_set(skipping), rest)), raised | labels
        return tuple(result), raised

    def _statement(
        self, stmt: Stmt, loop: str | None, inside: frozenset[str], ending: frozenset[str]
    ) -> tuple[Block, set[str]]:
        match stmt:
            case Discard():
                return (), set()
            case Leave(label) if label in ending:
                return (), set()
            case Leave(label) if label == loop and self._may_jump:
                return (Break(),), set()
            case Leave(label):
                self.flags[label] = None
                jump = (Break(),) if loop and self._may_jump and label not in inside else ()
                return (Store(label, (), TRUE), *jump), {label}
            case If(_, then, otherwise):
                (then, first), (otherwise, second) = (self._block(b, loop, inside, ending) for b in (then, otherwise))
                return (replace(stmt, then=then, otherwise=otherwise),), first | second
            case Region(label, body, repeats=False):
                stmts, raised = self._block(body, loop, inside | {label}, ending | {label})
                return (*stmts, *self._cleared(label, raised)), raised - {label}
            case Region(label, body):
                stmts, raised = self._block(body, label, frozenset(), frozenset())
                condition = TRUE if self._may_jump else ~_is_set(raised)
                stmts = (While(condition, stmts), *self._cleared(label, raised))
                if loop and self._may_jump and (further := raised - inside - {label}):
                    stmts += (If(_is_set(further), (Break(),)),)
                return stmts, raised - {label}
        return (stmt,), set()

    def _cleared(self, label: str, raised: set[str]) -> Block:
        return (Store(label, (), FALSE),) if label in raised else ()


def yield_points(block: Sequence[Stmt]) -> list[int]:
    return [stmt.point for stmt in walk(tuple(block)) if isinstance(stmt, Yield)]
