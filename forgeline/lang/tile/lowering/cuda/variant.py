"""One way to run a parallel loop as a kernel. The host picks among several by the arguments that it is given."""

from __future__ import annotations

from typing import NamedTuple

from forgeline.contract.signature import Signature
from forgeline.contract.target import Target
from forgeline.lang.tile import program as p


class Variant(NamedTuple):
    name: str
    loop: p.Loop  # Every axis in a shape has a constant size.
    signature: Signature
    target: Target
    warps: int
    is_wide: bool  # Whether it may ask for dense rows that are aligned for 16-byte accesses.
    stages: int | None = None
    # The last `elastic_bits` of a warp's number are the last bits of this axis in every layout that has it, and supply
    # nothing in the others. The warps past its length then have no work, and are not launched.
    elastic: p.Axis | None = None
    elastic_bits: int = 0
