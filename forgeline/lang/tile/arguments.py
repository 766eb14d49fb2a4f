"""A kernel's tensors as its Python sees them, with one size for each name in their shapes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from forgeline.contract.errors import ForgelineError
from forgeline.ir.types import Type
from forgeline.lang.script.annotations import TensorUse
from forgeline.lang.tile.engine import Engine
from forgeline.lang.tile.tensors import TensorView
from forgeline.lang.tile.value import Size


def tensor(
    engine: Engine, name: str, use: TensorUse, type_: Type, memory: Any, sizes: Mapping[str | int, Size]
) -> TensorView:
    dims = tuple(engine.dim(sizes[word]) for word in use.shape)
    view = TensorView(name, type_, dims, memory, is_writable=use._role != "input")
    return view.zero_() if use.zero else view


def check_result(result: Any, arguments: Mapping[str, Any]) -> None:
    """Helion's `return out` is harmless where `out` is an argument."""
    memories = [value.memory for value in arguments.values() if isinstance(value, TensorView)]
    for part in result if isinstance(result, tuple | list) else [result]:
        if part is not None and not (isinstance(part, TensorView) and any(part.memory is each for each in memories)):
            raise ForgelineError("a kernel returns nothing; give it an argument that is declared Out, and store there")
