"""Derivatives, against central differences of the forward pipeline."""

import numpy as np
import pytest

import forgeline as fl

SIZE = 6
x, y = fl.vars("x y")


def elementary_functions(source, gain, f):
    a, b = source[x], source[SIZE - 1 - x]
    smooth = [fl.sqrt, fl.exp, fl.log, fl.erf, fl.sin, fl.cos, fl.tan, fl.asin, fl.acos, fl.atan]
    smooth += [fl.sinh, fl.cosh, fl.tanh, fl.asinh, fl.atanh]
    f[x] = sum(function(a * gain) * weight for weight, function in enumerate(smooth, 1)) + fl.acosh(a + 1)
    f[x] += fl.pow(a, b) + fl.atan2(a, b) - a / b + (a * 9) % b + fl.lerp(a, b, gain) + fl.abs(a - 0.5) + fl.floor(b)
    f[x] += fl.min(a, b) * fl.max(a, 0.5) + fl.absd(a, b) + fl.select(a > 0.5, fl.sqrt(a - 0.5), b**3)


def stencils_and_resampling(source, gain, f):
    r, edges, blurred = fl.RDom([(-1, 3)]), fl.BoundaryConditions.repeat_edge(source), fl.Func()
    blurred[x, y] = fl.sum(edges[x + r] * edges[r + y]) * gain
    f[x] = blurred[2 * x, x / 2] * blurred[x + 1, x] + source[fl.clamp(fl.i32(source[x] * SIZE), 0, SIZE - 1)]


def overwrites(source, gain, f):
    f[x] = source[x] * gain
    f[2] = f[3] * f[2]
    f[x] = fl.sin(f[x]) * f[x]
    f[0] = gain


def scans(source, gain, f):
    r, rows = fl.RDom([(1, SIZE - 1)]), fl.Func()
    rows[x, y] = source[x] + y
    rows[r, y] = rows[r - 1, y] * rows[r, y] * gain + source[r]
    f[x] = rows[x, 0] + rows[x, 1]


def products_and_extremes(source, gain, f):
    r = fl.RDom([(0, SIZE)])
    r.where(r != x)
    f[x] = fl.product(source[r] + gain) + fl.maximum(source[r] * source[x]) + fl.argmin(source[r] * gain)[1]


def scatters_and_tuples(source, gain, f):
    r, pair = fl.RDom([(0, SIZE), (0, 2)]), fl.Func()
    r.where(r.x > r.y)
    pair[x] = (gain, source[x])
    pair[r.x / 2] = (pair[r.x / 2][0] + source[r.x] * source[r.y], pair[r.x / 2][1] - gain)
    pair[r.y] = (pair[r.x][1], pair[r.y][0] * gain)
    f[x] = pair[x][0] * pair[x][1]


@pytest.mark.parametrize(
    "define",
    [elementary_functions, stencils_and_resampling, overwrites, scans, products_and_extremes, scatters_and_tuples],
)
def test_adjoints_equal_central_differences(define):
    rng = np.random.default_rng(3)
    point, weights = rng.uniform(0.1, 0.9, SIZE + 1), rng.uniform(-1, 1, SIZE)
    source, gain, f = fl.ImageParam(fl.Float(64), 1), fl.Param(fl.Float(64)), fl.Func("f")
    define(source, gain, f)

    def loss(values):
        source.set(values[:SIZE].copy())
        gain.set(values[SIZE])
        return np.array(f.realize([SIZE])) @ weights

    expected = [(loss(point + step) - loss(point - step)) / 2e-6 for step in np.eye(SIZE + 1) * 1e-6]
    loss(point)
    derivative, gradient = fl.propagate_adjoints(f, fl.Buffer(weights)), fl.Func("gradient")
    gradient[x] = fl.select(x < SIZE, derivative[source][fl.min(x, SIZE - 1)], derivative[gain][()])
    np.testing.assert_allclose(gradient.realize([SIZE + 1]), expected, rtol=1e-4, atol=1e-5)


def test_each_stage_has_its_own_adjoint_and_unrelated_funcs_have_none():
    values, r = fl.Buffer(np.ones(3, np.float32)), fl.RDom([(0, 3)])
    f, loss, unrelated = fl.funcs("f loss unrelated")
    f[x] = values[x]
    f[1] = 9.0
    loss[()] += f[r] * (r + 2)
    derivative = fl.propagate_adjoints(loss)
    assert list(derivative[f, 0].realize([3])) == [2, 3, 4]
    assert list(derivative[f].realize([3])) == list(derivative[values].realize([3])) == [2, 0, 4]
    assert not derivative[unrelated].defined()
