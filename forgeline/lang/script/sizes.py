"""What the names in a function's shapes stand for, and which sizes must therefore agree."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from forgeline.contract.errors import ForgelineError, blame
from forgeline.lang.script.annotations import TensorUse, tensor_use
from forgeline.lang.script.source import Source

Size = Any  # An int, or a front end's own scalar.


class Agreement(NamedTuple):
    """Two sizes that must be equal at the call."""

    name: str
    axis: int
    given: Size
    wanted: Size
    reason: str

    @property
    def message(self) -> tuple[Any, ...]:
        return (
            f"axis {self.axis} of {self.name} has size ",
            self.given,
            ", but must have size ",
            self.wanted,
            self.reason,
        )


def tensor_uses(source: Source) -> dict[str, TensorUse]:
    uses = {name: tensor_use(source.annotation(name)) for name in source.signature.parameters}
    return {name: use for name, use in uses.items() if use is not None}


def named_sizes(
    source: Source, params: Mapping[str, object], shapes: Mapping[str, Sequence[Size]]
) -> tuple[dict[str | int, Size], list[Agreement]]:
    """The size that each word in the shapes stands for: a number, an int param, or else the first axis of that name."""
    sizes: dict[str | int, Size] = {}
    reasons: dict[str | int, str] = {}
    agreements = []
    for name, use in tensor_uses(source).items():
        for axis, (word, given) in enumerate(zip(use.shape, shapes[name], strict=True)):
            if isinstance(word, int):
                sizes[word], reasons[word] = word, ""
            elif type(param := params.get(word)) is int:
                if not 0 <= param < 1 << 31:
                    with blame(source.parameter_site(word) if word in source.params else source.site):
                        raise ForgelineError(f"the param {word} is a size of {name}, so it cannot be {param}")
                sizes[word], reasons[word] = param, f", which is the param {word}"
            elif word not in sizes:
                sizes[word], reasons[word] = given, f", which is {word} in {name}"
                continue
            agreements.append(Agreement(name, axis, given, sizes[word], reasons[word]))
    return sizes, agreements


def example_shape(use: TensorUse, params: Mapping[str, object]) -> list[int | str]:
    """For the tuner, with each int param's value in place of its name."""
    return [fixed if type(fixed := params.get(str(word))) is int else word for word in use.shape]
