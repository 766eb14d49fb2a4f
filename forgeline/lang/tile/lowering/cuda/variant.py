"""One way to run a parallel loop as a kernel. The host picks among several by the arguments that it is given."""

from __future__ import annotations

from typing import NamedTuple

from forgeline.contract.signature import Signature
from forgeline.contract.target import Target
from forgeline.ir.expr import ONE, Expr
from forgeline.lang.tile import program as p


class Elastic(NamedTuple):
    """In every layout, the last `bits` of a warp's number are the last bits of one of these axes, or supply nothing.

    The warps past the axes' lengths then have no work, and are not launched.
    """

    axes: tuple[str, ...] = ()
    bits: int = 0
    shares: Expr = ONE  # How many of the values of those bits are needed.


class Variant(NamedTuple):
    name: str
    loop: p.Loop  # Every axis in a shape has a constant size.
    signature: Signature
    target: Target
    warps: int
    is_wide: bool  # Whether it may ask for dense rows that are aligned for 16-byte accesses.
    stages: int | None = None
    elastic: Elastic = Elastic()
