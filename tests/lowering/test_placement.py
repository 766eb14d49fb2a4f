"""What is computed where, and how much memory it takes. Stores are counted by tracing them."""

import numpy as np
import pytest

import forgeline as fl
from forgeline.ir.interpreter import run_module
from forgeline.ir.stmt import Allocate, For
from tests.support.lowering import assert_computes, lowered, pixels, scheduled, statements

x, y, xo, xi, yo, yi = fl.vars("x y xo xi yo yi")


def stores(output, shape, *arguments):
    """How many stores each traced Func makes."""
    events = run_module(scheduled(output), [*arguments, np.zeros(shape, np.int32)]).events
    names = [event.func for event in events if event.event == "store"]
    return {name: names.count(name) for name in names}


def sizes(output):
    return {each.name: each.size.data for each in statements(lowered(output).body, Allocate)}


def column_sums(count):
    stages = [fl.Func("f0")]
    stages[0][x, y] = x + y * y
    for number in range(1, count):
        stages.append(fl.Func(f"f{number}"))
        stages[-1][x, y] = stages[-2][x, y] + stages[-2][x, y + 1] + stages[-2][x, y + 2]
    expected = np.arange(5) + np.arange(18 + 2 * count)[:, None] ** 2
    for _ in range(1, count):
        expected = expected[:-2] + expected[1:-1] + expected[2:]
    return stages, expected.astype(np.int32)


def test_every_stage_of_a_sliding_chain_is_computed_once_in_four_rows():
    (*inner, last), expected = column_sums(6)
    last.bound(x, 0, 5)
    for stage in inner:
        stage.store_root().compute_at(last, y)
    assert_computes(last, [], expected)
    assert set(sizes(last).values()) == {4 * 5}
    for stage in inner:
        stage.trace_stores()
    assert stores(last, (20, 5)) == {f"f{n}": 5 * (30 - 2 * n) for n in range(5)}


def test_a_window_slides_along_two_loops():
    f, g = fl.Func("f"), fl.Func("g")
    f[x, y] = x * y
    g[x, y] = f[x, y] + f[x + 1, y + 1]
    f.store_root().compute_at(g, x)
    rows, columns = np.indices((6, 7), np.int32)
    assert_computes(g, [], rows * columns + (rows + 1) * (columns + 1))
    f.trace_stores()
    assert stores(g, (6, 7)) == {"f": 7 * 8}


@pytest.mark.parametrize(("row", "count"), [(lambda y: 30 - y, 21), (lambda y: y // 2 + 2 * (y % 2), 13)])
def test_a_window_slides_backwards_and_under_upsampling(row, count):
    f, g = fl.Func("f"), fl.Func("g")
    f[y] = y * y
    g[y] = f[row(y)] + f[row(y) + 1]
    f.store_root().compute_at(g, y)
    rows = row(np.arange(20, dtype=np.int32))
    assert_computes(g, [], rows**2 + (rows + 1) ** 2)
    f.trace_stores()
    assert stores(g, 20) == {"f": count}


def test_what_feeds_a_sliding_func_is_computed_only_for_its_new_rows():
    source, f, g = fl.Func("source"), fl.Func("f"), fl.Func("g")
    source[y] = y
    f[y] = source[y] * 2
    g[y] = f[y] + f[y + 4]
    source.compute_at(g, y).trace_stores()
    f.store_root().compute_at(g, y)
    assert stores(g, 10) == {"source": 14}


def test_a_fold_that_is_too_small_fails_the_call():
    (f, g), _ = column_sums(2)
    f.store_root().compute_at(g, y).fold_storage(y, 2)
    with pytest.raises(fl.ForgelineError, match=r"fold factor \(2\) of dimension y of f0 is too small"):
        g.realize([4, 4])


def test_hoisted_storage_is_allocated_once_at_its_largest():
    (f, g), expected = column_sums(2)
    g.bound(x, 0, 5).split(y, yo, yi, 6, fl.TailStrategy.GuardWithIf)
    f.compute_at(g, yo).hoist_storage_root()
    module = assert_computes(g, [], expected)
    assert [each.size.data for each in module.body if isinstance(each, Allocate)] == [8 * 5]


def test_a_func_that_is_not_selected_is_not_computed():
    wanted, f, g = fl.Param(fl.Bool(), "wanted"), fl.Func("f"), fl.Func("g")
    f[x] = x
    g[x] = fl.select(wanted, f[x], 7)
    f.compute_root().trace_stores()
    assert (stores(g, 4, True), stores(g, 4, False)) == ({"f": 4}, {})


def test_a_memoized_func_is_computed_again_only_for_new_arguments(capsys):
    scale, f, g = fl.Param(fl.Int(32), "scale"), fl.Func("f"), fl.Func("g")
    f[x] = fl.print_when(x == 0, x * scale)
    g[x] = f[x] + 1
    f.compute_root().memoize()
    for value, size, runs in ((2, 4, 1), (2, 4, 0), (3, 4, 1), (2, 4, 0), (2, 5, 1)):
        scale.set(value)
        np.testing.assert_array_equal(g.realize([size]), np.arange(size) * value + 1)
        assert capsys.readouterr().out.count("\n") == runs


def test_funcs_computed_with_each_other_share_a_loop_and_a_producer():
    source, f, g, h = (fl.Func(name) for name in ("source", "f", "g", "h"))
    source[x, y] = x + 10 * y
    f[x, y], g[x, y] = source[x, y] + 1, source[x, y] * 2
    h[x, y] = f[x, y] + g[x, y + 1]
    f.compute_root()
    g.compute_root().compute_with(f, y)
    source.compute_at(f, y)
    rows, columns = np.indices((4, 3), np.int32)
    module = assert_computes(h, [], 3 * columns + 30 * rows + 21)
    assert (
        sum(".y" in loop.name and not loop.name.startswith(("h", "source")) for loop in statements(module.body, For))
        == 1
    )


def test_a_where_clause_limits_what_is_asked_of_an_input():
    source, f, r = fl.ImageParam(fl.Int(32), 1, "image"), fl.Func("f"), fl.RDom([(0, 4)])
    r.where(4 * x + r.x < source.width())
    f[x] += source[4 * x + r.x]
    data = pixels(10)
    assert_computes(f, [data], np.pad(data, (0, 2)).reshape(3, 4).sum(axis=1, dtype=np.int32))


def test_a_specialization_for_wide_outputs_leaves_narrow_ones_legal():
    f = fl.Func("f")
    f[x] = x
    f.specialize(f.output_buffer().width() >= 8).vectorize(x, 8)
    for width in (3, 11):
        assert_computes(f, [], np.arange(width, dtype=np.int32))


def test_the_range_of_a_stored_index_sizes_the_table_that_it_reads():
    source, index, table, f = fl.ImageParam(fl.Int(32), 1, "image"), fl.Func("index"), fl.Func("table"), fl.Func("f")
    index[x], table[x] = fl.clamp(source[x], 10, 19), x * x
    f[x] = table[index[x]]
    index.compute_root()
    table.compute_root()
    data = pixels(9)
    assert_computes(f, [data], np.clip(data, 10, 19) ** 2)
    assert sizes(f)["table"] == 10


def test_an_offset_read_from_an_input_decides_bounds_and_is_itself_checked():
    offsets, source, f = fl.ImageParam(fl.Int(32), 1, "offsets"), fl.ImageParam(fl.Int(32), 1, "source"), fl.Func("f")
    shifted = fl.lambda_func(x, source[x] * 2).compute_root()
    f[x] = shifted[x + offsets[1]]
    call, data, output = f.compile_to_callable([offsets, source]), pixels(9), np.zeros(4, np.int32)
    call(np.array([0, 5], np.int32), data, output)
    np.testing.assert_array_equal(output, data[5:] * 2)
    with pytest.raises(fl.ForgelineError, match="source is accessed at 9"):
        call(np.array([0, 6], np.int32), data, output)
    with pytest.raises(fl.ForgelineError, match="offsets is accessed at 1"):
        call(np.array([0], np.int32), data, output)


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        (lambda f, g, h: f.compute_at(g.compute_root(), x), r"invalid location.*h uses it.*compute_at\(h, y\)"),
        (lambda f, g, h: f.compute_at(h, xi), "invalid location: h's loop over xi"),
        (lambda f, g, h: f.compute_at(h, y).store_at(h, x), "stored at an invalid location"),
        (lambda f, g, h: f.store_root().compute_at(h.parallel(y), x), "stored outside the parallel loop"),
        (lambda f, g, h: f.store_root(), "is inlined and so has no storage"),
        (lambda f, g, h: f.vectorize(x, 4), "because the function is scheduled inline"),
        (lambda f, g, h: g.compute_root().compute_with(f.compute_root(), y), "must not depend on each other"),
    ],
)
def test_an_illegal_placement_is_refused_with_its_line(schedule, message):
    f, g, h = fl.funcs("f g h")
    f[x, y] = x + y
    g[x, y] = f[x, y] + 1
    h[x, y] = f[x, y] + g[x, y]
    schedule(f, g, h)
    with pytest.raises(fl.ForgelineError, match=message) as refusal:
        lowered(h)
    assert refusal.value.site.line == schedule.__code__.co_firstlineno


def test_an_unbounded_access_names_the_func_that_makes_it():
    source, table, near, far = fl.ImageParam(fl.Int(32), 1, "image"), fl.Func("table"), fl.Func("near"), fl.Func("far")
    table[x] = x
    near[x] = table[x + 1]
    far[x] = table[source[x]] + near[x]
    table.compute_root()
    near.compute_root()
    with pytest.raises(fl.ForgelineError, match="table is accessed over an unbounded domain in dimension 0 by far"):
        lowered(far)


def test_inlining_that_explodes_is_refused(monkeypatch):
    monkeypatch.setattr("forgeline.lang.pipeline.lowering.inline.MOST_INLINED_CALLS", 500)
    stage = fl.lambda_func(x, x)
    for _ in range(40):
        stage = fl.lambda_func(x, stage[2 * x] + stage[2 * x + 1])
    with pytest.raises(fl.ForgelineError, match="expands more than 500 calls"):
        lowered(stage)


@pytest.mark.parametrize(
    ("count", "is_specialized", "message"),
    [(200, False, "more than 128 loops"), (30, True, "limit of 4,096 loop nests")],
)
def test_a_nest_that_is_too_deep_or_too_large_is_refused_before_it_is_built(count, is_specialized, message):
    stage = fl.lambda_func(x, x)
    for _ in range(count):
        inner, stage = stage, fl.lambda_func(x, stage[x] + 1)
        inner.compute_at(stage, x)
        if is_specialized:
            stage.specialize(fl.Param(fl.Bool()))
    with pytest.raises(fl.ForgelineError, match=message):
        scheduled(stage)


def test_splits_whose_product_overflows_are_refused():
    f = fl.lambda_func(x, x).split(x, x, xi, 1 << 16).split(x, x, yi, 1 << 16)
    with pytest.raises(fl.ForgelineError, match="would cover 4,294,967,296 points"):
        scheduled(f)
