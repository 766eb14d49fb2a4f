"""An escape-time fractal: a function with a loop that depends on its data, called for each pixel of a pipeline."""

import forgeline as fl


@fl.function
def escape_time(real: float, imaginary: float, limit: int) -> int:
    """How many steps of z = z * z + c keep z within a radius of 2, up to the limit."""
    x, y, steps = 0.0, 0.0, 0
    while steps < limit and x * x + y * y <= 4.0:
        x, y = x * x - y * y + real, 2.0 * x * y + imaginary
        steps += 1
    return steps


@fl.generator(name="mandelbrot")
class Mandelbrot(fl.Generator):
    """The escape time at each point of a grid, whose first point is (left, top)."""

    left = fl.InputScalar(float)
    top = fl.InputScalar(float)
    spacing = fl.InputScalar(float)
    limit = fl.InputScalar(int)
    output = fl.OutputBuffer(fl.Int(32), 2)

    def generate(self) -> None:
        x, y, xi, yi = fl.vars("x y xi yi")
        self.output[x, y] = escape_time(self.left + x * self.spacing, self.top + y * self.spacing, self.limit)
        if self.target().has_gpu_feature():
            self.output.gpu_tile(x, y, xi, yi, 16, 8, fl.TailStrategy.GuardWithIf)
        else:
            lanes = 2 * self.natural_vector_size(fl.Float(32))
            self.output.vectorize(x, lanes, fl.TailStrategy.GuardWithIf).parallel(y)
