"""Kernels that accumulate along an axis, one block at a time."""

from typing import Annotated

import forgeline as fl
from forgeline import In, Out, Tensor
from forgeline.lang import tile as tl

from .float_types import float_aliases


@float_aliases("long_sum", "x")
@tl.kernel
def long_sum(x: Annotated[Tensor, In(None, "m n")], out: Annotated[Tensor, Out(fl.Float(32), "m")]) -> None:
    """The sum of each of a few long rows. Stretches of a row are summed in parallel, and then their sums."""
    m, n = x.shape
    stretch = tl.register_block_size(1024, n)
    width = tl.register_block_size(n)
    partial = tl.empty([m, tl.cdiv(n, stretch)])
    for rows, part in tl.tile([m, n], block_size=[None, stretch]):
        lanes = tl.zeros([rows, width])
        for columns in tl.tile(part.begin, part.end, block_size=width):
            lanes += x[rows, columns]
        partial[rows, part.id] = lanes.sum(-1)
    for rows in tl.tile(m):
        out[rows] = partial[rows, :].sum(-1)


@float_aliases("jagged_mean", "values", "out")
@tl.kernel
def jagged_mean(
    values: Annotated[Tensor, In(None, "total width")],
    offsets: Annotated[Tensor, In(fl.Int(64), "bounds")],
    out: Annotated[Tensor, Out(None, "groups width")],
) -> None:
    """The mean of values[offsets[g] : offsets[g + 1]] for each group g, or 0 if that is empty."""
    groups, width = out.shape
    assert offsets.shape[0] == groups + 1, "offsets must have one more element than out has rows"
    for group, columns in tl.tile([groups, width], block_size=[1, None]):
        begin, end = offsets[group.begin], offsets[group.begin + 1]
        total = tl.zeros([columns])
        for members in tl.tile(begin, end):
            total += values[members, columns].sum(0)
        out[group, columns] = total / tl.maximum(end - begin, 1)
