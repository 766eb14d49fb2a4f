"""Find the peak of a long row and the sum of its exponentials in one walk, where the program asks for two.

peak = max(x)                           for each piece:  higher = max(peak, max(piece))
total = sum(exp(x - c))        ->           sum = sum * exp(peak - higher) + sum(exp(piece - higher))
                                        total = sum * exp(peak - c)
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from forgeline.contract.signature import Signature
from forgeline.ir.expr import Expr, Op, all_of, const, intrinsic, lt, maximum, select
from forgeline.ir.types import BOOL
from forgeline.ir.visit import substitute
from forgeline.lang.tile import program as p
from forgeline.lang.tile import visit
from forgeline.lang.tile.lowering.rolling import PieceOf, Pieces, Roller


class _Walk(NamedTuple):
    peak: p.Value
    total: p.Value  # Of exp(x - _finite(peak)).


def _exp(power: Expr) -> Expr:
    return intrinsic("exp", power.type, power)


def _finite(peak: Expr) -> Expr:
    return select(intrinsic("is_inf", BOOL, peak), 0, peak)


class OnlineRoller(Roller):
    def __init__(self, loop: p.Loop, piece_of: PieceOf, signature: Signature) -> None:
        super().__init__(loop, piece_of, signature)
        self._walks: dict[str, _Walk] = {}  # By the name of the peak.
        self._sums: dict[str, tuple[p.Reduce, Expr]] = {}  # By the name of the total: the peak's reduction, and c.
        values, written_out = visit.values(loop.body), dict[str, Expr]()
        peaks: dict[tuple[Expr, p.Shape, frozenset[p.Axis]], p.Reduce] = {}
        for op in loop.body:
            if isinstance(op, p.Map) and any(map(piece_of, op.result.shape)):
                written_out[op.result.name] = substitute(op.expr, written_out)
            if not isinstance(op, p.Reduce) or any(map(piece_of, op.result.shape)) or not op.result.type.is_float:
                continue
            source = written_out.get(op.source.name, op.source.element)
            if op.op is Op.MAX:
                peaks[source, op.axes, frozenset(op.source.shape)] = op
            elif op.op is Op.ADD and source.data == "exp" and source.args and source.args[0].op is Op.SUB:
                row, shift = source.args[0].args
                along = {axis.name for name in shift.free & values.keys() for axis in values[name].shape} | shift.free
                peak = peaks.get((row, op.axes, frozenset(op.source.shape)))
                if peak and along.isdisjoint(axis.name for axis in op.axes):
                    self._sums[op.result.name] = peak, shift

    def across_pieces(self, op: p.Reduce | p.Scan | p.Dot) -> p.Operations:
        if isinstance(op, p.Reduce) and any(peak is op for peak, _ in self._sums.values()):
            return self._walk(op)
        if op.result.name not in self._sums:
            return super().across_pieces(op)
        reduction, shift = self._sums[op.result.name]
        peak, total = self._walks[reduction.result.name]
        has_any = all_of(lt(0, axis.length) for axis in reduction.axes)
        return (p.Map(op.result, select(has_any, total.element * _exp(_finite(peak.element) - shift), 0), op.site),)

    def _walk(self, op: p.Reduce) -> p.Operations:
        outer, like = Pieces(self, ()), op.result
        inner = Pieces(self, op.axes)
        lowest, zero = (outer.computed(like, const(each, like.type)) for each in (like.type.minimum, 0))
        peak, total = inner.like(like), inner.like(like)
        higher = inner.computed(like, maximum(peak.element, inner.add(op).element))
        shift = inner.computed(like, _finite(higher.element)).element
        raised = inner.computed(op.source, _exp(inner.part(op.source).element - shift))
        own = inner.add(dataclasses.replace(op, op=Op.ADD), source=raised)
        larger = inner.computed(like, total.element * _exp(peak.element - shift) + own.element)
        self._walks[like.name] = walk = _Walk(like, outer.like(like))
        outer.body += inner.closed(p.Carry(peak, lowest, higher, walk.peak), p.Carry(total, zero, larger, walk.total))
        return outer.closed()
