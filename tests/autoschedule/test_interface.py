"""How the autoscheduler is asked for, what it tells, and what it leaves alone."""

import os
import subprocess
import sys
import warnings

import numpy as np
import pytest

import forgeline as fl
from forgeline.contract.target import Target
from forgeline.driver.compile import compile_definition
from forgeline.ir.printer import format_module
from forgeline.ir.stmt import Allocate, For, LoopKind
from forgeline.lang import registry
from tests.support.lowering import assert_computes, pixels, scheduled, statements

x, y = fl.vars("x y")


def apply(pipeline, target="host", name="auto", **knobs):
    return pipeline.apply_autoscheduler(fl.Target(target), fl.AutoschedulerParams(name, knobs))


def box_blur():
    image = fl.ImageParam(fl.Int(32), 2, "image")
    across, down = fl.funcs("across down")
    across[x, y] = sum(image[x + step, y] for step in range(5))
    down[x, y] = sum(across[x, y + step] for step in range(5))
    down.set_estimates([(0, 2000), (0, 2000)])
    return across, down


def box_sums(data):
    return np.lib.stride_tricks.sliding_window_view(data, (5, 5)).sum((2, 3), dtype=np.int32)


def normalized_product():
    """It needs an rfactor, wrappers of a Func and of an input, and Vars with no names."""
    a, b = fl.ImageParam(fl.Float(32), 2), fl.ImageParam(fl.Float(32), 2)
    i, j, k, every = fl.Var(), fl.Var(), fl.RDom([(0, 256)]), fl.RDom([(0, 256), (0, 512)])
    product, result = fl.Func(), fl.Func('it\'s "quoted"\n')
    product[i, j] += a[k, j] * b[k, i]
    result[i, j] = product[i, j] / fl.maximum(product[every.x, every.y])
    return fl.Pipeline(result.set_estimates([(0, 256), (0, 512)]))


@pytest.mark.parametrize("target", ["host", "host-cuda"])
def test_pasting_the_source_gives_the_same_code(target):
    applied, pasted, names = normalized_product(), normalized_product(), {}
    source = apply(applied, target).schedule_source
    assert ".rfactor(" in source and ".in_(" in source
    exec(source, names)
    names["apply_schedule"](pasted)
    assert format_module(scheduled(pasted, target)) == format_module(scheduled(applied, target))


def test_the_schedule_depends_on_no_hash_seed_and_no_earlier_work():
    code = "from tests.autoschedule.test_interface import *; print(apply(normalized_product()).schedule_source, end='')"
    child = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | {"PYTHONHASHSEED": "7"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert child.stdout == apply(normalized_product()).schedule_source


def define_generator(**params):
    with registry.fresh_job(()):

        @fl.generator(name="boxes")
        class Boxes(fl.Generator):
            input = fl.InputBuffer(fl.Int(32), 2)
            output = fl.OutputBuffer(fl.Int(32), 2)

            def generate(self):
                assert self.using_autoscheduler()
                across = fl.Func("across")
                across[x, y] = sum(self.input[x + step, y] for step in range(5))
                self.output[x, y] = sum(across[x, y + step] for step in range(5))
                self.output.set_estimates([(0, 2000), (0, 2000)])

        return registry.find("boxes").define(Target.parse("host"), {"autoscheduler": "auto", **params})


def test_a_generators_schedule_is_emitted_as_python():
    text = compile_definition(define_generator(), "boxes", emit=["schedule"])["schedule"].decode()
    names = {}
    exec(text, names)
    assert callable(names["apply_schedule"]) and "across.compute_at(output" in text


def test_the_tuner_is_offered_knobs_that_change_the_schedule():
    plain = define_generator()
    knobs = {knob.name: knob for knob in plain.space.knobs if knob.choices}
    assert {"autoscheduler.fusion", "autoscheduler.output.height", "autoscheduler.across.compute"} <= knobs.keys()
    assert "across.compute_root()" in define_generator(**{"autoscheduler.across.compute": "root"}).body.script
    assert "across" not in define_generator(**{"autoscheduler.across.compute": "inline"}).body.script
    assert "x_lane, 2," in define_generator(**{"autoscheduler.output.lanes": 2}).body.script
    assert define_generator(**{name: knob.default for name, knob in knobs.items()}).identity == plain.identity


def test_a_bad_knob_is_refused_and_a_stale_one_is_noted():
    with pytest.raises(fl.ForgelineError, match=r"'autoscheduler\.parallelism' must be an int from 1"):
        apply(fl.Pipeline(box_blur()[1]), parallelism=0)
    with pytest.warns(UserWarning, match="has no Func gone"):
        apply(fl.Pipeline(box_blur()[1]), **{"gone.height": 4, "beam_size": 32})


@pytest.mark.parametrize("name", ["Mullapudi2016", "Adams2019", "Li2018", "Anderson2021"])
def test_halides_names_select_ours_and_say_so(name):
    with pytest.warns(UserWarning, match=f"'{name}' is Halide's"):
        source = apply(fl.Pipeline(box_blur()[1]), name=name).schedule_source
    assert source == apply(fl.Pipeline(box_blur()[1])).schedule_source


def test_a_missing_estimate_is_reported_at_the_line_that_declares_it():
    output, line = fl.Func("output"), sys._getframe().f_lineno + 1
    output[x, y] = x + y
    output.set_estimate(x, 0, 100)
    with pytest.raises(fl.ForgelineError, match=rf"test_interface.py:{line}: .*dimension 1 of output.*set_estimates"):
        apply(fl.Pipeline(output))

    taps, line = fl.Param(fl.Int(32), "taps"), sys._getframe().f_lineno
    total = fl.lambda_func(x, fl.sum(x + fl.RDom([(0, taps)]).x)).set_estimates([(0, 100)])
    with pytest.raises(fl.ForgelineError, match=rf"test_interface.py:{line}: .*taps.set_estimate\("):
        apply(fl.Pipeline(total))


def test_a_pipeline_is_scheduled_once():
    pipeline = fl.Pipeline(box_blur()[1])
    apply(pipeline)
    with pytest.raises(fl.ForgelineError, match="scheduled automatically already"):
        apply(pipeline)


def test_a_func_with_a_schedule_keeps_it_and_so_does_its_host():
    across, down = box_blur()
    across.compute_at(down, y)
    pipeline = fl.Pipeline(down)
    apply(pipeline)
    assert {loop.kind for loop in statements(scheduled(pipeline).body, For)} == {LoopKind.SERIAL}


@pytest.mark.parametrize(("directive", "stored"), [("compute_root", ["across"]), ("compute_inline", [])])
def test_a_placement_alone_is_kept_and_the_loops_are_chosen(directive, stored):
    across, down = box_blur()
    getattr(across, directive)()
    pipeline, data = fl.Pipeline(down), pixels(30, 41)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        apply(pipeline)
        assert_computes(pipeline, [data], box_sums(data))
    body = scheduled(pipeline).body
    assert [stmt.name for stmt in body if isinstance(stmt, Allocate)] == stored
    assert {LoopKind.VECTORIZED, LoopKind.PARALLEL} <= {loop.kind for loop in statements(body, For)}
