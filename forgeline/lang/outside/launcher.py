"""The host function that checks a numba kernel's arguments and launches it.

It takes the kernel's arguments, then the grid, the block and the bytes of dynamic shared memory.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Sequence
from typing import Literal

from forgeline.abi.launchers import LAUNCH_ARGUMENTS
from forgeline.contract.errors import ForgelineError
from forgeline.contract.frozen import frozen
from forgeline.contract.signature import Argument, Signature
from forgeline.contract.target import Target
from forgeline.ir.expr import Expr, cast, const, eq, le, var
from forgeline.ir.module import IS_QUERY, Kernel, KernelBuffer, Module, argument_dims
from forgeline.ir.outside import Outside
from forgeline.ir.stmt import Assert, Fault, Launch, Move, Stmt, Transfer
from forgeline.ir.types import INT64, Type

Layout = Literal["C", "F", "A"]  # As NumPy has them: dense by rows, dense by columns, or any strides.

_FIELDS_BEFORE_DATA = 4  # numba's two owners of the memory, the count of elements and the size of one.


@frozen
class Parameter:
    name: str
    type: str
    layout: Layout | None = None  # None for a scalar.
    dimensions: int = 0

    @property
    def field_count(self) -> int:
        """How many parameters of the machine's kernel it becomes."""
        return _FIELDS_BEFORE_DATA + 1 + 2 * self.dimensions if self.layout else 1


def data_positions(parameters: Sequence[Parameter]) -> dict[str, int]:
    """Where each array's address is among the parameters of the machine's kernel."""
    positions, start = {}, 0
    for parameter in parameters:
        if parameter.layout:
            positions[parameter.name] = start + _FIELDS_BEFORE_DATA
        start += parameter.field_count
    return positions


@frozen
class Launcher:
    parameters: tuple[Parameter, ...]
    written: tuple[str, ...]
    kernel: Outside
    doc: str = ""

    def __post_init__(self) -> None:
        for argument in LAUNCH_ARGUMENTS:
            if any(parameter.name == argument.name for parameter in self.parameters):
                message = f"a launcher has an argument '{argument.name}' of its own; rename the kernel's"
                raise ForgelineError(message, self.kernel.site)

    @property
    def signature(self) -> Signature:
        arrays = data_positions(self.parameters)
        return Signature((*(self._argument(each, arrays) for each in self.parameters), *LAUNCH_ARGUMENTS), self.doc)

    def _argument(self, parameter: Parameter, arrays: Collection[str]) -> Argument:
        if not parameter.layout:
            return Argument(parameter.name, "scalar", parameter.type)
        if parameter.name not in self.written:
            return Argument(parameter.name, "input", parameter.type, parameter.dimensions)
        # numba assumes nothing about aliasing, and a kernel may write only part of an array.
        others = tuple(name for name in arrays if name != parameter.name)
        return Argument(parameter.name, "inout", parameter.type, parameter.dimensions, may_overlap=others)

    def lower(self, name: str, target: Target) -> Module:
        arrays = [parameter for parameter in self.parameters if parameter.layout]
        scalars = tuple(field for parameter in self.parameters for field in _scalar_fields(parameter))
        kernel = Kernel(
            self.kernel.name,
            tuple(var(f"field.{position}", scalar.type) for position, scalar in enumerate(scalars)),
            tuple(KernelBuffer(each.name, Type.parse(each.type), each.name in self.written) for each in arrays),
            body=(),
            buffer_positions=tuple(data_positions(self.parameters).values()),
        )
        x, y, z, width, height, depth, shared_bytes = (var(argument.name) for argument in LAUNCH_ARGUMENTS)
        buffers = tuple(each.name for each in arrays)
        body = (
            Assert(~IS_QUERY, Fault.REQUIREMENT, ("A buffer has no memory, and a kernel answers no bounds query",)),
            *(check for each in arrays for check in _layout_checks(each)),
            *(Transfer(buffer, Move.TO_DEVICE) for buffer in buffers),
            Launch(kernel.name, (x, y, z), (width, height, depth), shared_bytes, scalars, buffers),
            *(Transfer(buffer, Move.WROTE_DEVICE) for buffer in self.written),
        )
        return Module(
            name, target, self.signature, body, kernels=(kernel,), is_flat=True, is_final=True, outside=(self.kernel,)
        )


def _scalar_fields(parameter: Parameter) -> list[Expr]:
    """All that numba passes for it, except an array's address."""
    type_ = Type.parse(parameter.type)
    if not parameter.layout:
        return [var(parameter.name, type_)]
    axes = argument_dims(parameter.name, parameter.dimensions)[::-1]
    extents = [cast(INT64, axis.extent) for axis in axes]
    nobody, item_bytes = const(0, INT64), const(type_.bytes, INT64)
    strides = [cast(INT64, axis.stride) * item_bytes for axis in axes]
    return [nobody, nobody, _element_count(parameter), item_bytes, *extents, *strides]


def _element_count(array: Parameter) -> Expr:
    extents = (cast(INT64, dim.extent) for dim in argument_dims(array.name, array.dimensions))
    return functools.reduce(operator.mul, extents, const(1, INT64))


def _layout_checks(array: Parameter) -> list[Stmt]:
    if array.layout == "A":
        return []
    dims = list(enumerate(argument_dims(array.name, array.dimensions)))
    checks: list[Stmt] = []
    dense = const(1)
    for index, dim in dims if array.layout == "C" else dims[::-1]:
        is_irrelevant = le(dim.extent, 1) | eq(_element_count(array), 0)
        message = (
            f"Buffer {array.name} must be {array.layout}-contiguous, as its type says, but its stride is ",
            dim.stride,
            f" in dimension {index}, not ",
            dense,
        )
        checks.append(Assert(is_irrelevant | eq(dim.stride, dense), Fault.CONSTRAINT, message))
        dense *= dim.extent
    return checks
