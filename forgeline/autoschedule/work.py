"""What a stage does at one point, once some Funcs are inlined into it: its operations and its accesses."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from forgeline.arith.affine import Affine, affine_of
from forgeline.arith.simplify import Simplifier
from forgeline.autoschedule.graph import Freedom, FuncGraph, Node, computed
from forgeline.autoschedule.ranges import Box, Ranges, Span, is_bounded, loads_in, within
from forgeline.ir.expr import FALSE, TRUE, Expr, Op, const
from forgeline.ir.types import INT32

Spread = tuple[tuple[str, Span], ...]  # Short variables that are unrolled, with the values that they take.
Weigh = Callable[[Expr], tuple[float, int]]  # The cost of an operation, and the bytes in each of its lanes.

_MOST_CALLS = 300
_MOST_NODES = 2500
_DEEPEST = 600


class TooLargeError(Exception):
    """Inlining this much would make compiling slow."""


@dataclass(eq=False)
class Axis:
    """One coordinate of some accesses that differ only by constants, as it is away from any boundary."""

    linear: dict[str, int]  # The factor of each loop variable.
    others: list[tuple[Expr, int]]  # Divisions, parameters, and what depends on data.
    low: int
    high: int
    moves: frozenset[str]
    tangled: frozenset[str] = frozenset()  # The variables that it follows neither linearly nor by a division.
    divisors: Mapping[str, int] = field(default_factory=dict)
    is_clamped: bool = False
    is_anywhere: bool = False  # Near a boundary it may be far from there, as under a mirror.

    def span(self, box: Box, ranges: Ranges, limits: Span) -> Span:
        if self.is_anywhere:
            return limits
        low, high = self.low, self.high
        for name, factor in self.linear.items():
            least, most = box[name]
            low += factor * (least if factor > 0 else most)
            high += factor * (most if factor > 0 else least)
        for atom, factor in self.others:
            least, most = ranges.atom(atom, box)
            low += factor * (least if factor > 0 else most)
            high += factor * (most if factor > 0 else least)
        if limits[0] <= low and high <= limits[1]:
            return low, high
        return within((low, high), limits) if is_bounded((low, high)) else limits


@dataclass(eq=False)
class Access:
    source: str
    bytes: int
    axes: tuple[Axis, ...]
    offsets: set[tuple[int, ...]]  # One for each load.
    moves: frozenset[str]

    @cached_property
    def is_gather(self) -> bool:
        """Whether its place depends on what the stage loads."""
        return any(atom.reads and axis.tangled for axis in self.axes for atom, _ in axis.others)


@dataclass(eq=False)
class Work:
    operations: dict[tuple[frozenset[str], int], float]  # By the loop variables that they depend on, and their width.
    reads: dict[str, list[Access]]  # By Func or input, but for the stage's own.
    own_reads: list[Access]
    writes: list[Access]
    loads: list[Expr]

    @cached_property
    def size(self) -> float:
        """About how many instructions it takes."""
        return sum(self.operations.values()) + len(self.loads) + 1


class Expander:
    def __init__(self, graph: FuncGraph, weigh: Weigh) -> None:
        self._graph = graph
        self._weigh = weigh
        self._simplify = Simplifier()
        self._calls: dict[tuple[Expr, frozenset[str]], Expr] = {}
        self._axes: dict[tuple[Expr, frozenset[str]], Axis] = {}
        self._inlined: frozenset[str] = frozenset()
        self._spent = 0
        self.effort = 0

    def reached(self, node: Node, inlined: Container[str]) -> frozenset[str]:
        """Those of the inlined Funcs that end up in one."""
        found: set[str] = set()
        pending = [node]
        for each in pending:
            fresh = [callee for callee in each.callees if callee.name in inlined and callee.name not in found]
            found.update(callee.name for callee in fresh)
            pending += fresh
        return frozenset(found)

    def work(self, node: Node, index: int, inlined: frozenset[str], spread: Spread = ()) -> Work:
        stage = node.func.stages[index]
        is_optional = not spread and any(self._graph.nodes[name].freedom is Freedom.ANY for name in inlined)
        self._inlined, self._spent = inlined, 0 if is_optional else -(1 << 30)
        roots, stores = [], []
        for values in itertools.product(*(range(low, high + 1) for _, (low, high) in spread)):
            point = {name: const(value) for (name, _), value in zip(spread, values, strict=True)}
            memo: dict[Expr, Expr] = {}
            exprs = [self._instance(expr, point, memo) for expr in computed(stage)]
            args = [self._index(arg) for arg in exprs[len(stage.values) :][: len(stage.args)]]
            roots += [value for value in exprs[: len(stage.values)] if value.op is not Op.UNDEF]
            roots += [*(arg for arg in args if arg.reads), *exprs[len(stage.values) + len(args) :]]
            defined = [value.op is not Op.UNDEF for value in exprs]
            stores += [
                (b, t.bytes, tuple(args)) for b, t, d in zip(node.func.buffers, node.types, defined, strict=False) if d
            ]
        names = frozenset([*node.func.vars, *(reduction.var for reduction in stage.reductions)])
        operations, size = self._operations(roots, names)
        self.effort += size
        if is_optional and (size > _MOST_NODES or any(root.depth > _DEEPEST for root in roots)):
            raise TooLargeError
        loads = loads_in(roots)
        reads: dict[str, list[Access]] = {}
        for access in self._accesses(((load.data, load.type.bytes, load.args) for load in loads), names):
            reads.setdefault(access.source, []).append(access)
        return Work(operations, reads, reads.pop(node.name, []), self._accesses(stores, names), loads)

    def _index(self, index: Expr) -> Expr:
        return index if index.reads else self._simplify(index)

    def _instance(self, expr: Expr, values: Mapping[str, Expr], memo: dict[Expr, Expr]) -> Expr:
        if not expr.args and expr.op is not Op.LOAD:
            return values.get(expr.data, expr) if expr.op is Op.VAR else expr
        if expr in memo:
            return memo[expr]
        if expr.op is Op.SELECT and values and not expr.args[0].reads and not expr.args[0].free.isdisjoint(values):
            condition = self._instance(expr.args[0], values, memo)
            decided = None if condition.free else self._simplify(condition)
            if decided is TRUE or decided is FALSE:
                memo[expr] = self._instance(expr.args[1 if decided is TRUE else 2], values, memo)
                return memo[expr]
        args = [self._instance(arg, values, memo) for arg in expr.args]
        is_call = expr.op is Op.LOAD
        memo[expr] = self._call(expr.with_args(list(map(self._index, args)))) if is_call else expr.with_args(args)
        return memo[expr]

    def _call(self, call: Expr) -> Expr:
        callee = self._graph.owners[call.data]
        if callee.name not in self._inlined:
            return call
        key = call, self._inlined
        if key not in self._calls:
            self._spent += 1
            if self._spent > _MOST_CALLS:
                raise TooLargeError
            value = callee.func.stages[0].values[callee.func.buffers.index(call.data)]
            self._calls[key] = self._instance(value, dict(zip(callee.func.vars, call.args, strict=True)), {})
        return self._calls[key]

    def _operations(
        self, roots: list[Expr], names: frozenset[str]
    ) -> tuple[dict[tuple[frozenset[str], int], float], int]:
        """Plain coordinates and the tests of boundary conditions cost nothing in the middle of a loop."""
        operations: dict[tuple[frozenset[str], int], float] = {}
        seen: set[Expr] = set()
        fused: set[Expr] = set()  # Products that are part of a multiply-add.
        stack = list(roots)
        while stack:
            expr = stack.pop()
            if expr in seen or (expr.free.isdisjoint(names) and not expr.reads):
                continue
            seen.add(expr)
            if expr.op is Op.LOAD:
                terms = (atom for index in expr.args for atom in affine_of(index).terms)
                stack += [atom for atom in terms if atom.reads or atom.has(Op.CAST)]
            elif expr.op is Op.SELECT and (likely := [arg for arg in expr.args[1:] if arg.op is Op.LIKELY]):
                stack.append(likely[0])
            elif expr.op in (Op.LIKELY, Op.PROMISE):
                stack += expr.args[: not expr.type.is_bool]
            elif expr.args:
                stack += expr.args
                if expr.type.is_float and expr.op in (Op.ADD, Op.SUB):
                    fused.update([arg for arg in expr.args if arg.op is Op.MUL and arg not in seen][:1])
                if expr not in fused:
                    cost, width = self._weigh(expr)
                    key = expr.free & names, width
                    operations[key] = operations.get(key, 0) + cost
        return operations, len(seen)

    def _accesses(self, points: Iterable[tuple[str, int, tuple[Expr, ...]]], names: frozenset[str]) -> list[Access]:
        groups: dict[object, Access] = {}
        for buffer, size, indices in points:
            axes = [self._axis(index, names) for index in indices]
            key = buffer, *((*sorted(axis.linear.items()), frozenset(axis.others), axis.is_anywhere) for axis in axes)
            if key not in groups:
                moves = frozenset().union(*(axis.moves for axis in axes))
                own = tuple(Axis(**vars(axis)) for axis in axes)
                groups[key] = Access(self._graph.owners[buffer].name, size, own, set(), moves)
            groups[key].offsets.add(tuple(axis.low for axis in axes))
            for whole, axis in zip(groups[key].axes, axes, strict=True):
                whole.low, whole.high = min(whole.low, axis.low), max(whole.high, axis.high)
                whole.is_clamped |= axis.is_clamped
                whole.is_anywhere &= self._graph.owners[buffer].definition is not None
        return list(groups.values())

    def _axis(self, index: Expr, names: frozenset[str]) -> Axis:
        if (index, names) not in self._axes:
            marks: set[Op] = set()
            form = _steady(index, names, marks)
            linear = {atom.data: k for atom, k in form.terms.items() if atom.op is Op.VAR and atom.data in names}
            others = [(atom, k) for atom, k in form.terms.items() if atom.op is not Op.VAR or atom.data not in names]
            divisors = {name: divisor for atom, _ in others for name, divisor in _divided(atom, names)}
            tangled = frozenset().union(*(atom.free & names for atom, _ in others if not _divided(atom, names)))
            axis = Axis(linear, others, form.constant, form.constant, index.free & names, tangled, divisors)
            axis.is_clamped, axis.is_anywhere = Op.MIN in marks, Op.SELECT in marks
            self._axes[index, names] = axis
        return self._axes[index, names]


def _divided(atom: Expr, names: frozenset[str]) -> list[tuple[str, int]]:
    if atom.op is not Op.DIV or atom.args[1].op is not Op.CONST or atom.reads:
        return []
    terms = affine_of(atom.args[0]).terms
    if any(term.op is not Op.VAR and not term.free.isdisjoint(names) for term in terms):
        return []
    return [(name, abs(atom.args[1].data)) for name in sorted(atom.free & names)]


def _steady(index: Expr, names: frozenset[str], marks: set[Op]) -> Affine:
    """An index without its boundary conditions. `marks` gets MIN for a clamp, and SELECT for any other."""
    form = affine_of(index)
    result = Affine({}, form.constant)
    for atom, factor in form.terms.items():
        moving = [arg for arg in atom.args if not arg.free.isdisjoint(names)]
        likely = [arg for arg in atom.args[1:] if arg.op is Op.LIKELY]
        if atom.reads or atom.has(Op.CAST) or not moving:
            part = Affine({atom: 1})
        elif atom.op in (Op.LIKELY, Op.PROMISE):
            part = _steady(atom.args[0], names, marks)
        elif atom.op in (Op.MIN, Op.MAX) and len(moving) == 1:
            marks.add(Op.MIN)
            part = _steady(moving[0], names, marks)
        elif atom.op is Op.SELECT and likely:
            marks.update((Op.MIN, Op.SELECT))
            part = _steady(likely[0], names, marks)
        elif atom.op is Op.DIV and moving == [atom.args[0]]:
            part = Affine({_steady(moving[0], names, marks).to_expr(INT32) // atom.args[1]: 1})
        else:
            part = Affine({atom: 1})
        result = result.plus(part, factor)
    return result


def copying(source: str, target: str, types: Iterable[int], names: tuple[str, ...]) -> Work:
    """The work of a wrapper. `types` are the bytes of each member."""

    def accesses(name: str) -> list[Access]:
        axes = tuple(Axis({each: 1}, [], 0, 0, frozenset([each])) for each in names)
        return [Access(name, size, axes, {(0,) * len(names)}, frozenset(names)) for size in sizes]

    sizes = list(types)
    return Work({}, {source: accesses(source)}, [], accesses(target), [])
