"""Writing a table, choosing one for a target, and the library that several shapes give."""

import ctypes
import math
import random
import tomllib
from typing import Annotated

import numpy as np
import pytest

import forgeline as fl
from forgeline import In, Tensor
from forgeline.codegen.jit import load
from forgeline.contract.catalog import Catalog
from forgeline.contract.host import host_target
from forgeline.contract.params import read_param_file
from forgeline.contract.target import Target
from forgeline.contract.tuned import selector_for, table_for
from forgeline.driver.compile import compile_definition
from forgeline.driver.tuned import define_tuned, tuning_digest
from forgeline.lang import registry
from forgeline.lang.definition import Definition
from forgeline.run.callable import jit
from forgeline.run.glue import start_glue
from forgeline.run.runtime_library import runtime_symbols
from forgeline.tune.tuned_file import check_replaceable, write_table

NAME = "a.tuned.toml"
AVX2, AVX512, H100 = "x86-64-linux-avx2", "x86-64-linux-avx512_skylake", "x86-64-linux-avx2-cuda-sm_90"


def shape(params, **extents):
    return {"given": [], "extents": extents, "scalars": {}, "params": params}


def write(folder, target, *shapes):
    selector = selector_for(Target.parse(target), 90 if "cuda" in target else None)
    write_table(folder, NAME, selector, {"target": target, "hardware": 'a "é"\n\x7f', "definition": "0"}, shapes)


def read(folder, target):
    catalog = Catalog()
    platform = catalog.get(target)
    table = table_for(read_param_file(folder / NAME, NAME, catalog).tuned, platform, platform.targets()[0])
    return table and [each["params"] for each in table.shapes]


def test_each_target_takes_one_whole_table_and_writing_keeps_the_others(tmp_path):
    (tmp_path / NAME).write_text("by_hand = 1\n[target.arm]\nin.type = 'uint8'\n")
    gpu = {"orders": [[1, 0], [0]], "autoscheduler.f$1.rows": "auto", "scale": 1e-7, "on": True}
    write(tmp_path, AVX2, shape({"rows": 1}))
    write(tmp_path, H100, shape(gpu, x=[1]), shape({**gpu, "on": False}, x=[9]))
    write(tmp_path, AVX2, shape({"rows": 2, "lanes": 4}))
    assert read(tmp_path, AVX512) == [{"rows": 2, "lanes": 4}]
    write(tmp_path, AVX512, shape({"rows": 3}))
    assert read(tmp_path, AVX512) == [{"rows": 3}]
    assert read(tmp_path, H100) == [gpu, {**gpu, "on": False}]
    assert read(tmp_path, f"{AVX2}-cuda-sm_80") is read(tmp_path, "x86-64-linux") is None
    document = tomllib.loads((tmp_path / NAME).read_text(encoding="utf-8"))
    assert (document["by_hand"], document["target"]["arm"]) == (1, {"in": {"type": "uint8"}})
    with pytest.raises(fl.ForgelineError, match=r"a.tuned.toml:\d+: .*'in' is not a tunable"):
        check_replaceable(tmp_path, NAME, "arm", ["rows"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("format = 1", "format = 2", "later Forgeline"), ("extents", "gone", "damaged"), ("[4]", "['x']", "damaged")],
)
def test_a_record_that_cannot_be_read_names_its_table(tmp_path, old, new, message):
    write(tmp_path, AVX2, shape({"rows": 1}, x=[4]))
    (tmp_path / NAME).write_bytes((tmp_path / NAME).read_bytes().replace(old.encode(), new.encode()))
    with pytest.raises(fl.ForgelineError, match=rf"^a.tuned.toml:3: .*{message}.*\[target.x86-64-avx2\]"):
        read(tmp_path, AVX2)


@pytest.fixture
def telltale():
    """Its output says which variant ran, as no real tunable's may."""
    with registry.fresh_job():

        @fl.generator(name="telltale")
        class Telltale:
            offset = fl.GeneratorParam(0)
            output = fl.OutputBuffer(fl.Int(32), 2)

            def generate(self):
                x, y, xi, yi = fl.vars("x y xi yi")
                mark = fl.register_tunable("mark", fl.IntegerFragment(0, 9))
                if mark == 9:
                    raise ValueError("nine does not fit")
                self.output[x, y] = mark + self.offset
                if self.target().has_gpu_feature():
                    self.output.gpu_tile(x, y, xi, yi, 8, 8, fl.TailStrategy.GuardWithIf)

        yield registry.find("telltale")


def tuned(entry, target, shapes, params=None, measured=None):
    measured, params = measured or target, params or {}
    digest = tuning_digest([entry.define(measured, {}, {}, each["params"]) for each in shapes])
    table = {"shapes": shapes, "digest": digest, "target": str(measured), "params": params}
    definition, stale = define_tuned(entry, target, params, {}, table)
    return Definition.loads(*definition.dumps()), stale


@pytest.mark.parametrize("target", ["host", "host-cuda_emulated"])
def test_a_call_runs_the_variant_of_the_nearest_shape(telltale, target):
    marks = {(4, 5): 1, (70, 3): 2, (3, 90): 3, (60, 50): 1}
    definition, _ = tuned(
        telltale, Target.parse(target), [shape({"mark": m}, output=size) for size, m in marks.items()]
    )
    function, draw = jit(definition, "telltale"), random.Random(0)
    for size in [*marks, *((draw.randint(1, 99), draw.randint(1, 99)) for _ in range(30))]:
        output = np.zeros(size[::-1], np.int32)
        function(output)
        nearest = min(marks, key=lambda own: sum(abs(math.log(a / b)) for a, b in zip(own, size, strict=True)))
        assert (output == marks[nearest]).all(), size


def test_a_buffer_that_cannot_be_read_is_reported_and_not_read(telltale):
    definition, _ = tuned(telltale, host_target(), [shape({"mark": m}, output=[1, 10**m]) for m in (1, 2)])
    start_glue()
    library = load(compile_definition(definition, "telltale")["object"], runtime_symbols())
    function = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(library.address("telltale"))
    scalar = fl.Buffer.make_scalar(fl.Int(32))
    assert (function(None), function(scalar._get_raw_halide_buffer_t())) == (-12, -43)


@pytest.mark.parametrize("platform", ["linux-armv7", "wasm32-wasi", "windows-x86_64"])
def test_variants_compile_for_other_platforms(telltale, platform):
    target = Catalog().get(platform).targets()[0]
    definition, _ = tuned(telltale, target, [shape({"mark": m}, output=[1, 10**m]) for m in (1, 2)])
    assert b"id_s01" in compile_definition(definition, "telltale", emit=["assembly"])["assembly"]


def test_a_function_chooses_by_its_integer_arguments():
    @fl.function
    def which(values: Annotated[Tensor, In(fl.Int(32), "count")], steps: Annotated[int, fl.Int(64)]) -> int:
        return fl.register_tunable("mark", fl.IntegerFragment(0, 9))

    shapes = [{**shape({"mark": m}, values=[3]), "scalars": {"steps": 1000**m}} for m in (1, 4)]
    function = jit(tuned(which._fl_entry, host_target(), shapes)[0], "which")
    assert [function(np.zeros(3, np.int32), steps) for steps in (-5, 10**7, 10**8, 2**62)] == [1, 1, 4, 4]


def test_a_table_is_stale_only_if_the_definition_that_was_measured_has_changed(telltale):
    shapes, here = [shape({"mark": 3})], Target.parse(AVX512)
    assert not tuned(telltale, here, shapes, measured=Target.parse(AVX2))[1]
    overridden, stale = tuned(telltale, here, shapes, {"mark": 5})
    assert not stale
    assert overridden.identity == telltale.define(here, {"mark": 5}).identity
    assert "has changed" in tuned(telltale, here, shapes, {"offset": 1})[1]


def test_values_that_no_longer_work_cost_a_warning_and_not_the_build(telltale):
    table = {"shapes": [shape({"mark": 77, "gone": 1})], "digest": "0", "target": AVX2, "params": {}}
    definition, stale = define_tuned(telltale, Target.parse(AVX2), {}, {}, table)
    assert "nine does not fit" in stale
    assert definition.params["mark"] == 0
