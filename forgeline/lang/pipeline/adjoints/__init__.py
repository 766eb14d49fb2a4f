"""Reverse-mode differentiation of a pipeline. The adjoints are ordinary Funcs, computed at the root by default."""

from __future__ import annotations

from typing import Any

from forgeline.lang.expr import to_index, wrap
from forgeline.lang.pipeline.embedding import as_buffer, embedded, is_array
from forgeline.lang.pipeline.func import Func, source_of
from forgeline.lang.pipeline.stage import func_state, state_of
from forgeline.lang.pipeline.state import FuncState, Source
from forgeline.lang.pipeline.variables import as_ranges, buffer_ranges
from forgeline.lang.sites import fail


class Derivative:
    """`d[f]` is the adjoint of a Func's first definition, a Buffer, an ImageParam or a Param; `d[f, i]` that of a
    Func after its update `i`. It is an undefined Func for anything that the output does not depend on."""

    def __init__(self, adjoints: dict[tuple[Source, int], FuncState]) -> None:
        self._adjoints = adjoints

    def __getitem__(self, key: Any) -> Func:
        value, update = key if isinstance(key, tuple) else (key, -1)
        source = source_of(value) or state_of(value, Source, "a key", "a Func, a Buffer, an ImageParam or a Param")
        adjoint = self._adjoints.get((source, update + 1))
        return Func() if adjoint is None else Func._of(adjoint)


def propagate_adjoints(output: Func, adjoint: Any = None, output_bounds: Any = None) -> Derivative:
    """The derivatives of the sum of `output * adjoint` over a box.

    `adjoint` is a Func, with the box as (min, extent) pairs, or a Buffer. With neither, `output` is one number.
    """
    from forgeline.lang.pipeline.adjoints.propagation import Propagation  # Few pipelines need it.

    func = func_state(output, "the output")
    if not func.is_defined:
        fail(f'Can\'t differentiate Func "{func.label}" because it is undefined.')
    seed: Source | None = None
    bounds = [(0, 1)] * len(func.vars) if adjoint is None else output_bounds
    if is_array(adjoint):
        buffer = as_buffer(adjoint)
        seed, bounds = embedded(buffer), buffer_ranges(buffer)
    elif adjoint is not None:
        seed = state_of(adjoint, Source, "the adjoint", "a Func, an ImageParam or a Buffer")
    limits = [[to_index(wrap(end), "A bound") for end in pair] for pair in as_ranges(bounds, "the output's bounds")]
    if len(limits) != len(func.vars) or (seed and (seed.dimensions, len(seed.types)) != (len(limits), len(func.types))):
        fail(f"The adjoint and the bounds must have the {len(func.vars)} dimensions, and the values, of {func.label}.")
    return Derivative(Propagation(func, seed, limits).adjoints)
