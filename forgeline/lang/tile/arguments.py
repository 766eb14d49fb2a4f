"""A kernel's tensors as its Python sees them, with one size for each name in their shapes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from forgeline.contract.errors import ForgelineError, blame
from forgeline.ir.types import Type
from forgeline.lang.script.annotations import TensorUse, tensor_use
from forgeline.lang.script.source import Source
from forgeline.lang.tile.engine import Engine
from forgeline.lang.tile.tensors import TensorView
from forgeline.lang.tile.value import Size


class Agreement(NamedTuple):
    """Two sizes that must be equal at the call."""

    given: Size
    wanted: Size
    message: tuple[Any, ...]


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
            message = f"axis {axis} of {name} has size ", given, ", but must have size ", sizes[word], reasons[word]
            agreements.append(Agreement(given, sizes[word], message))
    return sizes, agreements


def tensor(
    engine: Engine, name: str, use: TensorUse, type_: Type, memory: Any, sizes: Mapping[str | int, Size]
) -> TensorView:
    dims = tuple(engine.dim(sizes[word]) for word in use.shape)
    view = TensorView(name, type_, dims, memory, is_writable=use.role != "input")
    return view.zero_() if use.zero else view


def check_result(result: Any, arguments: Mapping[str, Any]) -> None:
    """Helion's `return out` is harmless where `out` is an argument."""
    memories = [value.memory for value in arguments.values() if isinstance(value, TensorView)]
    for part in result if isinstance(result, tuple | list) else [result]:
        if part is not None and not (isinstance(part, TensorView) and any(part.memory is each for each in memories)):
            raise ForgelineError("a kernel returns nothing; give it an argument that is declared Out, and store there")
