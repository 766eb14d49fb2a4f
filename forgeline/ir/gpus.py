"""What every kernel is written with: its thread and block, its warp, and the limit on its shared memory."""

from __future__ import annotations

from collections.abc import Iterable

from forgeline.ir.expr import Expr, Op, node
from forgeline.ir.types import INT32

WARP_SIZE = 32
THREAD_ID, BLOCK_ID = (node(Op.GPU_ID, INT32, (), (kind, 0)) for kind in ("thread", "block"))
USUAL_SHARED_BYTES = 99 << 10
_SHARED_KIB = {75: 64, 80: 163, 87: 163, 90: 227, 100: 227}


def warp_shuffle(value: Expr, lane: Expr) -> Expr:
    return node(Op.WARP_SHUFFLE, value.type, (value, lane))


def warp_reduce(op: Op, value: Expr) -> Expr:
    return node(Op.WARP_REDUCE, value.type, (value,), int(op))


def most_shared_bytes(archs: Iterable[int]) -> tuple[int, int]:
    """On all of these architectures, and the one that sets the limit."""
    return min((_SHARED_KIB[arch] << 10 if arch in _SHARED_KIB else USUAL_SHARED_BYTES, arch) for arch in archs)
