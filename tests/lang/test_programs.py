"""Small programs that each use one part of the language, and must give what they give under the Halide wheel."""

import numpy as np
import pytest

from tests.support.oracle import assert_agrees_with_halide

PROGRAMS = []


def program(function):
    PROGRAMS.append(pytest.param(function, id=function.__name__))
    return function


def picture(hl, dtype="uint8", shape=(13, 21)):
    return hl.Buffer(np.random.default_rng(5).integers(0, 100, shape).astype(dtype))


@program
def boundary_conditions(hl):
    x, y = hl.vars("x y")
    image, conditions = picture(hl, shape=(5, 7)), hl.BoundaryConditions
    given = hl.ImageParam(hl.UInt(8), 2)
    given.set(image)
    inner, one_axis, one_pixel = [(1, 4), (2, 2)], [(hl.Expr(), hl.Expr()), (0, 3)], [(3, 1), (1, 1)]
    ramp = hl.lambda_func(x, y, hl.u8(x + 10 * y))
    extended = [conditions.constant_exterior(image, 7), conditions.constant_exterior(ramp, 9, inner)]
    for condition in (
        conditions.repeat_edge,
        conditions.repeat_image,
        conditions.mirror_image,
        conditions.mirror_interior,
    ):
        extended += [condition(given), condition(image, inner), condition(ramp, one_axis), condition(ramp, one_pixel)]
    result = hl.Func()
    result[x, y] = tuple(each[x - 16, y - 11] for each in extended)
    return result.vectorize(x, 4).realize([40, 27])


@program
def updates_with_scatter_scan_and_predicate(hl):
    x, y = hl.vars("x y")
    image, histogram, total, disc = picture(hl), *hl.funcs("histogram total disc")
    pixel, step, box = hl.RDom(image), hl.RDom([(1, 99)]), hl.RDom([(0, 9), (0, 9)])
    histogram[hl.i32(image[pixel.x, pixel.y])] += 1
    total[x] = histogram[x]
    total[step.x] += total[step.x - 1]
    box.where((box.x - 4) ** 2 + (box.y - 4) ** 2 <= 10)
    box.where(box.x != box.y)
    disc[x, y] = total[x * 10 + y]
    disc[box.x, box.y] *= -1
    disc[x, 0] = disc[x, 8] + x
    histogram.compute_root()
    total.compute_root()
    return disc.realize([9, 9])


@program
def first_definition_by_an_update(hl):
    x, r = hl.Var("x"), hl.RDom([(1, 4)])
    added, taken, multiplied, divided = hl.funcs("added taken multiplied divided")
    added[x] += hl.u8(r + x)
    taken[2] -= 1.5
    multiplied[x] *= r + x
    divided[x] /= 4.0
    return hl.Pipeline([added, taken, multiplied, divided]).realize([4])


@program
def inline_reductions(hl):
    x = hl.Var("x")
    image, row, patch = picture(hl), hl.RDom([(0, 13)]), hl.RDom([(0, 3), (2, 4)])
    odd = hl.RDom([(0, 13)])
    odd.where((odd + x) % 2 == 1)
    result = hl.Func()
    result[x] = (
        hl.sum(image[x, row]),
        hl.product(hl.f32(image[x, row]) / 64),
        hl.minimum(image[x, odd]),
        hl.maximum(-hl.f32(image[x, row]), "darkest"),
        hl.sum(patch, hl.maximum(row, image[x + patch.x, row] + patch.y)),
        hl.sum(row, x),
        *hl.argmin(image[x + patch.x, patch.y] / 20),
        *hl.argmax(image[x, row] / 20),
    )
    return result.realize([18])


@program
def bounds_and_specializations_that_read_an_input(hl):
    x, counts, result = hl.Var("x"), hl.Buffer(np.array([3, 1], np.int32)), hl.Func()
    result[x] = hl.sum(hl.RDom([(0, counts[hl.Expr(0)])]) + x)
    result.specialize(counts[hl.Expr(1)] > 0).vectorize(x, 2)
    return result.realize([5])


@program
def tuples(hl):
    x, r = hl.Var("x"), hl.RDom([(1, 8)])
    pair, result = hl.funcs("pair result")
    pair[x] = (x, hl.f32(1))
    pair[r.x] = (pair[r.x - 1][0] + hl.i32(pair[r.x - 1][1]), hl.f32(pair[r.x - 1][0]))
    result[x] = hl.select(x < 3, pair[x], x < 6, (x, 0.5), pair[x - 1])
    result[x] = hl.select((x > 1, x > 7), (-result[x][0], result[x][1] * 2), hl.Tuple(result[x]))
    return result.realize([10])


@program
def implicit_variables(hl):
    x = hl.Var("x")
    image, flipped, result = picture(hl), *hl.funcs("flipped result")
    flipped[x, hl._] = image[20 - x, hl._]
    result[hl._] = flipped[hl._] + hl.Func(image)[hl._]
    result[hl._] += flipped[hl._]
    result.vectorize(hl._0, 4).update().unscheduled()
    return [result.realize([21, 13]), result.dimensions(), [var.name() for var in result.args()]]


@program
def parameters_are_read_at_each_realize(hl):
    x = hl.Var("x")
    gain, flag, given = hl.Param(hl.Float(32), "gain", 2), hl.Param(hl.Bool(), True), hl.ImageParam(hl.UInt(8), 2)
    table, result = hl.Buffer(np.arange(8, dtype=np.int32)), hl.Func()
    result[x] = hl.select(flag, given[x, 0] * gain, 0.5) + given.height() + table[x]
    given.set(picture(hl))
    first = result.realize([8])
    gain.set(0.25)
    table[3] = 1000
    given.set(picture(hl, shape=(2, 9)))
    second = result.realize([8])
    flag.set(False)
    return [first, second, result.realize([8])]


@program
def realize_into_shifted_buffers_and_below_a_vector(hl):
    x, y = hl.vars("x y")
    result = hl.Func()
    result[x, y] = x * 100 + y
    result.vectorize(x, 8)
    shifted = hl.Buffer(hl.Int(32), [9, 3])
    shifted.set_min([-4, 50])
    result.realize(shifted)
    return [shifted, result.realize([3, 2])]


@program
def evaluate(hl):
    r = hl.RDom([(0, 10)])
    return [hl.evaluate(hl.sum(r * r)), hl.evaluate((hl.u8(300), hl.f32(2.5), hl.i32(1) == 1))]


@program
def wrappers_and_clones(hl):
    x, y = hl.vars("x y")
    given = hl.ImageParam(hl.UInt(8), 2, "given")
    given.set(picture(hl))
    base, left, right, result = hl.funcs("base left right result")
    base[x, y] = hl.i32(given[x, y])
    base[x, y] += base[x, y] * y
    left[x, y] = base[x, y] + base[x + 1, y]
    right[x, y] = base[x, y + 1] * 3
    result[x, y] = left[x, y] - right[x, y] + base[x, y]
    base.clone_in(left).compute_at(left, y)
    base.in_(right).compute_at(right, y).vectorize(x, 4)
    base.in_().compute_at(result, y).in_().compute_at(result, x)
    given.in_().compute_root()
    for each in (base, left, right):
        each.compute_root()
    return result.realize([16, 8])


@program
def late_loop_levels_and_specializations(hl):
    x, y, xi = hl.vars("x y xi")
    level, wide = hl.LoopLevel(), hl.Param(hl.Bool(), "wide", True)
    producer, result = hl.funcs("producer result")
    producer[x, y] = x * y
    producer.compute_at(level).store_root()
    result[x, y] = producer[x, y - 1] + hl.select(wide, producer[x, y + 1], 0)
    result.specialize(wide).specialize(result.output_buffer().width() >= 8).split(x, x, xi, 8).vectorize(xi)
    result.specialize(wide).unroll(x, 2)
    level.set(hl.LoopLevel(result, y))
    first = [result.realize([19, 5]), result.realize([4, 5])]
    wide.set(False)
    return [*first, result.realize([19, 5])]


@program
def rfactor_of_a_split_sum_and_a_histogram(hl):
    x, u, v = hl.vars("x u v")
    image, outer, inner = picture(hl), hl.RVar("outer"), hl.RVar("inner")
    r, total, counts = hl.RDom(image), *hl.funcs("total counts")
    total[x] = 5
    total[x] += hl.i32(image[r.x, r.y]) * x
    lanes = total.update().split(r.x, outer, inner, 8).rfactor([(inner, u), (r.y, v)])
    lanes.compute_root().update().reorder(u, outer).vectorize(u).parallel(v)
    counts[x] = 0
    counts[hl.i32(image[r.x, r.y]) / 10] += 1
    counts.update().rfactor(r.y, u).compute_root().update().parallel(u)
    return [total.realize([4]), counts.realize([26]), lanes.dimensions()]


@program
def rfactor_of_fused_extremes_and_complex_products(hl):
    u, both = hl.Var("u"), hl.RVar("both")
    image, low, place, turned = picture(hl, "int32"), *hl.funcs("low place turned")
    r = hl.RDom([(2, 9), (1, 7)])
    r.where(r.x > r.y)
    value = image[r.x, r.y] * 1000 + r.x * 10 + r.y
    low[()] = (hl.Int(32).max(), 0)
    low[()] = (hl.min(low[()][0], value), low[()][1] + value)
    low.update().fuse(r.x, r.y, both).rfactor(both, u).compute_root()
    place[()] = (hl.Int(32).max(), 0)
    place[()] = (hl.min(place[()][0], value), hl.select(place[()][0] < value, place[()][1], r.x))
    place.update().rfactor(r.y, u).compute_root()
    turned[()] = (hl.u16(1), hl.u16(0))
    (a, b), (c, d) = (turned[()][0], turned[()][1]), (hl.u16(value) | 1, hl.u16(r.x * 2))
    turned[()] = (a * c - b * d, a * d + b * c)
    turned.update().rfactor(r.y, u).compute_root()
    return hl.Pipeline([low, place, turned]).realize([])


@program
def parallel_reductions_that_do_not_race(hl):
    x = hl.Var("x")
    image, spread, counts = picture(hl), *hl.funcs("spread counts")
    r = hl.RDom([(0, 4), (0, 12)])
    spread[x] = x
    row = hl.RDom([(0, 48)])
    spread[2 * row.x] += spread[2 * row.x + 1]
    spread.update().vectorize(row.x, 4).parallel(row.x)
    counts[x] = 0
    counts[hl.i32(image[r.x, r.y]) % 96] += 1
    counts.update().atomic().parallel(r.y)
    return hl.Pipeline([spread, counts]).realize([96])


@program
def undefined_values_leave_memory_alone(hl):
    x, result = hl.Var("x"), hl.Func()
    result[x] = hl.undef(hl.Int(32))
    result[x] = hl.select(x % 2 == 0, result[x] * 10, hl.undef(hl.Int(32)))
    values = hl.Buffer(np.arange(9, dtype=np.int32))
    result.realize(values)
    return values


@program
def callables_take_positions_names_and_queries(hl):
    x = hl.Var("x")
    given, shift, result = hl.ImageParam(hl.Int(32), 1, "given"), hl.Param(hl.Int(32), "shift"), hl.Func("shifted")
    result[x] = given[x + shift] + picture(hl)[x, 0]
    function = result.compile_to_callable([shift, given])
    first, second = np.zeros(5, np.int32), np.zeros(5, np.int32)
    function(2, np.arange(9, dtype=np.int32), first)
    function(given=np.arange(9, dtype=np.int32), shift=4, shifted=second)
    query = hl.Buffer.make_bounds_query(hl.Int(32), [1])
    function(3, query, hl.Buffer.make_bounds_query(hl.Int(32), [7]))
    return [first, second, query.dim(0).min(), query.dim(0).extent()]


@program
def inferred_input_bounds_obey_constraints(hl):
    x, y = hl.vars("x y")
    given, result = hl.ImageParam(hl.Float(32), 2, "given"), hl.Func()
    result[x, y] = given[x - 2, 2 * y] + given[x + 3, y]
    result[x, y] *= 2
    result.update().vectorize(x, 4, hl.TailStrategy.RoundUp)
    written = result.output_buffer()
    written.dim(0).set_min(0)
    given.dim(0).set_bounds(given.dim(1).min() - 7, written.dim(0).extent() + given.dim(1).extent())
    query = hl.Buffer.make_bounds_query(hl.Float(32), [7, 8])
    query.set_min([2, 3])
    result.infer_input_bounds(query)
    return [[(each.dim(d).min(), each.dim(d).extent()) for d in (0, 1)] for each in (given.get(), query)]


@program
def interleaved_layouts(hl):
    x, y, c = hl.vars("x y c")
    given, result = hl.ImageParam(hl.UInt(8), 3), hl.Func()
    result[x, y, c] = given[x, y, 2 - c]
    given.dim(0).set_stride(hl.Expr())
    result.output_buffer().dim(0).set_stride(3).dim(2).set_stride(1).set_bounds(0, 3)
    result.reorder(c, x, y).bound(c, 0, 3).unroll(c).vectorize(x, 4)
    given.set(picture(hl, shape=(3, 4, 9)))
    interleaved = hl.Buffer.make_interleaved(hl.UInt(8), 9, 4, 3)
    result.realize(interleaved)
    return interleaved


@program
def memoized_and_fused_stages(hl):
    x, y = hl.vars("x y")
    scale, table, first, second, result = hl.Param(hl.Int(32), 3), *hl.funcs("table first second result")
    table[x] = x * scale
    first[x, y], second[x, y] = table[x] + y, table[y] - x
    result[x, y] = first[x, y] * second[x + 1, y]
    table.compute_root().memoize()
    first.compute_root()
    second.compute_root().compute_with(first, y)
    result.prefetch(first, y, y, 2)
    before = [result.realize([6, 5]), result.realize([6, 5])]
    scale.set(-1)
    return [*before, result.realize([6, 5])]


@program
def questions_about_the_target(hl):
    result = hl.Func()
    result[()] = (
        hl.target_bits(),
        hl.target_arch_is(hl.TargetArch.Hexagon),
        hl.target_os_is(hl.get_host_target().os),
        hl.target_has_feature(hl.TargetFeature.CUDA),
    )
    return result.realize([])


@program
def introspection(hl):
    x, y = hl.vars("x y")
    gain, given, r = hl.Param(hl.Float(32), "gain"), hl.ImageParam(hl.UInt(8), 2, "given"), hl.RDom([(3, 4)], "r")
    result = hl.Func("inspected")
    result[x, y] = (given[x, y] * gain, x)
    result[r.x, y] = (0.5, y)
    arguments = [(each.name, each.kind.name, each.dimensions, str(each.type)) for each in result.infer_arguments()]
    return [
        arguments,
        [result.outputs(), result.num_update_definitions(), list(map(str, result.types())), len(result[x, y])],
        [result.rvars()[0].name(), len(result.update_args())],
        [result.update().name(), result.update().dump_argument_list(), repr(x), repr(given), repr(gain)],
    ]


def two_stages(hl, source):
    x, y = hl.vars("x y")
    padded, first, second = hl.BoundaryConditions.repeat_edge(source), *hl.funcs("first second")
    first[x, y] = padded[x - 1, y] + padded[x, y + 1]
    second[x, y] = first[x + 1, y] * first[x, y - 1]
    return x, y, first, second


def is_refused(hl, run):
    try:
        run()
    except hl.HalideError:
        return True
    return False


@program
def partition_controls_and_kinds_of_memory(hl):
    image, results = picture(hl, "int32"), []
    for partition, memory in [
        (lambda f, x, y: f.always_partition([x, y]), hl.MemoryType.Register),
        (lambda f, x, y: f.never_partition_all(), hl.MemoryType.Stack),
        (lambda f, x, y: f.partition(x, hl.Partition.Always), hl.MemoryType.Heap),
    ]:
        x, y, first, second = two_stages(hl, image)
        first.compute_at(second, x).store_in(memory).unroll(x).unroll(y)
        results.append(partition(second, x, y).realize([21, 13]))
    return results


@program
def extents_and_alignment_are_checked_at_the_call(hl):
    given, memory = hl.ImageParam(hl.Int(32), 2), np.arange(100, dtype=np.int32)
    x, _, _, result = two_stages(hl, given)
    given.set_host_alignment(64).dim(0).set_extent(16)
    result.vectorize(x, 8).output_buffer().dim(0).set_extent(given.dim(0).extent())
    start = -memory.ctypes.data % 64 // 4
    memory -= start
    aligned, shifted = (hl.Buffer(memory[at : at + 64].reshape(4, 16)) for at in (start, start + 1))
    given.set(aligned)
    outcomes = [result.realize([16, 4]), is_refused(hl, lambda: result.realize([15, 4]))]
    given.set(shifted)
    return [*outcomes, is_refused(hl, lambda: result.realize([16, 4]))]


@program
def stages_computed_together_under_each_alignment(hl):
    image, results = picture(hl, "int32"), []
    for alignment in (hl.LoopAlignStrategy.AlignStart, hl.LoopAlignStrategy.AlignEnd):
        x, y, first, _ = two_stages(hl, image)
        other = hl.lambda_func(x, y, x - y)
        result = hl.lambda_func(x, y, first[x, y + 3] + other[x - 2, y])
        other.compute_root().compute_with(first.compute_root(), y, alignment)
        results.append(result.realize([9, 9]))
    return results


@pytest.mark.filterwarnings("ignore:Update definition")
@pytest.mark.parametrize("source", PROGRAMS)
def test_gives_what_halide_gives(source):
    assert_agrees_with_halide(source)
