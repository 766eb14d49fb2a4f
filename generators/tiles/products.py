"""Matrix products. Each accumulates in float32."""

from typing import Annotated

import forgeline as fl
from forgeline import In, Out, Tensor
from forgeline.lang import tile as tl

from .float_types import float_aliases


@float_aliases("matmul", "a", "b", "out")
@tl.kernel
def matmul(
    a: Annotated[Tensor, In(None, "m k")],
    b: Annotated[Tensor, In(None, "k n")],
    out: Annotated[Tensor, Out(None, "m n")],
    scale: float = 1.0,
    *,
    relu: bool = False,
) -> None:
    """scale * (a @ b), and with the param relu its positive part."""
    m, k = a.shape
    for rows, cols in tl.tile([m, b.shape[1]]):
        acc = tl.zeros([rows, cols], dtype=fl.Float(32))
        for depth in tl.tile(k):
            acc = acc + a[rows, depth] @ b[depth, cols]
        out[rows, cols] = tl.maximum(acc * scale, 0.0) if relu else acc * scale


@float_aliases("matmul_split_k", "a", "b")
@tl.kernel
def matmul_split_k(
    a: Annotated[Tensor, In(None, "m k")],
    b: Annotated[Tensor, In(None, "k n")],
    out: Annotated[Tensor, Out(fl.Float(32), "m n", zero=True)],
) -> None:
    """a @ b for a small result and a long k, whose parts are multiplied in parallel."""
    m, k = a.shape
    split_k = tl.register_tunable("split_k", tl.PowerOfTwoFragment(1, 256, 16))
    part_size = tl.next_power_of_2(tl.cdiv(k, split_k))
    for rows, cols, part in tl.tile([m, b.shape[1], k], block_size=[None, None, part_size]):
        acc = tl.zeros([rows, cols])
        for depth in tl.tile(part.begin, part.end):
            acc = tl.addmm(acc, a[rows, depth], b[depth, cols])
        tl.atomic_add(out, [rows, cols], acc)


@float_aliases("bmm", "a", "b", "out")
@tl.kernel
def bmm(
    a: Annotated[Tensor, In(None, "batch m k")],
    b: Annotated[Tensor, In(None, "batch k n")],
    out: Annotated[Tensor, Out(None, "batch m n")],
) -> None:
    for item, rows, cols in tl.tile(out.shape, block_size=[1, None, None]):
        acc = tl.zeros([item, rows, cols])
        for depth in tl.tile(a.shape[2]):
            acc = tl.baddbmm(acc, a[item, rows, depth], b[item, depth, cols])
        out[item, rows, cols] = acc
