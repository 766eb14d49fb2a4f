from typing import Annotated

import forgeline as fl
from forgeline import In, Out, Tensor
from forgeline.lang import tile as tl


@tl.kernel
def row_shares(
    a: Annotated[Tensor, In(fl.Float(32), "m k")],
    b: Annotated[Tensor, In(fl.Float(32), "k n")],
    out: Annotated[Tensor, Out(fl.Float(32), "m n")],
) -> None:
    """The running sums of the softmax of a @ b."""
    for rows in tl.tile(a.shape[0], block_size=16):
        weights = tl.exp(a[rows, :].to(fl.Float(16)) @ b[:, :].to(fl.Float(16)))
        out[rows, :] = (weights / weights.sum(-1, keepdim=True)).cumsum(-1)
