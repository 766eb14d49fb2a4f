"""Updates that store several points at once."""

import numpy as np
import pytest

import forgeline as fl
from tests.support.oracle import assert_agrees_with_halide

DATA = np.random.default_rng(0).integers(0, 100, (11, 4), np.int32)


def sorting_network(hl):
    x, y, f = hl.Var("x"), hl.Var("y"), hl.Func("f")
    f[x, y] = hl.Buffer(DATA)[x, y]
    for index, (a, b) in enumerate([(0, 1), (2, 3), (0, 2), (1, 3), (1, 2)]):
        f[hl.scatter([a, b]), y] = hl.gather([hl.min(f[a, y], f[b, y]), hl.max(f[a, y], f[b, y])])
        f.update(index).vectorize(y, 4, hl.TailStrategy.GuardWithIf)
    return f


def transpose_in_place(hl):
    x, y, f = hl.Var("x"), hl.Var("y"), hl.Func("f")
    r = hl.RDom([(0, 6), (0, 6)])
    r.where(r.x < r.y)
    f[x, y] = x + 10 * y
    f[hl.scatter([r.x, r.y]), hl.scatter([r.y, r.x])] = f[hl.gather([r.y, r.x]), hl.gather([r.x, r.y])]
    return f.realize([6, 6])


def butterflies_of_tuples(hl):
    x, f, g, out = hl.Var("x"), hl.Func("f"), hl.Func("g"), hl.Func("out")
    r = hl.RDom([(0, 8)])
    g[x] = x * x
    g.compute_root()
    f[x] = (x + 0, hl.f32(x))
    other = f[2 * r.x + hl.gather([1, 0])]
    f[2 * r.x + hl.scatter([0, 1])] = (other[0] + g[r.x + hl.gather([-5, 30])], other[1] * hl.gather([2, -1]))
    f.compute_root().update().allow_race_conditions().vectorize(r.x, 4)
    out[x] = f[x + 3][0] + f[x][1]
    return out.realize([7])


def last_store_wins(hl):
    x, f = hl.Var("x"), hl.Func("f")
    f[x] = 0
    f[hl.scatter([1, 2, 1])] = hl.gather([3, 4, 5])
    return f.realize([4])


@pytest.mark.parametrize("program", [transpose_in_place, butterflies_of_tuples, last_store_wins])
def test_scatters_agree_with_halide(program):
    assert_agrees_with_halide(program)


def test_a_sorting_network_of_swaps_sorts_also_after_serialization():
    pipeline = fl.Pipeline(sorting_network(fl))
    for each in (pipeline, fl.deserialize_pipeline(fl.serialize_pipeline(pipeline))):
        np.testing.assert_array_equal(each.realize([4, 11]), np.sort(DATA))


def test_turns_whose_packets_overlap_may_not_run_in_parallel():
    x, f, r = fl.Var("x"), fl.Func("f"), fl.RDom([(0, 8)])
    f[x] = x
    f[r.x + fl.scatter([0, 1])] = fl.gather([1, 2])
    with pytest.raises(fl.HalideError, match="race"):
        f.update().parallel(r.x)


def test_misplaced_and_mismatched_packets_are_refused():
    x, f = fl.Var("x"), fl.Func("f")
    with pytest.raises(fl.HalideError, match="only be used in an update"):
        f[x] = fl.gather([x, 1])
    f[x] = x
    with pytest.raises(fl.HalideError, match="same number of values"):
        f[fl.scatter([0, 1])] = fl.gather([1, 2, 3])
    with pytest.raises(fl.HalideError, match="same type"):
        fl.gather([1, 2.5])
