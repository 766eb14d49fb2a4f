from operation_table import rows

import forgeline as fl

x, y, yi = fl.Var("x"), fl.Var("y"), fl.Var("yi")


def from_bits(type_, bits):
    return bits != 0 if type_.is_bool() else fl.reinterpret(type_, fl.cast(fl.UInt(type_.bits()), bits))


def to_bits(value):
    """A float becomes the bits of a float64, with one NaN for all."""
    if not value.type().is_float():
        return fl.cast(fl.UInt(64), value)
    bits = fl.reinterpret(fl.UInt(64), fl.cast(fl.Float(64), value))
    return fl.select(fl.is_nan(value), ~fl.cast(fl.UInt(64), 0), bits)


@fl.generator(name="operations")
class Operations:
    type = fl.GeneratorParam(fl.UInt(8))

    operands = fl.InputBuffer(fl.UInt(64), 2)
    results = fl.OutputBuffer(fl.UInt(64), 2)

    def generate(self):
        table = rows(*(from_bits(self.type, self.operands[x, row]) for row in range(3)))
        self.results[x, y] = fl.mux(y, [to_bits(value) for value in table.values()])
        lanes = min(16, self.natural_vector_size(fl.Int(max(self.type.bits(), 16))))
        self.results.bound(y, 0, len(table)).vectorize(x, lanes, fl.TailStrategy.RoundUp).unroll(y)


@fl.generator(name="smooth")
class Smooth:
    """A box filter with vectors, threads and scratch memory."""

    stamp = fl.GeneratorParam(0)

    input = fl.InputBuffer(fl.UInt(16), 2)
    output = fl.OutputBuffer(fl.UInt(16), 2)
    stamped = fl.OutputScalar(fl.Int(32))

    def generate(self):
        edged = fl.BoundaryConditions.repeat_edge(self.input)
        across = fl.Func("across")
        across[x, y] = fl.cast(fl.UInt(32), edged[x - 1, y]) + edged[x, y] + edged[x + 1, y]
        self.output[x, y] = fl.cast(fl.UInt(16), (across[x, y - 1] + across[x, y] + across[x, y + 1]) // 9)
        self.stamped[()] = self.stamp

        lanes, guard = self.natural_vector_size(fl.UInt(16)), fl.TailStrategy.GuardWithIf
        self.output.split(y, y, yi, 8, guard).parallel(y).vectorize(x, lanes, guard)
        across.compute_at(self.output, y).vectorize(x, lanes)


@fl.generator(name="affine")
class Affine:
    input = fl.InputBuffer(fl.Float(32), 1)
    scale = fl.InputScalar(fl.Float(32))
    offset = fl.InputScalar(fl.Int(64))
    output = fl.OutputBuffer(fl.Float(64), 1)

    def generate(self):
        self.output[x] = fl.cast(fl.Float(64), self.input[x] * self.scale) + fl.cast(fl.Float(64), self.offset)
