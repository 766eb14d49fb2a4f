"""A `for` over a stream whose arguments are known only at run time.

    for v in halves(x): body(v)     ->     state = 0, 0, ...
                                           for _ in range(count(x)): v, state = step(x, state); body(v)

Tensors cannot be passed to compiled code, so the reader inlines a stream that takes any, as it does a helper.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from forgeline.contract.frozen import frozen
from forgeline.ir.expr import var
from forgeline.lang.script.annotations import leaves
from forgeline.lang.script.function import Function
from forgeline.lang.script.parameters import scalar_types
from forgeline.lang.script.stepping import read_steps
from forgeline.lang.script.values import mapped
from forgeline.lang.tile.compiled_calls import call_routine, stream_argument
from forgeline.lang.tile.elementwise import rounded
from forgeline.lang.tile.errors import TypeInferenceError
from forgeline.lang.tile.tensors import TensorView
from forgeline.lang.tile.tracing import flow
from forgeline.lang.tile.tracing.standard import run_time_range
from forgeline.lang.tile.tracing.tracer import Tracer
from forgeline.lang.tile.value import TileValue


@frozen
class Items:
    """What calling a stream gives. The arguments are `spread`."""

    stream: Function
    arguments: Mapping[str, Any]

    @property
    def takes_tensors(self) -> bool:
        return any(isinstance(each, TensorView) for each in self.arguments.values())

    def __iter__(self) -> NoReturn:
        raise TypeInferenceError(
            f"{self.stream._source.name} is a stream; in a kernel, only a `for` statement takes it"
        )


def step_through(
    tracer: Tracer, items: Items, namespace: dict[str, Any], state: str, snap: flow.Snap, body: Callable[[Any], None]
) -> None:
    """The loop carries the stream's state in the variable that is named `state`."""
    source, passed, variables = items.stream._source, [], {}
    for name, value in items.arguments.items():
        if isinstance(value, TileValue):
            if (type_ := scalar_types(source).get(name)) is None:
                wanted = "a constant" if name in source.params else "a tensor, or a view made outside the loops"
                raise TypeInferenceError(f"'{name}' of {source.name} must be {wanted}")
            passed.append(stream_argument(items.stream, value))
            variables[name] = var(f"{name}$", type_)
    steps = read_steps(source, {**items.arguments, **variables})
    namespace[state] = tuple(rounded(0, each.type) for each in steps.step.parameters[len(passed) :])

    def turn(_: Any) -> None:
        results = call_routine(steps.step, [*passed, *namespace[state]])
        namespace[state], members = results[len(leaves(steps.item)) :], iter(results)
        body(mapped(lambda _: next(members), steps.item))

    flow.loop(tracer, run_time_range(*call_routine(steps.length, passed)), ["item"], snap, turn)
