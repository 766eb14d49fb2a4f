"""A filter over an image of any height, in the memory of one strip: a stream that calls a pipeline between yields."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np

import forgeline as fl
from forgeline import In, Out, Tensor

HALO = 2  # The rows beyond its first that a row of the output reads.


@fl.generator(name="smooth_rows")
class SmoothRows(fl.Generator):
    """A 3×3 binomial filter. Row y of the output is centred on row y + 1 of the input."""

    input = fl.InputBuffer(fl.UInt(8), 2)
    output = fl.OutputBuffer(fl.UInt(8), 2)

    def generate(self) -> None:
        x, y = fl.vars("x y")
        padded = fl.BoundaryConditions.repeat_edge(self.input)
        columns = fl.Func("columns")
        columns[x, y] = fl.u16(padded[x, y]) + 2 * fl.u16(padded[x, y + 1]) + fl.u16(padded[x, y + 2])
        self.output[x, y] = fl.u8((columns[x - 1, y] + 2 * columns[x, y] + columns[x + 1, y] + 8) >> 4)
        lanes = self.natural_vector_size(fl.UInt(8))
        self.output.vectorize(x, lanes, fl.TailStrategy.GuardWithIf)
        columns.compute_at(self.output, y).vectorize(x, lanes)


smooth_rows = fl.function(SmoothRows)


@fl.stream
def smooth_strips(
    incoming: Annotated[Tensor, In(fl.UInt(8), "rows width")],
    outgoing: Annotated[Tensor, Out(fl.UInt(8), "rows width")],
    height: int,
) -> Iterator[int]:
    """Smooth an image, with its edges repeated. Each item says how many rows of `outgoing` are ready.

    Before asking for an item, put the image's next rows in `incoming`, for as long as it has any.
    """
    rows, width = incoming.shape
    assert rows > 0, "a strip needs a row"
    window = np.empty((HALO + rows, width), np.uint8)
    held = 1
    for first in range(0, height, rows):
        fresh = min(rows, height - first)
        if first == 0:
            window[0] = incoming[0]
        window[held : held + fresh] = incoming[:fresh]
        ready = held + fresh - HALO
        smooth_rows(window[: ready + HALO], outgoing[:ready])
        window[:HALO] = window[ready : ready + HALO]
        held = HALO
        yield ready
    if height > 0:
        window[HALO] = window[HALO - 1]
        smooth_rows(window[: HALO + 1], outgoing[:1])
        yield 1
