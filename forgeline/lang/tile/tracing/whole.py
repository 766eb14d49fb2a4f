"""Reading a whole kernel."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from forgeline.contract.errors import blame
from forgeline.contract.knobs import Example
from forgeline.contract.signature import Signature
from forgeline.contract.target import Target
from forgeline.ir.depth import deep_recursion
from forgeline.ir.expr import Expr, Op, eq, le, var
from forgeline.ir.module import REFUSE_QUERY, shape_var
from forgeline.ir.stmt import Assert, Fault
from forgeline.ir.types import Type
from forgeline.lang import tunables
from forgeline.lang.script.sizes import example_shape, named_sizes, tensor_uses
from forgeline.lang.script.source import Source
from forgeline.lang.tile import arguments, dtypes, knobs, visit
from forgeline.lang.tile import program as p
from forgeline.lang.tile.compiled_calls import routines_in
from forgeline.lang.tile.tracing.axes import expr_of, size_of
from forgeline.lang.tile.tracing.reader import Reader
from forgeline.lang.tile.tracing.tidying import tidied
from forgeline.lang.tile.tracing.tracer import Tracer
from forgeline.lang.tile.value import TileValue


def _arguments(
    tracer: Tracer, source: Source, signature: Signature, params: Mapping[str, object]
) -> tuple[dict[str, Any], list[Assert]]:
    builder, uses = tracer.builder, tensor_uses(source)
    shapes = {
        name: [size_of(shape_var(name, "extent", axis)) for axis in reversed(range(len(use.shape)))]
        for name, use in uses.items()
    }
    sizes, agreements = named_sizes(source, params, shapes)
    for word, size in sizes.items():
        tracer.axes.labels.setdefault(expr_of(size), str(word))
        if not isinstance(size, int):
            builder.declare(size.data.data)
            builder.assume(le(0, size.data))
    checks = [REFUSE_QUERY]
    for agreement in agreements:
        parts = tuple(part if isinstance(part, str) else expr_of(part) for part in agreement.message)
        checks.append(Assert(eq(expr_of(agreement.given), expr_of(agreement.wanted)), Fault.CONSTRAINT, parts))
    values: dict[str, Any] = {name: params[name] for name in source.params}
    for each in signature.arguments:
        type_ = Type.parse(each.type)
        if each.is_buffer:
            array = p.Array(each.name, type_, tuple(expr_of(sizes[word]) for word in uses[each.name].shape))
            builder.written |= {each.name} if each.is_written else set()
            values[each.name] = arguments.tensor(tracer, each.name, uses[each.name], type_, array, sizes)
        else:
            builder.declare(each.name)
            given = TileValue(type_, (), var(each.name, type_), is_weak=True)
            values[each.name] = replace(given, data=tracer.cast(given, dtypes.working(type_)))
    return values, checks


def _describe_inputs(
    source: Source, params: Mapping[str, object], body: p.Operations, labels: Mapping[Expr, str]
) -> None:
    """For the tuner. An array of integers that indexes an axis must stay below its size."""
    origins: dict[str, set[str]] = {}
    below: dict[str, int | str] = {}
    for operation in visit.walk(body):
        if isinstance(operation, p.Load | p.Store):
            for index, size in zip(operation.indices, operation.array.shape, strict=True):
                for array in {each for name in index.offset.free for each in origins.get(name, ())}:
                    if size.op is Op.CONST or size in labels:
                        below.setdefault(array, size.data if size.op is Op.CONST else labels[size])
        reads = {each for expr in visit.own_exprs(operation) for name in expr.free for each in origins.get(name, ())}
        if isinstance(operation, p.Load):
            origins[operation.result.name] = {operation.array.name} if operation.array.type.is_integer else set()
        elif isinstance(operation, p.Loop):
            origins |= {each.axis.begin.data: reads for each in operation.ranges}
        else:
            origins |= {value.name: reads for value in visit.results(operation)}
    for name, use in tensor_uses(source).items():
        tunables.example(name, Example(shape=example_shape(use, params), below=below.get(name)))


def read(source: Source, signature: Signature, params: Mapping[str, object], target: Target) -> p.Program:
    tracer = Tracer()
    tracer.builder.site = source.site
    with deep_recursion(), blame(source.site), tracer.entered(sys._getframe()):
        values, checks = _arguments(tracer, source, signature, params)
        arguments.check_result(Reader(tracer).call(source, values), values)
        body = tidied(tuple(tracer.builder.levels[0].operations))
        _describe_inputs(source, params, body, tracer.axes.labels)
        blocks = tuple(tracer.block_sizes[number] for number in sorted(tracer.block_sizes))
        program = p.Program(signature, tuple(checks), body, blocks, routines=routines_in(body), site=source.site)
        ranks = [tracer.loop_ranks[number] for number in sorted(tracer.loop_ranks)]
        return knobs.configured(program, ranks, tracer.loop_numbers, target)
