"""Run-length coding: a stream that finds the runs, and functions that pack and unpack them."""

from collections.abc import Iterator
from typing import Annotated

import forgeline as fl
from forgeline import In, Out, Tensor

LONGEST_RUN = 255


@fl.stream
def runs(data: Annotated[Tensor, In(fl.UInt(8), "n")]) -> Iterator[tuple[int, int]]:
    """The value and length of each run of equal bytes."""
    start = 0
    for i in range(1, data.shape[0] + 1):
        if i == data.shape[0] or data[i] != data[start]:
            yield int(data[start]), i - start
            start = i


@fl.function
def pack_runs(data: Annotated[Tensor, In(fl.UInt(8), "n")], pairs: Annotated[Tensor, Out(fl.UInt(8), "room 2")]) -> int:
    """Write a value and a length for each run, and return how many pairs that makes. As many as bytes is enough."""
    count = 0
    for value, length in runs(data):
        while length > 0:
            pairs[count] = value, min(length, LONGEST_RUN)
            length -= LONGEST_RUN
            count += 1
    return count


@fl.function
def unpack_runs(
    pairs: Annotated[Tensor, In(fl.UInt(8), "count 2")], data: Annotated[Tensor, Out(fl.UInt(8), "n")]
) -> int:
    """The inverse of pack_runs. Returns how many bytes it wrote."""
    end = 0
    for i in range(pairs.shape[0]):
        start, end = end, end + int(pairs[i, 1])
        assert end <= data.shape[0], "the runs do not fit"
        data[start:end] = pairs[i, 0]
    return end
