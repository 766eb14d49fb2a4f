"""From a pipeline's definitions and schedule to loops, allocations and checks."""

from __future__ import annotations

from forgeline.arith.simplify import Simplifier
from forgeline.contract.target import Target
from forgeline.ir.depth import deep_recursion
from forgeline.ir.module import Module
from forgeline.ir.stmt import Block
from forgeline.lang.pipeline.lowering import tracing
from forgeline.lang.pipeline.lowering.arguments import Arguments
from forgeline.lang.pipeline.lowering.describe import describe
from forgeline.lang.pipeline.lowering.graph import Graph
from forgeline.lang.pipeline.lowering.limits import check_limits
from forgeline.lang.pipeline.lowering.nest import NestBuilder
from forgeline.lang.pipeline.lowering.storage import size_storage
from forgeline.lang.pipeline.model import PipelineDef


def _simplifier(arguments: Arguments) -> Simplifier:
    simplify = Simplifier()
    arguments.assume_ranges(simplify)
    return simplify


def _loop_nest(graph: Graph, arguments: Arguments) -> Block:
    check_limits(graph)
    return NestBuilder(graph, _simplifier(arguments)).build(arguments.output_boxes())


def lower_pipeline(pipeline: PipelineDef, name: str, target: Target) -> Module:
    with deep_recursion():
        graph = Graph(pipeline)
        arguments = Arguments(graph)
        opening, closing = tracing.pipeline_events(graph, name)
        nest = graph.settings.reads() + _loop_nest(graph, arguments) + graph.settings.touches()
        body = size_storage(graph, nest, _simplifier(arguments), lambda boxes: arguments.checks(boxes) + opening)
    return Module(name, target, pipeline.signature, body + closing, pipeline.constants, routines=pipeline.routines)


def describe_loop_nest(pipeline: PipelineDef, target: Target) -> str:
    """The text of `print_loop_nest`."""
    with deep_recursion():
        graph = Graph(pipeline)
        return describe(graph, _loop_nest(graph, Arguments(graph)))
