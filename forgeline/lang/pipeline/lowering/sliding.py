"""Sliding windows: a Func that is stored outside a serial loop computes only what the last turn did not.

    for y in y0..y1:                      for y in y0 - 2..y1:
        compute f over [y - 1, y + 1]         compute f over [y + 1, y + 1]
        use f                                 if y0 <= y: use f

Starting the loop early, as here, keeps every window as small as in the steady state. Where it cannot be shown how
early is enough, the first turn computes its whole window instead.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from forgeline.arith.affine import constant_difference
from forgeline.arith.intervals import without_hints
from forgeline.arith.monotonic import direction
from forgeline.arith.simplify import Simplifier
from forgeline.contract.frozen import frozen
from forgeline.ir.expr import Expr, Op, le, likely, maximum, minimum, promise, select, var
from forgeline.ir.stmt import LoopKind
from forgeline.ir.visit import rewrite, substitute
from forgeline.lang.pipeline.lowering.graph import Graph, Span
from forgeline.lang.pipeline.lowering.loops import may_overcompute
from forgeline.lang.pipeline.lowering.regions import Region
from forgeline.lang.pipeline.model import FuncDef

_WARM_UPS_TRIED = (1, 2, 4, 8, 16, 32, 64, 128)


@dataclass
class OpenLoop:
    """A loop around the place that is being built."""

    name: str
    label: str
    begin: Expr
    kind: LoopKind
    level: int  # That of its variable among the facts.
    nest: object  # The same for the loops of one stage.
    skips_turns: bool = False  # A predicate stands in its body, around what is being built.
    warm_up: int = 0
    needs_peeling: bool = False  # Its first turns do other work than the rest, too little to hide the cost of asking.

    @property
    def early_name(self) -> str:
        """The variable that also takes the values of the warm-up."""
        return f"{self.name}.early"


@frozen
class Slide:
    """One variable of a Func moves one way as a loop turns. `span` is written in terms of the loop's variable."""

    loop: OpenLoop
    var: str
    span: Span
    is_forward: bool

    def at(self, turn: Expr) -> Span:
        low, high = (substitute(without_hints(end, Op.PROMISE), {self.loop.name: turn}) for end in self.span)
        return low, high


def find_slides(
    graph: Graph, func: FuncDef, region: Region, loops: list[OpenLoop], simplify: Simplifier, *, has_sources: bool
) -> list[Slide]:
    """Innermost first. `loops` lie between the Func's storage and its computation.

    `has_sources` says that it reads Funcs which are also computed piecemeal, and so are not valid everywhere.
    """
    stages = graph.stages[func.name]
    if func.extern or func.is_memoized or any(other.extern for other in graph.consumers(func.name)):
        return []
    overcomputed = {name for name in func.vars if any(may_overcompute(stage, name) for stage in stages)}
    slides: list[Slide] = []
    moved_inside: set[str] = set()
    for loop in reversed(loops):
        # What is overcomputed from invalid sources may overwrite values that a later turn of an outer loop needs.
        spoils = moved_inside & overcomputed and (has_sources or len(stages) > 1)
        if loop.nest is not loops[-1].nest or loop.skips_turns or spoils:
            break
        spans = {name: _in_terms_of(loop, span, simplify) for name, span in region.items()}
        moving = [name for name, (low, high) in spans.items() if loop.name in low.free | high.free]
        moved_inside.update(moving)
        if len(moving) != 1 or any(slide.var == moving[0] for slide in slides):
            continue
        name = moving[0]
        is_independent = all(name in stage.pure_vars for stage in stages) and (
            len(stages) == 1 or name not in overcomputed
        )
        slide = _slide(loop, name, region[name], simplify) if is_independent else None
        if slide is not None:
            slides.append(slide)
            if any(dim.var == name and dim.fold is not None for dim in func.storage):
                break  # Sliding along an outer loop too would need what this fold overwrites.
    return slides


def _in_terms_of(loop: OpenLoop, span: Span, simplify: Simplifier, *, is_steady: bool = False) -> Span:
    def likelier(expr: Expr) -> Expr:
        tagged = [arg for arg in expr.args if arg.op is Op.LIKELY]
        return tagged[0] if is_steady and tagged and expr.op in (Op.MIN, Op.MAX) else expr

    low, high = (rewrite(simplify.facts.expand(end, loop.level), likelier, lambda e: e.has(Op.LIKELY)) for end in span)
    return without_hints(low, Op.LIKELY), without_hints(high, Op.LIKELY)


def _slide(loop: OpenLoop, name: str, named_span: Span, simplify: Simplifier) -> Slide | None:
    facts, span = simplify.facts, _in_terms_of(loop, named_span, simplify)
    ways = {direction(end, loop.name, facts) for end in span} - {0}
    if ways not in ({1}, {-1}):
        return None
    slide = Slide(loop, name, span, is_forward=ways == {1})
    steady = dataclasses.replace(slide, span=_in_terms_of(loop, named_span, simplify, is_steady=True))
    now, before = steady.at(var(loop.name)), steady.at(var(loop.name) - 1)
    earlier, later = (before, now) if slide.is_forward else (now, before)
    return None if simplify.proves_at_most(earlier[1] + 1, later[0]) else slide


def fresh_span(slide: Slide, span: Span) -> Span:
    """The part of a turn's span that is new, when the first turn computes all of its own."""
    counter = var(slide.loop.name)
    before, is_first = slide.at(counter - 1), le(counter, slide.loop.begin)
    low, high = span
    if slide.is_forward:
        return select(is_first, low, likely(maximum(low, before[1] + 1), innermost_only=True)), high
    return low, select(is_first, high, likely(minimum(high, before[0] - 1), innermost_only=True))


def warm_up_turns(slide: Slide, simplify: Simplifier) -> int | None:
    """How early the loop must start for the first window to be filled one step at a time."""
    begin = slide.loop.begin
    if not slide.is_forward:
        return None
    low, high = (simplify(end) for end in slide.at(begin))
    step, reach = constant_difference(high, simplify(slide.at(begin - 1)[1])), constant_difference(high, low)
    guess = (reach // step,) if step and reach is not None else ()
    enough = (n for n in guess + _WARM_UPS_TRIED if simplify.proves_at_most(slide.at(begin - n - 1)[1] + 1, low))
    return next(enough, None)


def warmed_span(slide: Slide, simplify: Simplifier) -> tuple[Span, Expr]:
    """The part of a turn's span that is new, when the loop starts early, and whether there is any."""
    counter = var(slide.loop.early_name)
    start = simplify(slide.at(slide.loop.begin)[0])
    low, high = (substitute(end, {slide.loop.name: counter}) for end in slide.span)
    first_new = simplify(maximum(slide.at(counter)[0], slide.at(counter - 1)[1] + 1))
    if first_new is simplify(slide.at(counter)[1]):
        row = promise(high, start, high)
        return (row, row), le(start, high)
    low = maximum(likely(first_new, innermost_only=True), start)
    return (low, high), le(low, high)
