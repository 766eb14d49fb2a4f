"""The value of each parameter, from estimates and constraints, and other values to tell what depends on them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from forgeline.autoschedule.ranges import Ranges, Span
from forgeline.contract.signature import Argument
from forgeline.ir.expr import Expr, constant_of
from forgeline.ir.module import argument_dims
from forgeline.ir.stmt import Dim
from forgeline.lang.pipeline.model import PipelineDef
from forgeline.lang.sites import fail

SHORT = 4  # A dimension of up to this many points, such as channels, is worth unrolling.
_UNKNOWN_EXTENT = 1 << 20

Values = dict[str, float]


@dataclass
class Estimates:
    pipeline: PipelineDef
    given: Values = field(default_factory=dict)
    guessed: dict[str, tuple[Argument, float]] = field(default_factory=dict)  # Harmless, unless a region depends on it.
    constraints: dict[str, Expr] = field(default_factory=dict)
    # Shape fields that a specialisation may test, as (buffer, field, dimension): those of short dimensions.
    typical: dict[tuple[str, str, int], int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        constraints = {each.buffer: each.dims for each in self.pipeline.constraints}
        for argument in self.pipeline.signature.arguments:
            if argument.is_buffer:
                for dim, wanted in zip(self._dims(argument), constraints[argument.name], strict=True):
                    self.constraints |= {own.data: value for own, value in zip(dim, wanted, strict=True) if value}
                self._add_buffer(argument)
            elif argument.estimate is not None:
                self.given[argument.name] = argument.estimate
            else:
                self.guessed[argument.name] = argument, 3
        values = self.values()
        for argument in self.pipeline.signature.arguments:
            self._add_typical(argument, values)

    @staticmethod
    def _dims(argument: Argument) -> tuple[Dim, ...]:
        return argument_dims(argument.name, argument.dimensions)

    def _add_buffer(self, argument: Argument) -> None:
        for axis, dim in enumerate(self._dims(argument)):
            if argument.shape_estimates and (pair := argument.shape_estimates[axis]):
                if pair[1] < 1:
                    fail(f"The estimated extent of dimension {axis} of {argument.name} is {pair[1]}; make it positive.")
                self.given[dim.min.data], self.given[dim.extent.data] = pair
            else:
                self.given[dim.min.data] = 0
                self.guessed[dim.extent.data] = argument, _UNKNOWN_EXTENT

    def _add_typical(self, argument: Argument, values: Values) -> None:
        dims = self._dims(argument)
        for axis, dim in enumerate(dims):
            size = int(values[dim.extent.data])
            if size > SHORT or dim.extent.data not in self.given:
                continue
            wanted = [("min", axis, int(values[dim.min.data])), ("extent", axis, size)] if argument.is_written else []
            if axis == 0 and len(dims) > 1 and size > 1:
                wanted.append(("stride", 1, size))
            for name, at, value in wanted:
                fixed = self.constraints.get(getattr(dims[at], name).data)
                if fixed is None or constant_of(fixed) is None:
                    self.typical[argument.name, name, at] = value

    def values(self, change: Callable[[str, float], float] = lambda _, value: value) -> Values:
        """Each estimate, after `change`; constraints then override them."""
        values = self.given | {name: guess for name, (_, guess) in self.guessed.items()}
        values = {name: change(name, value) for name, value in values.items()}
        for _ in range(2):  # One constraint may speak of another's field.
            ranges = Ranges(values, {}, ())
            found = {name: ranges.of(wanted, {}) for name, wanted in self.constraints.items()}
            values = values | {name: low for name, (low, high) in found.items() if low == high}
        return values

    def other_values(self, *, is_typical: bool) -> Values:
        """A call that is unlike the estimates in every way that is allowed, or in every way but `typical`."""
        kept = {f"{buffer}.{name}.{axis}" for buffer, name, axis in self.typical} if is_typical else set()

        def changed(name: str, value: float) -> float:
            if name in kept:
                return value
            if isinstance(value, float):
                return value * 0.37 + 0.01
            return value + 1 if ".min." in name else 4 * value + 64

        return self.values(changed)

    def limits(self) -> dict[str, Span]:
        """What holds in every call: the ranges of scalars, and the constraints that are constant."""
        scalars = [each for each in self.pipeline.signature.arguments if None not in (each.minimum, each.maximum)]
        limits: dict[str, Span] = {each.name: (each.minimum, each.maximum) for each in scalars}
        return limits | {name: (e.data, e.data) for name, e in self.constraints.items() if constant_of(e) is not None}

    def doubts(self) -> Iterator[tuple[Argument, str, Values]]:
        """For each parameter that had to be guessed, its argument, its name, and the values with another guess."""
        for name, (argument, _) in self.guessed.items():
            yield argument, name, self.values(lambda each, value, name=name: 2 * value + 1 if each == name else value)  # type: ignore[misc]
