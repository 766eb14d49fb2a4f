"""Flash attention: the scores are made and used one tile at a time, so memory does not grow with their number."""

import math
from typing import Annotated

from forgeline import In, Out, Tensor
from forgeline.lang import tile as tl

from .float_types import float_aliases


@float_aliases("causal_attention", "q", "k", "v", "out", causal=True)
@float_aliases("attention", "q", "k", "v", "out")
@tl.kernel
def attention(
    q: Annotated[Tensor, In(None, "batch heads m head_dim")],
    k: Annotated[Tensor, In(None, "batch heads n head_dim")],
    v: Annotated[Tensor, In(None, "batch heads n head_dim")],
    out: Annotated[Tensor, Out(None, "batch heads m head_dim")],
    *,
    head_dim: int = 64,
    causal: bool = False,
) -> None:
    """softmax(q @ k.T / sqrt(head_dim)) @ v. With the param causal, query i sees only keys 0 to i."""
    batch, heads, m, _ = q.shape
    n = k.shape[2]
    scale = math.log2(math.e) / math.sqrt(head_dim)
    for item, head, rows in tl.tile([batch, heads, m], block_size=[1, 1, None]):
        b, h = item.begin, head.begin
        queries = q[b, h, rows, :]
        peak = tl.full([rows], -math.inf)
        total = tl.zeros([rows])
        acc = tl.zeros([rows, head_dim])
        for keys in tl.tile(min(rows.end, n) if causal else n):
            scores = queries @ k[b, h, keys, :].T
            if causal and keys.end > rows.begin + 1:
                scores = tl.where(keys.index[None, :] <= rows.index[:, None], scores, -math.inf)
            higher = tl.maximum(peak, scores.amax(-1) * scale)
            weights = tl.exp2(scores * scale - higher[:, None])
            fade = tl.exp2(peak - higher)
            total = total * fade + weights.sum(-1)
            acc = acc * fade[:, None] + weights.to(v.dtype) @ v[b, h, keys, :]
            peak = higher
        out[b, h, rows, :] = acc * tl.where(total > 0, 1.0 / total, 0.0)[:, None]
