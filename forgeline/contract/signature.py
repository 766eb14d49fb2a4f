"""The arguments of a compiled function, as every front end, header and wrapper sees them."""

from __future__ import annotations

from typing import Literal

from forgeline.contract.frozen import frozen
from forgeline.contract.solver_shape import SolverShape

Number = bool | int | float
Role = Literal["scalar", "input", "output", "inout"]


@frozen
class Argument:
    """A scalar passed by value, or a buffer passed as `fl_buffer_t *`.

    Each member of a tuple output is an argument of its own, named `<output>_<index>`.
    """

    name: str
    role: Role
    type: str  # "bool", "int8" to "uint64", "float16", "bfloat16", "float32", "float64" or "handle"
    dimensions: int = 0
    default: Number | None = None
    minimum: Number | None = None
    maximum: Number | None = None
    estimate: Number | None = None
    shape_estimates: tuple[tuple[int, int] | None, ...] = ()  # (min, extent) of each dimension
    may_overlap: tuple[str, ...] = ()  # buffers that this written buffer may share memory with
    is_optional: bool = False  # Python may leave it out, though the function has no `results`.

    @property
    def is_buffer(self) -> bool:
        return self.role != "scalar"

    @property
    def is_written(self) -> bool:
        return self.role in ("output", "inout")


@frozen
class StateField:
    """A member of a stream's state. A "buffer" is an argument's descriptor, and "memory" is owned by the stream."""

    name: str
    role: Literal["value", "buffer", "memory"]
    type: str
    count: int = 1


@frozen
class Results:
    """The scalars that a function returns, or that a stream yields.

    A stream has a `state`: where to go on from, then its arguments in order, then what it keeps between items.
    """

    types: tuple[str, ...]
    is_tuple: bool = False
    state: tuple[StateField, ...] = ()
    calls_pipelines: bool = False


@frozen
class Constant:
    """A param that is exported as `<function>_<name>`."""

    name: str
    value: int
    is_interface: bool  # Whether callers depend on it, so that all variants must agree.


@frozen
class Signature:
    arguments: tuple[Argument, ...]
    doc: str = ""
    results: Results | None = None  # None for a pipeline.
    constants: tuple[Constant, ...] = ()
    is_packed: bool = False  # Whether it takes arrays in the layout of element kernels.
    solver: SolverShape | None = None  # If so, the arguments are those of its steps, which only the runtime passes.

    @property
    def state(self) -> tuple[StateField, ...]:
        """Empty unless it is a stream's."""
        return self.results.state if self.results else ()

    @property
    def result_types(self) -> tuple[str, ...]:
        return self.results.types if self.results else ()
