import numpy as np
import pytest

import forgeline as fl
from forgeline.ir.stmt import Allocate, For, LoopKind
from tests.support.lowering import assert_computes, pixels, scheduled, statements

x, y = fl.vars("x y")


def automatic(func):
    pipeline = fl.Pipeline(func)
    pipeline.apply_autoscheduler(fl.get_host_target(), fl.AutoschedulerParams("auto"))
    return pipeline


def test_a_stencils_producer_and_a_table_are_stored_and_the_rest_is_inlined():
    image = fl.ImageParam(fl.UInt(8), 2, "image")
    table, wide, across, down, output = fl.funcs("table wide across down output")
    table[x] = fl.i32(fl.sqrt(fl.f32(x * x)))
    wide[x, y] = fl.i32(image[x, y])
    across[x, y] = wide[x, y] + wide[x + 1, y]
    down[x, y] = across[x, y] + across[x, y + 1]
    output[x, y] = table[fl.u16(down[x, y])]
    data, pipeline = pixels(20, 38, dtype=np.uint8), automatic(output)
    rows = data[:, :-1].astype(np.int32) + data[:, 1:]
    assert_computes(pipeline, [data], rows[:-1] + rows[1:])
    body = scheduled(pipeline).body
    assert {each.name for each in statements(body, Allocate)} == {"table", "across"}
    assert {LoopKind.VECTORIZED, LoopKind.PARALLEL} <= {loop.kind for loop in statements(body, For)}


def test_a_func_with_a_schedule_keeps_it():
    f, g = fl.funcs("f g")
    f[x, y] = x + y
    g[x, y] = f[x, y] + f[x + 1, y]
    f.compute_at(g, y)
    assert {loop.kind for loop in statements(scheduled(automatic(g)).body, For)} == {LoopKind.SERIAL}


def test_halides_names_select_ours_and_say_so():
    with pytest.warns(UserWarning, match="'Adams2019' is Halide's"):
        fl.Pipeline(fl.lambda_func(x, x)).apply_autoscheduler(fl.get_host_target(), fl.AutoschedulerParams("Adams2019"))
