"""What a measure job is told about the arguments, as plain data. It makes them up itself, the same way each time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from forgeline.contract.signature import Number


class Fill(NamedTuple):
    """The contents of one buffer: the bytes of a .npy file, or what a maker gives, or random values."""

    file: bytes = b""
    maker: str = ""  # See `knobs.Example`.
    arguments: Sequence[int] = ()
    values: tuple[float, float] | None = None  # From the first up to the second. By default, what suits the type.


class Inputs(NamedTuple):
    scalars: Mapping[str, Number]
    extents: Mapping[str, Sequence[int]]  # Those that are known, with dimension 0 first.
    fills: Mapping[str, Fill] = {}
    # The min, extent and stride of each dimension. Without them, a job finds them by asking the reference.
    regions: Mapping[str, Sequence[Sequence[int]]] | None = None
    is_pipeline: bool = False  # Whether the function can be asked for bounds.
    is_signed: bool = False  # Whether random floats start at -1 and not at 0.


class Tolerance(NamedTuple):
    relative: float  # Of a float, to the sum of its own size and its array's typical size.
    rounds_floats: bool  # Whether integers may come from floats, so that a few may be off by one.
