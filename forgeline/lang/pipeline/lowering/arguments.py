"""What a pipeline asks of its arguments: the answer to a bounds query, and the checks before it runs."""

from __future__ import annotations

from forgeline.arith.intervals import Interval
from forgeline.arith.simplify import Simplifier
from forgeline.ir.expr import ONE, ZERO, Expr, Op, all_of, any_of, eq, le, maximum, var
from forgeline.ir.module import IS_QUERY, argument_dims, is_aligned
from forgeline.ir.stmt import Assert, Block, Dim, Fault, If, Message, Propose, Require, Return, Stmt
from forgeline.ir.types import Type
from forgeline.ir.visit import substitute
from forgeline.lang.pipeline.lowering.boxes import Boxes
from forgeline.lang.pipeline.lowering.graph import Graph, Span
from forgeline.lang.pipeline.lowering.regions import bounded_spans, extent_of
from forgeline.lang.pipeline.model import Constraints


class Arguments:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._constraints = {constraints.buffer: constraints for constraints in graph.pipeline.constraints}
        self._constrained = {  # The value that each constrained field of an argument's shape must have.
            field.data: wanted
            for constraints in self._constraints.values()
            for dim, required in zip(self._dims(constraints.buffer), constraints.dims, strict=True)
            for field, wanted in zip(dim, required, strict=True)
            if wanted is not None
        }

    def _dims(self, buffer: str) -> tuple[Dim, ...]:
        return argument_dims(buffer, len(self._constraints[buffer].dims))

    def assume_ranges(self, simplify: Simplifier) -> None:
        """Teach what the entry of every function has checked."""
        for argument in self._graph.pipeline.signature.arguments:
            if not argument.is_buffer and (type_ := Type.parse(argument.type)).is_index:
                value = var(argument.name, type_)
                for low, high in ((argument.minimum, value), (value, argument.maximum)):
                    if low is not None and high is not None:
                        simplify.facts.assume(le(low, high))

    def output_boxes(self) -> dict[str, list[Interval]]:
        boxes = {}
        for name in self._graph.pipeline.outputs:
            dims = self._dims(self._graph.funcs[name].buffers[0])
            ends = [(substitute(dim.min, self._constrained), substitute(dim.extent, self._constrained)) for dim in dims]
            boxes[name] = [Interval(low, low + extent - 1) for low, extent in ends]
        return boxes

    def checks(self, touched: Boxes) -> Block:
        graph = self._graph
        regions = {}
        for name, box in touched.items():
            for buffer in graph.funcs[name].buffers if name in graph.funcs else (name,):
                regions[buffer] = bounded_spans(graph, name, box.dims), box.used
        proposals = [self._proposal(c, regions.get(c.buffer, (None,))[0]) for c in self._constraints.values()]
        stmts: list[Stmt] = [If(IS_QUERY, (*proposals, Return()))]
        stmts += [Assert(each.condition, Fault.REQUIREMENT, each.message) for each in graph.pipeline.requirements]
        outputs = [graph.funcs[name].buffers for name in graph.pipeline.outputs]
        for first, *others in outputs:
            stmts += [check for other in others for check in self._same_shape(first, other)]
        stmts.append(If(all_of(self._is_empty(buffers[0]) for buffers in outputs), (Return(),)))
        for buffer in sorted(regions.keys() & graph.constants.keys()):
            stmts += self._within_constant(buffer, *regions[buffer])
        for constraints in self._constraints.values():
            stmts += self._satisfied(constraints)
        for buffer, (region, used) in regions.items():
            if buffer in self._constraints and region:
                stmts.append(If(used, (Require(buffer, tuple(region)),)))
        return tuple(stmts)

    def _is_empty(self, buffer: str) -> Expr:
        return any_of(le(dim.extent, 0) for dim in self._dims(buffer))

    def _proposal(self, constraints: Constraints, region: list[Span] | None) -> Propose:
        """The region as a dense buffer, bent to the constraints, which may speak of the buffer's own shape."""
        own = self._dims(constraints.buffer)
        shape: dict[str, Expr] = {}
        for dim, span in zip(own, region or [(ZERO, ZERO - 1)] * len(own), strict=True):
            shape |= {dim.min.data: span[0], dim.extent.data: maximum(extent_of(span), 0)}
        asked = dict(shape)
        for dim, (low, extent, _) in zip(own, constraints.dims, strict=True):
            shape[dim.min.data] = start = substitute(low or dim.min, asked)
            shape[dim.extent.data] = substitute(extent or dim.min + dim.extent, asked) - (ZERO if extent else start)
        dense = ONE
        for dim, (_, _, stride) in sorted(zip(own, constraints.dims, strict=True), key=lambda at: _rank(at[1][2])):
            shape[dim.stride.data] = substitute(stride or dim.stride, shape | {dim.stride.data: dense})
            dense = shape[dim.stride.data] * shape[dim.extent.data]
        return Propose(constraints.buffer, tuple(Dim(*(shape[field.data] for field in dim)) for dim in own))

    def _satisfied(self, constraints: Constraints) -> list[Stmt]:
        stmts: list[Stmt] = []
        for field in (field for dim in self._dims(constraints.buffer) for field in dim):
            if (wanted := self._constrained.get(field.data)) is not None:
                message: Message = (f"Constraint violated: {field.data} (", field, ") must be ", wanted)
                stmts.append(Assert(eq(field, wanted), Fault.CONSTRAINT, message))
        if (size := constraints.host_alignment) > 1:
            message = (f"The host pointer of {constraints.buffer} is not aligned to {size} bytes",)
            stmts.append(
                Assert(is_aligned(constraints.buffer, self._dims(constraints.buffer), size), Fault.UNALIGNED, message)
            )
        return stmts

    def _same_shape(self, first: str, other: str) -> list[Stmt]:
        return [
            Assert(eq(b, a), Fault.CONSTRAINT, (f"Constraint violated: {b.data} (", b, f") must be {a.data} (", a, ")"))
            for dims in zip(self._dims(first), self._dims(other), strict=True)
            for a, b in list(zip(*dims, strict=True))[:2]
        ]

    def _within_constant(self, name: str, region: list[Span], used: Expr) -> list[Stmt]:
        stmts: list[Stmt] = []
        for d, ((low, high), (start, extent)) in enumerate(
            zip(region, self._graph.constants[name].bounds, strict=True)
        ):
            inside = le(start, low) & le(high, start + extent - 1)
            message = (f"Input buffer {name} is accessed from ", low, " to ", high, f" in dimension {d}, ")
            stmts.append(
                Assert(inside | ~used, Fault.OUT_OF_BOUNDS, (*message, f"but holds {start} to {start + extent - 1}"))
            )
        return stmts


def _rank(stride: Expr | None) -> float:
    """Dimensions with constant strides come first, smallest first; the others keep their order."""
    return float(stride.data) if stride is not None and stride.op is Op.CONST else float("inf")
