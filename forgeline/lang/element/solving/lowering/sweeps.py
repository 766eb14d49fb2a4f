"""A pass over the factors that sums something for each variable, with no atomics and in a fixed order.

The runtime sorts the factors by one operand, and deals them to slices of lanes (`runtime/solver/plan.c`):

    slice 0, wide      all lanes have camera 7 and share its factors; their sums are added into one row
    slice 1, narrow    each lane has a point of its own, and writes its own row

A lane is a thread of a warp or a lane of a vector. It keeps its sums in registers, and whatever depends only on its own
variable is computed once. No Jacobian is stored, since its arithmetic costs less than fetching it; only the results of
sines, logarithms and the like are.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from forgeline.contract.solver_shape import Kind
from forgeline.ir import expr as ir
from forgeline.ir.expr import Expr, Op, var
from forgeline.ir.gpus import warp_reduce
from forgeline.ir.stmt import Let
from forgeline.ir.types import FLOAT32, FLOAT64, INT32, Type
from forgeline.ir.visit import postorder, rewrite
from forgeline.lang.element.order import as_lets
from forgeline.lang.element.solving.lowering.code import Code, count_of, integer, span
from forgeline.lang.element.solving.model import SKIPS_LOOPS, Problem, Term, padded, symbols
from forgeline.lang.element.values import algebra
from forgeline.lang.element.values.algebra import REAL

ACTIVE = var("active", REAL)  # 1, or 0 in a lane that has run out of factors and repeats one.
SLICE_FIELDS = 4
_OWNER, _END, _ROW, _COMMON = range(SLICE_FIELDS)  # Each has an int32 for every lane.
_FIRST_TURN, _LAST_TURN, _IS_WIDE = range(3)  # Within _COMMON.
_INDEXED = (Kind.SHARED, Kind.FIRST, Kind.SECOND, Kind.INDEXED)


def follows(place: int) -> Expr:
    """1 where this operand is the variable after the lane's own, and otherwise 0."""
    return var(f"follows{place}", REAL)


def is_counted(place: int) -> Expr:
    """1, unless this operand is no neighbour of the lane's own variable and the preconditioner skips loops."""
    return var(f"is_counted{place}", REAL)


def kept_symbols(term: Term, place: int) -> list[Expr]:
    """What stands for each of `Term.costly`, once a sweep has stored them."""
    return symbols("kept", len(term.costly(place)))


def turns_in(slices: str, count: Expr, lanes: int) -> Expr:
    last = ((count - 1) * SLICE_FIELDS + _COMMON) * lanes + _LAST_TURN
    return ir.load_if(slices, INT32, ir.lt(0, count), last)


def _interleaved(a: Expr, b: Expr, group: int, half: int) -> Expr:
    """Within each 16 bytes, alternate groups of lanes from one half of `a` and of `b`: one instruction on any CPU."""
    lanes, chunk = a.type.lanes, a.type.lanes // 2
    starts = [base + k for base in (0, chunk) for k in range(half * chunk // 2, (half + 1) * chunk // 2, group)]
    return ir.shuffle([a, b], [side + start + k for start in starts for side in (0, lanes) for k in range(group)])


def _transposed(vectors: Sequence[Expr]) -> list[Expr]:
    """Transpose the square that the low halves of the vectors make, and that of the high halves."""
    pairs = [[_interleaved(a, b, 1, half) for a, b in zip(vectors[::2], vectors[1::2], strict=True)] for half in (0, 1)]
    if len(vectors) == 2:
        return [low for (low,) in pairs]
    return [_interleaved(a, b, 2, half) for a, b in pairs for half in (0, 1)]


class Sweep:
    """The code of one slice of the factors as they are sorted by operand `place`. On a GPU, it is that of one lane."""

    def __init__(self, code: Code, problem: Problem, term: Term, place: int, number: Expr, lane: Expr | None) -> None:
        self._code, self._problem, self._term, self._place = code, problem, term, place
        self._width = problem.lanes
        self._lane, self._lanes = (ir.ZERO, self._width) if lane is None else (lane, 1)
        self._real = problem.type.with_lanes(self._lanes)
        self._record = code.let(number * (SLICE_FIELDS * self._width), "record")
        self._slices = term.buffer(place, "slices")

    def _across(self, buffer: str, type_: Type, at: Expr) -> Expr:
        return ir.load(buffer, type_.with_lanes(self._lanes), span(at + self._lane, self._lanes))

    def _field(self, field: int, lane: Expr | int) -> Expr:
        return integer(self._slices, self._record + field * self._width + lane)

    def _gathered(self, buffer: str, start: Expr, stride: int, size: int, indices: Sequence[Expr]) -> list[Expr]:
        chunk = self._code.chunk.lanes
        rows = [self._code.chunks_at(buffer, start + index * stride, size) for index in indices]
        if len(set(indices)) == 1:
            return [ir.broadcast(ir.shuffle([rows[0][k // chunk]], [k % chunk]), self._lanes) for k in range(size)]
        joined = (
            [ir.shuffle([column[k], column[k + chunk]], range(2 * chunk)) for k in range(chunk)]
            for column in zip(*rows, strict=True)
        )
        return [vector for square in joined for vector in _transposed(square)][:size]

    def _kept(self, turn: Expr) -> list[Expr]:
        buffer, count = self._term.buffer(self._place, "kept"), len(self._term.costly(self._place))
        return [self._across(buffer, self._problem.type, (turn * count + k) * self._width) for k in range(count)]

    def _bindings(self, turn: Expr, source: str) -> dict[str, Expr]:
        """A load for every symbol that the sums may use. Those that they do not use cost nothing."""
        problem, term, width = self._problem, self._term, self._width
        indexed = [at for at, each in enumerate(term.operands) if each.kind in _INDEXED and at != self._place]
        given = [at for at, each in enumerate(term.operands) if each.kind is Kind.SEQUENTIAL]
        sequential = [symbol for at in given for symbol in term.storage(at)]
        found = {
            symbol: self._across(
                term.buffer(self._place, "constants"), problem.type, (turn * len(sequential) + k) * width
            )
            for k, symbol in enumerate(sequential)
        }
        found |= zip(kept_symbols(term, self._place), self._kept(turn), strict=True)
        one, zero = ir.const(1, self._real), ir.const(0, self._real)
        end = self._across(self._slices, INT32, self._record + _END * width)
        found[ACTIVE] = ir.select(ir.lt(turn, end), one, zero)
        counts_loops = ir.cast(problem.type, ir.ONE - SKIPS_LOOPS)
        own = self._slices, self._record + _OWNER * width
        for at, operand in enumerate(term.operands):
            if operand.kind is Kind.SEQUENTIAL:
                continue
            indices = [ir.ZERO]
            if operand.kind in _INDEXED:
                buffer, first = own
                if at != self._place:
                    buffer, first = (
                        term.buffer(self._place, "indices"),
                        (turn * len(indexed) + indexed.index(at)) * width,
                    )
                indices = [integer(buffer, first + self._lane + k) for k in range(self._lanes)]
                distance = self._across(buffer, INT32, first) - self._across(own[0], INT32, own[1])
                is_near = ir.eq(distance, 1) | ir.eq(distance, -1)
                found[follows(at)] = ir.select(ir.eq(distance, 1), one, zero)
                found[is_counted(at)] = ir.select(is_near, one, ir.broadcast(counts_loops, self._lanes))
            pool = problem.pools[operand.pool] if operand.is_variable else None
            buffer = pool.buffer(source) if pool else term.buffer(at, "constants")
            values = self._gathered(buffer, ir.ZERO, operand.stride, operand.size, indices)
            found |= zip(term.storage(at), values, strict=True)
            for name in ("direction", "factor") if pool else ():
                assert pool is not None
                start, size, stride = pool.sections(problem.type)[name]
                values = self._gathered(pool.buffer("work"), count_of(pool) * start, stride, size, indices)
                found |= zip(symbols(f"{name}{at}", size), values, strict=True)
        return {symbol.data: value for symbol, value in found.items()}

    def _sums(self, terms: Sequence[Expr], kept: Sequence[Expr], source: str, *, is_quick: bool) -> list[Expr]:
        code, turn = self._code, var("turn")
        sums = code.registers(self._real, len(terms))
        running = symbols("running", len(terms))
        bindings = self._bindings(turn, source) | {symbol.data: ir.var(symbol.data, self._real) for symbol in running}
        results = algebra.concretise([*map(_added_last, running, terms), *kept], self._real, bindings)
        if is_quick:
            memo: dict[Expr, Expr] = {}
            results = [rewrite(result, _with_quick_division, memo=memo) for result in results]

        def varies(expr: Expr) -> bool:
            return any(name == turn.data or name.startswith("running.") for name in expr.free)

        steady = dict.fromkeys(
            arg
            for expr in postorder(results, varies)
            for arg in expr.args
            if _is_worth_keeping(arg) and not varies(arg)
        )
        names: dict[Expr, Expr] = {expr: code.let(expr, "steady") for expr in steady}
        with code.loop("turn", self._field(_COMMON, _FIRST_TURN), self._field(_COMMON, _LAST_TURN)) as counter:
            names |= {turn: counter} | {bindings[each.data]: total for each, total in zip(running, sums, strict=True)}
            results = [rewrite(result, lambda expr: expr, memo=names) for result in results]
            for total, result in zip([*sums, *self._kept(counter)], self._in_order(results), strict=False):
                code.assign(total, result)
        return sums

    def _in_order(self, results: Sequence[Expr]) -> list[Expr]:
        """Loads keep their addresses whole, for the emitter to take apart."""
        code = self._code
        loads = [expr for expr in postorder(results, lambda e: e.type.is_float or e.type.is_bool) if expr.op is Op.LOAD]
        hidden: dict[Expr, Expr] = {load: var(code.name("load"), load.type) for load in loads}
        shown: dict[Expr, Expr] = {name: load for load, name in hidden.items()}
        lets, values = as_lets([rewrite(result, lambda e: e, memo=hidden) for result in results], code.name("t"))
        code.add(*(Let(let.name, rewrite(let.value, lambda e: e, memo=shown)) for let in lets))
        return [shown.get(value, value) for value in values]

    def total(self, term: Expr) -> Expr:
        """The sum over the whole slice at the trial values, in float64."""
        wide = ir.cast(FLOAT64, self._sums([term], (), "trial", is_quick=False)[0])
        return warp_reduce(Op.ADD, wide) if self._lanes == 1 else ir.reduce_lanes(Op.ADD, wide)

    def write_rows(self, terms: Sequence[Expr], kept: Sequence[Expr], *, is_quick: bool) -> None:
        """And store `kept` for each factor. `is_quick` allows inexact division."""
        code, sums = self._code, self._sums(terms, kept, "values", is_quick=is_quick)
        buffer = self._problem.pools[self._term.operands[self._place].pool].buffer("rows")
        is_wide = ir.ne(self._field(_COMMON, _IS_WIDE), 0)

        def write(lane: Expr | int, chunks: Sequence[Expr]) -> None:
            row = code.let(self._field(_ROW, lane), "row")
            with code.when(ir.le(0, row)):
                code.store_chunks(buffer, row * padded(len(terms), code.real), chunks)

        if self._lanes == 1:
            with code.when(is_wide):
                for total in sums:
                    code.assign(total, warp_reduce(Op.ADD, total))
            write(self._lane, code.packed(sums))
        else:
            self._write_vectors(sums, is_wide, write)

    def _write_vectors(self, sums: list[Expr], is_wide: Expr, write: Callable[[int, list[Expr]], None]) -> None:
        code, chunk = self._code, self._code.chunk.lanes
        sums = sums + [ir.const(0, self._real)] * (-len(sums) % chunk)
        squares = [[code.let(v, "rows") for v in _transposed(sums[k : k + chunk])] for k in range(0, len(sums), chunk)]

        def half(vector: Expr, which: int) -> Expr:
            return ir.shuffle([vector], range(which * chunk, (which + 1) * chunk))

        with code.when(is_wide):
            totals = [sum(square[1:], square[0]) for square in squares]
            write(0, [half(total, 0) + half(total, 1) for total in totals])
        with code.when(~is_wide):
            for lane in range(self._lanes):
                write(lane, [half(square[lane % chunk], lane // chunk) for square in squares])


def _with_quick_division(expr: Expr) -> Expr:
    """On a GPU, exact division is a call, which the loads after it wait for. The reciprocal is one instruction, and is
    off by at most one unit in the last place. That may bend a step, but the cost that judges it stays exact."""
    if expr.op is not Op.DIV or expr.type is not FLOAT32:
        return expr
    inverse = ir.intrinsic("fast_inverse", FLOAT32, expr.args[1])
    return inverse if ir.constant_of(expr.args[0]) == 1 else expr.args[0] * inverse


def _is_worth_keeping(expr: Expr) -> bool:
    return bool(expr.args) and ir.constant_of(expr) is None and (expr.type.is_float or bool(expr.reads))


def _added_last(running: Expr, term: Expr) -> Expr:
    """running + (a b + c d) as (running + a b) + c d, which is two fused operations and not three."""
    pending, parts = [(term, False)], list[Expr]()
    while pending:
        part, is_negative = pending.pop()
        if inner := algebra.negated(part):
            pending.append((inner, not is_negative))
        elif part.op in (Op.ADD, Op.SUB) and any(arg.op is Op.MUL for arg in part.args) and len(parts) < 2:
            pending += [(part.args[0], is_negative), (part.args[1], is_negative != (part.op is Op.SUB))]
        else:
            parts.append(algebra.neg(part) if is_negative else part)
    return algebra.total([running, *parts])
