"""Configs, tunables, and what `ref` mode makes of them."""

import linecache

import numpy as np
import pytest

import forgeline as fl
from forgeline.lang import tile as tl
from forgeline.lang.definition import Definition
from forgeline.lang.tile import visit
from forgeline.lang.tile.printer import format_program
from generators.tiles.products import matmul
from tests.support.tiles import define, given, numbers, result, unset

FLOATS = dict.fromkeys(("a.type", "b.type", "out.type"), "float32")


def settings_kernel(**options):
    @tl.kernel(**options)
    def settings(out: result("n")):
        count = tl.register_tunable("count", tl.PowerOfTwoFragment(4, 64, 8))
        weight = tl.register_tunable("weight", tl.EnumFragment([0.5, 2.0]))
        is_on = tl.register_tunable("is_on", tl.BooleanFragment())
        assert (type(count), type(weight), type(is_on)) == (int, float, bool)
        shared = tl.register_block_size(4, 100)
        for t in tl.tile(1):
            out[t] = t.block_size
            for place, value in enumerate([shared, count, weight, is_on], 1):
                out[place] = value

    return settings


def settings(run, **keywords):
    out = unset(5)
    run(out, **keywords)
    return out.tolist()


def test_a_config_gives_block_sizes_in_order_of_appearance_and_tunables_by_name():
    kernel, config = settings_kernel(), tl.Config(block_sizes=[128, 2], count=16, weight=2, is_on=True)
    assert settings(kernel, config=config) == settings(kernel.ref, config=config) == [2, 128, 16, 2, 1]
    assert (config.block_sizes, config.num_warps, config["count"]) == ([128, 2], None, 16)


def test_ref_has_defaults_and_clamps():
    kernel = settings_kernel()
    assert settings(kernel.ref) == [1, 100, 8, 0.5, 0]
    assert settings(kernel.ref, config={"block_sizes": [1, 4], "count": 1000}) == [4, 4, 64, 0.5, 0]


def test_params_win_over_the_config_in_the_source():
    kernel = settings_kernel(config=tl.Config(block_sizes=[8, 8], count=32, reduction_loops=[]))
    params = define(kernel, count=4).params
    assert (params["block_sizes"], params["count"]) == ([8, 8], 4)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"count": 128}, "param 'count' must be a power of two from 4 to 64, but was given 128"),
        ({"block_sizes": [256, 4]}, r"'block_sizes\[0\]' must be a power of two from 4 to 128, but was given 256"),
        ({"block_sizes": [4, 24]}, r"'block_sizes\[1\]' must be a power of two"),
        ({"block_sizes": [4]}, "param 'block_sizes' must be a list of 2"),
        ({"block_sizes": 4}, "param 'block_sizes' must be a list"),
        ({"num_warps": 64}, "param 'num_warps' must be a power of two from 1 to 32"),
        ({"cuont": 8}, "did you mean 'count'"),
    ],
)
def test_a_build_refuses_a_config_that_is_out_of_range(params, message):
    with pytest.raises(fl.HalideError, match=message):
        define(settings_kernel(), **params)


@pytest.mark.parametrize("target", ["host", "host-cuda"])
def test_a_config_that_cannot_fit_fails_at_build_time_saying_why(target):
    with pytest.raises(fl.HalideError, match=r"block_sizes|block size") as caught:
        matmul.compile_to_callable(target, FLOATS | {"block_sizes": [1 << 16] * 3})
    assert caught.value.site.file.endswith("products.py")


def test_each_key_reaches_the_program_and_the_defaults_can_be_written_back():
    config = tl.Config(block_sizes=[16, 32, 8], loop_orders=[[1, 0]], l2_groupings=[4], num_warps=2, num_stages=3)
    program = define(matmul, "host-cuda", **FLOATS, **config).body
    outer, inner = (each for each in visit.walk(program.body) if hasattr(each, "ranges"))
    assert [each.axis.size.data for each in (*outer.ranges, *inner.ranges)] == [16, 32, 8]
    assert (outer.order, outer.l2_grouping, program.num_warps, program.num_stages) == ((1, 0), 4, 2, 3)
    for target in ("host", "host-cuda"):
        default = define(matmul, target, **FLOATS)
        assert define(matmul, target, **default.params).identity == default.identity


def test_a_definition_holds_no_lines_and_survives_being_written():
    def make(padding):
        namespace, source = {"tl": tl, "given": given, "result": result}, "\n" * padding + SOURCE
        name = f"moved{padding}.py"
        linecache.cache[name] = len(source), None, source.splitlines(True), name
        exec(compile(source, name, "exec"), namespace)
        return define(namespace["make"]())

    first, moved = make(0), make(3)
    assert first.dumps()[0] == moved.dumps()[0] and first.dumps()[1] != moved.dumps()[1]
    assert format_program(Definition.loads(*first.dumps()).body) == format_program(first.body)


SOURCE = """
def make():
    @tl.kernel
    def kernel(x: given("m n"), ids: given("m", "int32"), out: result("m")):
        for t in tl.tile(x.shape[0]):
            out[t] = x[ids[t], :].sum(1)
    return kernel
"""


def test_ref_shows_a_mistake_between_tiles_only_when_given_block_sizes():
    @tl.kernel
    def forgets_to_accumulate(x: given("n"), out: result("1")):
        for _ in tl.grid(1):
            total = 0.0
            for t in tl.tile(x.shape[0]):
                total = x[t].sum()
            out[0] = total

    x, out = numbers(10), unset(1)
    forgets_to_accumulate.ref(x, out)
    assert out[0] == pytest.approx(x.sum())
    for run in (forgets_to_accumulate.ref, forgets_to_accumulate):
        run(x, out, config=tl.Config(block_sizes=[4]))
        assert out[0] == pytest.approx(x[8:].sum())


def test_a_call_takes_its_types_from_the_arrays_and_its_params_by_keyword():
    a, b = numbers(5, 3), numbers(3, 4)
    out = unset(5, 4, dtype=np.float64)
    matmul(a, b, out, relu=True, block_sizes=[4, 4, 4])
    np.testing.assert_allclose(out, (a @ b).clip(0), 1e-5)
    matmul(a, scale=-2, b=b, out=out, relu=True, block_sizes=[4, 4, 4])
    np.testing.assert_allclose(out, (-2 * a @ b).clip(0), 1e-5)
