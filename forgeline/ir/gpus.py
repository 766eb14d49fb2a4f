"""How much shared memory one block may have, on each GPU."""

from __future__ import annotations

from collections.abc import Iterable

USUAL_SHARED_BYTES = 99 << 10
_SHARED_KIB = {75: 64, 80: 163, 87: 163, 90: 227, 100: 227}


def most_shared_bytes(archs: Iterable[int]) -> tuple[int, int]:
    """On all of these architectures, and the one that sets the limit."""
    return min((_SHARED_KIB[arch] << 10 if arch in _SHARED_KIB else USUAL_SHARED_BYTES, arch) for arch in archs)
