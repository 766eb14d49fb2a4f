"""Size every buffer by what the finished loop nest touches, which includes what rounded-up loops overcompute.

    realize f                               allocate f[0..w, 4]
    for y:                                  for y:
        f[x, y + 1] = ...                       f[x, (y + 1) % 4] = ...
        ... f[x, y - 1] + f[x, y + 1]           ... f[x, (y - 1) % 4] + f[x, (y + 1) % 4]

Each block is read backwards, carrying a box for each buffer and taking out each variable as its binding is passed.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable

from forgeline.arith.intervals import Bounds, Interval, without_hints
from forgeline.arith.simplify import Simplifier
from forgeline.ir.expr import ACCESSES, ZERO, Expr, Op, le, var
from forgeline.ir.stmt import Allocate, Assert, Atomic, Block, Fault, For, If, Let, Prefetch, Stmt, Store
from forgeline.ir.visit import find, map_stmt, own_exprs, rewrite
from forgeline.lang.pipeline.lowering import boxes, layout, tracing
from forgeline.lang.pipeline.lowering.boxes import Box, Boxes
from forgeline.lang.pipeline.lowering.graph import Graph, spans
from forgeline.lang.pipeline.lowering.markers import CheckArguments, Realize, Remap, Touch, Window
from forgeline.lang.pipeline.lowering.regions import bounded_spans, extent_of


def size_storage(graph: Graph, body: Block, simplify: Simplifier, check: Callable[[Boxes], Block]) -> Block:
    """Resolve the markers and drop the promises. `check` gets what is touched of the arguments and constants."""
    return _finish(_Sizer(graph, simplify, check).block(body)[0], {})


class _Sizer:
    def __init__(self, graph: Graph, simplify: Simplifier, check: Callable[[Boxes], Block]) -> None:
        self._graph = graph
        self._simplify = simplify
        self._check = check
        self._watched: dict[str, list[tuple[Realize, Window]]] = {}  # By loop.
        self._widths: dict[tuple[str, int], list[int | None]] = {}  # Of a Func's windows in one dimension.

    def _key(self, buffer: str) -> str:
        """The members of a tuple share one box."""
        return self._graph.owners.get(buffer, buffer)

    def _bounds(self, varying: dict[str, Interval]) -> Bounds:
        return Bounds(varying, self._simplify.facts, self._graph.constants)

    def block(self, block: Block) -> tuple[Block, Boxes]:
        visited = []
        for stmt in block:
            if isinstance(stmt, Let):
                self._simplify.facts.define(var(stmt.name, stmt.value.type), stmt.value)
            elif isinstance(stmt, Realize):
                for window in stmt.windows:
                    self._watched.setdefault(window.loop, []).append((stmt, window))
            visited.append(self._statement(stmt))
        rest: list[Stmt] = []  # Backwards.
        touched: Boxes = {}
        for stmt, own in reversed(visited):
            if isinstance(stmt, Realize):
                rest = list(self._realize(stmt, touched, tuple(rest[::-1]))[::-1])
            elif isinstance(stmt, CheckArguments):
                rest += self._check({name: box.map(self._simplify) for name, box in touched.items()})[::-1]
                touched.clear()
            elif not isinstance(stmt, Touch):
                rest.append(stmt)
            if isinstance(stmt, Let) and any(box.mentions(stmt.name) for box in touched.values()):
                touched = self._without(stmt.name, self._bounds({}).of(stmt.value), touched)
            elif isinstance(stmt, Allocate):
                touched.pop(stmt.name, None)
            boxes.merge(touched, own)
        return tuple(rest[::-1]), touched

    def _without(self, name: str, values: Interval, touched: Boxes) -> Boxes:
        bounds = self._bounds({name: values})
        simplified = {key: box.map(self._simplify) for key, box in touched.items() if box.mentions(name)}
        return touched | {key: box.widened(name, bounds) for key, box in simplified.items()}

    def _statement(self, stmt: Stmt) -> tuple[Stmt, Boxes]:
        touched = self._accessed(stmt)
        if isinstance(stmt, For):
            stmt, inner = self._loop(stmt)
        elif isinstance(stmt, If):
            stmt, inner = self._branch(stmt)
        elif stmt.BLOCKS:
            with self._simplify.scope():
                body, inner = self.block(getattr(stmt, stmt.BLOCKS[0]))
            stmt = map_stmt(stmt, None, lambda _: body)
        else:
            return stmt, touched
        boxes.merge(touched, inner)
        return stmt, touched

    def _accessed(self, stmt: Stmt) -> Boxes:
        points: dict[str, list[tuple[Expr, ...]]] = {}
        if isinstance(stmt, Touch):
            return {self._key(stmt.buffer): Box(tuple(Interval(*span) for span in stmt.region))}
        if isinstance(stmt, Store | Atomic):
            points[self._key(stmt.buffer)] = [stmt.indices]
        for load in find(own_exprs(stmt), Op.LOAD):
            points.setdefault(self._key(load.data), []).append(load.args)
        bounds = self._bounds({})
        return {
            key: Box(
                tuple(Interval(bounds.of(low).low, bounds.of(high).high) for low, high in spans(at, self._simplify))
            )
            for key, at in points.items()
        }

    def _loop(self, loop: For) -> tuple[Stmt, Boxes]:
        with self._simplify.scope():
            self._simplify.facts.enter_loop(loop.name, loop.begin, loop.end)
            body, touched = self.block(loop.body)
            for realize, window in self._watched.get(loop.name, ()):
                if realize.func.name in touched:
                    body = self._measure(realize, window, touched[realize.func.name]) + body
            touched = {key: box.map(self._simplify) for key, box in touched.items()}
        values = Interval(without_hints(loop.begin, Op.LIKELY), without_hints(loop.end, Op.LIKELY) - 1)
        bounds = self._bounds({loop.name: values})
        touched = {key: box.widened(loop.name, bounds) for key, box in touched.items()}
        return dataclasses.replace(loop, body=body), touched

    def _measure(self, realize: Realize, window: Window, box: Box) -> Block:
        """Note how wide a window is, and check a fold factor that the user chose against it."""
        func = realize.func
        width = extent_of(bounded_spans(self._graph, func.name, box.dims)[window.dimension])
        width = self._simplify(without_hints(width, Op.PROMISE))
        self._widths.setdefault((func.name, window.dimension), []).append(self._simplify.upper_bound(width))
        name = func.vars[window.dimension]
        factor = next(dim.fold for dim in func.storage if dim.var == name)
        if factor is None or self._simplify.proves_at_most(width, factor):
            return ()
        message = ("The fold factor (", factor, f") of dimension {name} of {func.name} is too small to store ")
        return (Assert(le(width, factor), Fault.BAD_FOLD, (*message, "the required region (", width, ")")),)

    def _branch(self, branch: If) -> tuple[Stmt, Boxes]:
        condition, results = branch.condition, []
        is_uniform = not (condition.reads or self._simplify.facts.level_of(condition) or condition.has(Op.LIKELY))
        for block, holds in ((branch.then, True), (branch.otherwise, False)):
            with self._simplify.scope():
                if is_uniform:  # A box must not lean on any other condition, as it is lifted out of its reach.
                    self._simplify.facts.assume(condition, holds)
                body, touched = self.block(block)
                results.append((body, {key: box.map(self._simplify) for key, box in touched.items()}))
        (then, touched), (otherwise, more) = results
        if is_uniform:
            touched = boxes.branches(condition, touched, more)
        else:
            boxes.merge(touched, more)
        return If(branch.condition, then, otherwise), touched

    def _realize(self, realize: Realize, touched: Boxes, rest: Block) -> Block:
        func = realize.func
        box = touched.pop(func.name, None)
        for window in realize.windows:
            self._watched.pop(window.loop, None)
        if box is None:
            return rest
        region = bounded_spans(self._graph, func.name, box.map(self._simplify).dims)
        widths = {
            window.dimension: self._widths.pop((func.name, window.dimension), [None]) for window in realize.windows
        }
        folds = layout.fold_factors(func, region, widths, self._simplify)
        rest = tracing.around_realization(func, region, rest)
        if not realize.is_hoisted:
            if any(folds):
                rest = (Remap(func.buffers, (ZERO,) * len(folds), folds), *rest)
            return layout.allocate(func, region, folds, self._simplify) + rest
        origins = tuple(ZERO if fold else low for (low, _), fold in zip(region, folds, strict=True))
        extents = [
            fold or layout.largest_extent(span, self._simplify) for span, fold in zip(region, folds, strict=True)
        ]
        touched[func.name] = Box(tuple(Interval(ZERO, extent - 1) for extent in extents))
        return (Remap(func.buffers, origins, folds), *rest)


def _finish(block: Block, remaps: dict[str, Remap]) -> Block:
    def moved(buffer: str, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        if buffer not in remaps:
            return indices
        parts = zip(indices, remaps[buffer].origins, remaps[buffer].folds, strict=True)
        return tuple(
            index % fold if fold else index - without_hints(origin, Op.PROMISE) for index, origin, fold in parts
        )

    def change(expr: Expr) -> Expr:
        if expr.op is Op.PROMISE:
            return expr.args[0]
        return expr.with_args(moved(expr.data, expr.args)) if expr.op in ACCESSES else expr

    def finished(root: Expr) -> Expr:
        return rewrite(root, change, lambda e: e.has(Op.PROMISE) or not remaps.keys().isdisjoint(e.reads))

    result = []
    for stmt in block:
        if isinstance(stmt, Remap):
            remaps = remaps | dict.fromkeys(stmt.buffers, stmt)
            continue
        stmt = map_stmt(stmt, finished, functools.partial(_finish, remaps=remaps))
        if isinstance(stmt, Store | Atomic | Prefetch):
            stmt = dataclasses.replace(stmt, indices=moved(stmt.buffer, stmt.indices))
        result.append(stmt)
    return tuple(result)
