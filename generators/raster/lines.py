"""A line rasteriser as a stream, and a pipeline in which each pixel, or each GPU thread, runs one of its own."""

from collections.abc import Iterator
from typing import Annotated

import forgeline as fl
from forgeline import InOut, Tensor


@fl.stream
def line(x0: int, y0: int, x1: int, y1: int) -> Iterator[tuple[int, int]]:
    """The pixels from (x0, y0) to (x1, y1), both included, by Bresenham's algorithm."""
    width, height = abs(x1 - x0), abs(y1 - y0)
    x, y, error = x0, y0, width - height
    while True:
        yield x, y
        if x == x1 and y == y1:
            return
        doubled = 2 * error
        if doubled >= -height:
            error -= height
            x += 1 if x0 < x1 else -1
        if doubled <= width:
            error += width
            y += 1 if y0 < y1 else -1


@fl.function
def draw_line(
    canvas: Annotated[Tensor, InOut(fl.UInt(8), "h w")], x0: int, y0: int, x1: int, y1: int, ink: int
) -> None:
    """Set the line's pixels that are on the canvas."""
    for x, y in line(x0, y0, x1, y1):
        if 0 <= x < canvas.shape[1] and 0 <= y < canvas.shape[0]:
            canvas[y, x] = ink


def is_pillar(x: int, y: int, pitch: int) -> bool:
    return x % pitch < pitch // 4 and y % pitch < pitch // 4


@fl.function
def pillars_crossed(x0: int, y0: int, x1: int, y1: int, pitch: int) -> int:
    """How many of the line's pixels are inside a square grid of pillars."""
    count = 0
    for x, y in line(x0, y0, x1, y1):
        if is_pillar(x, y, pitch):
            count += 1
    return count


@fl.generator(name="shadows")
class Shadows(fl.Generator):
    """The light that reaches each pixel from a lamp, through a grid of translucent pillars."""

    lamp_x = fl.InputScalar(int)
    lamp_y = fl.InputScalar(int)
    output = fl.OutputBuffer(fl.UInt(8), 2)
    pitch = fl.GeneratorParam(32)

    def generate(self) -> None:
        x, y, xi, yi = fl.vars("x y xi yi")
        self.output[x, y] = fl.u8(1020 // (4 + pillars_crossed(self.lamp_x, self.lamp_y, x, y, self.pitch)))
        if self.target().has_gpu_feature():
            self.output.gpu_tile(x, y, xi, yi, 16, 8, fl.TailStrategy.GuardWithIf)
        else:
            self.output.vectorize(x, self.natural_vector_size(fl.Int(32)), fl.TailStrategy.GuardWithIf).parallel(y)
