"""Compiling a pipeline in this process and running it on the values that its parameters have now."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from forgeline.contract.target import Target
from forgeline.lang.callable import Callable
from forgeline.lang.definition import Definition
from forgeline.lang.names import identifier, sort_key
from forgeline.lang.pipeline.embedding import as_buffer, is_array, layout
from forgeline.lang.pipeline.freeze import freeze
from forgeline.lang.pipeline.graph import Graph, PipelineState
from forgeline.lang.pipeline.parameters import USER_CONTEXT
from forgeline.lang.pipeline.state import ParameterState, Tracked
from forgeline.lang.sites import fail, wrong_type
from forgeline.lang.types import Type, as_int

_MOST_QUERIES = 16


class Compiled(NamedTuple):
    function: Callable
    definition: Definition
    inputs: list[ParameterState]
    edits: int
    layouts: list[object]  # Of the embedded buffers, whose shapes are compiled in.


def _is_pinned(parameter: ParameterState) -> bool:
    return parameter.is_embedded and parameter.is_buffer


def _layouts(inputs: Sequence[ParameterState]) -> list[object]:
    return [layout(parameter.slot.value) for parameter in inputs if _is_pinned(parameter)]


def function_name(pipeline: PipelineState) -> str:
    return identifier(pipeline.outputs[0].label)


def free_inputs(graph: Graph) -> list[ParameterState]:
    """What a caller must supply: buffers first, each kind by name."""
    free = [parameter for parameter in graph.inputs if not parameter.is_embedded and parameter is not USER_CONTEXT]
    return sorted(free, key=lambda parameter: (not parameter.is_buffer, sort_key(parameter.label)))


def inferred_inputs(graph: Graph) -> tuple[list[ParameterState], list[ParameterState]]:
    """All, and the embedded buffers. These are passed, not copied, so the code sees what they hold when it runs."""
    pinned = list(filter(_is_pinned, graph.inputs))
    return pinned + free_inputs(graph), pinned


def freeze_inferred(pipeline: PipelineState, target: Target) -> tuple[Definition, list[ParameterState]]:
    graph = Graph(pipeline)
    inputs, pinned = inferred_inputs(graph)
    return freeze(graph, inputs, target, pinned), inputs


def compiled(pipeline: PipelineState, target: Target) -> Compiled:
    """Compile, unless nothing that this pipeline depends on has changed."""
    pipeline.last_target.value = target
    known: Compiled | None = pipeline.compiled.get(target)
    if known is not None and known.edits == Tracked.edits and known.layouts == _layouts(known.inputs):
        return known
    definition, inputs = freeze_inferred(pipeline, target)
    is_same = known is not None and known.definition == definition
    function = known.function if known and is_same else Callable(definition, function_name(pipeline))
    pipeline.compiled[target] = current = Compiled(function, definition, inputs, Tracked.edits, _layouts(inputs))
    return current


def compile_to_callable(
    pipeline: PipelineState, arguments: Sequence[ParameterState], target: Target, name: str = ""
) -> Callable:
    graph = Graph(pipeline)
    pinned = [parameter for parameter in graph.inputs if _is_pinned(parameter) and parameter not in arguments]
    definition = freeze(graph, [*pinned, *arguments], target, pinned)
    return Callable(definition, name or function_name(pipeline), [parameter.slot.value for parameter in pinned])


def _value(parameter: ParameterState) -> object:
    if parameter.slot.value is None and parameter.is_buffer:
        fail(f"Buffer argument {parameter.label} is nullptr: call set() on the ImageParam before running the pipeline.")
    return 0 if parameter.slot.value is None else parameter.slot.value


def _query(parameter: ParameterState, sizes: Sequence[int]) -> Any:
    from forgeline.lang.buffer import Buffer

    return Buffer.make_bounds_query(Type._of(parameter.type), list(sizes))


def _written(pipeline: PipelineState) -> list[ParameterState]:
    return [parameter for output in pipeline.outputs for parameter in output.output_parameters()]


def _given_buffers(pipeline: PipelineState, destination: Any) -> list[Any] | None:
    """The buffers to write to, or None if `destination` is a list of sizes."""
    items = [destination] if is_array(destination) else destination
    if not isinstance(items, list | tuple):
        wrong_type("what a pipeline is realized into", "a list of sizes, a Buffer or a list of Buffers", destination)
    if not items or not all(map(is_array, items)):
        return None
    if len(items) != (needed := len(_written(pipeline))):
        fail(f"Realization requires {needed} output(s), but {len(items)} were given.")
    return list(map(as_buffer, items))


def _output_queries(pipeline: PipelineState, sizes: Sequence[int]) -> list[Any]:
    extents = [as_int(size, "a size") for size in sizes]
    for output in pipeline.outputs:
        if output.dimensions != len(extents):
            fail(
                f"Func {output.label} is defined with {output.dimensions} dimensions, but realize() is requesting a "
                f"realization with {len(extents)} dimensions."
            )
    return [_query(parameter, extents) for parameter in _written(pipeline)]


def realize(pipeline: PipelineState, destination: Any, target: Target) -> Any:
    given = _given_buffers(pipeline, destination)
    outputs = given or _output_queries(pipeline, destination)
    function, _, inputs, *_ = compiled(pipeline, target)
    values = list(map(_value, inputs))
    if given:
        return function.enqueue(*values, *outputs)
    # The schedule may need more than was asked for, as when it rounds up to whole vectors: ask, then crop.
    if not target.has("no_bounds_query"):
        function(*values, *outputs)
    for output in outputs:
        _check_covers(output, destination)
        output.allocate()
    function(*values, *outputs)
    for output in outputs:
        for axis, size in enumerate(destination):
            if (output.dim(axis).min(), output.dim(axis).extent()) != (0, size):
                output.crop(axis, 0, size)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _check_covers(output: Any, sizes: Sequence[int]) -> None:
    for axis, ((low, extent, _), size) in enumerate(zip(layout(output), sizes, strict=True)):
        if size > 0 and (low > 0 or low + extent < size):
            fail(
                f"The bounds and constraints on the output, {low} to {low + extent - 1} in dimension {axis}, do not "
                f"cover required region 0 to {size - 1}."
            )


def infer_input_bounds(pipeline: PipelineState, destination: Any, target: Target) -> None:
    """Give each ImageParam that has no buffer a new one, of the size that computing these outputs needs."""
    outputs = _given_buffers(pipeline, destination) or _output_queries(pipeline, destination)
    function, _, inputs, *_ = compiled(pipeline, target)
    unbound = [parameter for parameter in inputs if parameter.is_buffer and parameter.slot.value is None]
    queries = {parameter: _query(parameter, [0] * (parameter.dimensions or 0)) for parameter in unbound}
    if not queries:
        return
    values = [queries[parameter] if parameter in queries else _value(parameter) for parameter in inputs]
    for _ in range(_MOST_QUERIES):  # Constraints can tie shapes together, so one answer may change another.
        before = [layout(buffer) for buffer in (*queries.values(), *outputs)]
        function(*values, *outputs)
        if before == [layout(buffer) for buffer in (*queries.values(), *outputs)]:
            break
    else:
        fail(f"Inferring input bounds did not converge after {_MOST_QUERIES} tries; the constraints may conflict.")
    for parameter, buffer in queries.items():
        buffer.allocate()
        parameter.slot.value = buffer
