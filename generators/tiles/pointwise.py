"""Kernels that work element by element, or that copy rows."""

from typing import Annotated

import forgeline as fl
from forgeline import In, Out, Tensor
from forgeline.lang import tile as tl

from .float_types import float_aliases


@float_aliases("add", "x", "y", "out")
@tl.kernel
def add(
    x: Annotated[Tensor, In(None, "m n")],
    y: Annotated[Tensor, In(None, "m n")],
    out: Annotated[Tensor, Out(None, "m n")],
) -> None:
    for tile in tl.tile(out.shape):
        out[tile] = x[tile] + y[tile]


@float_aliases("swiglu", "gate", "up", "out")
@tl.kernel
def swiglu(
    gate: Annotated[Tensor, In(None, "m n")],
    up: Annotated[Tensor, In(None, "m n")],
    out: Annotated[Tensor, Out(None, "m n")],
) -> None:
    """silu(gate) * up."""
    for tile in tl.tile(out.shape):
        value = gate[tile]
        out[tile] = value * tl.sigmoid(value) * up[tile]


@float_aliases("embedding", "table", "out")
@tl.kernel
def embedding(
    ids: Annotated[Tensor, In(fl.Int(64), "count")],
    table: Annotated[Tensor, In(None, "rows width")],
    out: Annotated[Tensor, Out(None, "count width")],
) -> None:
    """The rows of the table that ids names. An id that is out of range is an error."""
    for items, columns in tl.tile(out.shape):
        out[items, columns] = table[ids[items], columns]
