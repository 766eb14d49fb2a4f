"""Kernels that reduce each row, and then use the result along it."""

from typing import Annotated

import forgeline as fl
from forgeline import In, Out, Tensor
from forgeline.lang import tile as tl

from .float_types import float_aliases

_LOWEST = -3.0e38  # Unlike minus infinity, it can be subtracted from itself.


@float_aliases("softmax", "x", "out")
@tl.kernel
def softmax(x: Annotated[Tensor, In(None, "m n")], out: Annotated[Tensor, Out(None, "m n")]) -> None:
    """The softmax of each row, which is taken whole."""
    for rows in tl.tile(x.shape[0]):
        values = x[rows, :]
        weights = tl.exp(values - values.amax(-1, keepdim=True))
        out[rows, :] = weights * (1.0 / weights.sum(-1, keepdim=True))


@float_aliases("softmax_two_pass", "x", "out")
@tl.kernel
def softmax_two_pass(x: Annotated[Tensor, In(None, "m n")], out: Annotated[Tensor, Out(None, "m n")]) -> None:
    """The softmax of each row, in pieces: one pass finds the maximum and the sum together, and one writes."""
    m, n = x.shape
    height, width = tl.register_block_size(m), tl.register_block_size(n)
    for rows in tl.tile(m, block_size=height):
        peak = tl.full([rows], _LOWEST)
        total = tl.zeros([rows])
        for columns in tl.tile(n, block_size=width):
            values = x[rows, columns]
            higher = tl.maximum(peak, values.amax(-1))
            total = total * tl.exp(peak - higher) + tl.exp(values - higher[:, None]).sum(-1)
            peak = higher
        scale = 1.0 / total
        for columns in tl.tile(n, block_size=width):
            out[rows, columns] = tl.exp(x[rows, columns] - peak[:, None]) * scale[:, None]


@float_aliases("layer_norm", "x", "weight", "bias", "out")
@tl.kernel
def layer_norm(
    x: Annotated[Tensor, In(None, "m n")],
    weight: Annotated[Tensor, In(None, "n")],
    bias: Annotated[Tensor, In(None, "n")],
    out: Annotated[Tensor, Out(None, "m n")],
    eps: float = 1e-5,
) -> None:
    for rows in tl.tile(x.shape[0]):
        values = x[rows, :]
        centred = values - values.mean(-1, keepdim=True)
        variance = (centred * centred).mean(-1, keepdim=True)
        out[rows, :] = centred * tl.rsqrt(variance + eps) * weight[:] + bias[:]


@float_aliases("rms_norm", "x", "weight", "out")
@tl.kernel
def rms_norm(
    x: Annotated[Tensor, In(None, "m n")],
    weight: Annotated[Tensor, In(None, "n")],
    out: Annotated[Tensor, Out(None, "m n")],
    eps: float = 1e-5,
) -> None:
    for rows in tl.tile(x.shape[0]):
        values = x[rows, :]
        out[rows, :] = values * tl.rsqrt((values * values).mean(-1, keepdim=True) + eps) * weight[:]


@float_aliases("cross_entropy", "logits")
@tl.kernel
def cross_entropy(
    logits: Annotated[Tensor, In(None, "m classes")],
    labels: Annotated[Tensor, In(fl.Int(64), "m")],
    losses: Annotated[Tensor, Out(fl.Float(32), "m")],
) -> None:
    """The loss of each row. A label that is out of range is an error."""
    for rows in tl.tile(logits.shape[0]):
        values = logits[rows, :]
        peak = values.amax(-1)
        total = tl.exp(values - peak[:, None]).sum(-1)
        losses[rows] = tl.log(total) + (peak - logits[rows, labels[rows]])
