"""Targets, files, printing, caching and serialisation."""

import ctypes
import subprocess
import sys

import numpy as np
import pytest

import forgeline as fl
from forgeline.contract.resources import runtime_dir
from forgeline.lang import hook
from tests.support.oracle import assert_agrees_with_halide, halide

x, y, xi = fl.vars("x y xi")


def test_targets_answer_as_halides_do():
    def facts(hl):
        features = [each for name, each in sorted(hl.TargetFeature.__members__.items()) if 0 <= int(each) < 101]
        spelt = [str(hl.Target("x86-64-linux").with_feature(each)).split("-")[3] for each in features]
        names = ["x86-64-linux-sse41", "x86-64-linux-avx", "x86-64-osx-avx2-metal", "x86-64-windows-avx512_skylake"]
        names += ["arm-32-android-opencl", "arm-64-ios-large_buffers", "wasm-32-wasmrt", "x86-32-linux-tune_k8-cuda"]
        types = [hl.UInt(8), hl.Float(32), hl.Float(64), hl.Int(64)]
        answers = [
            [
                [str(t), t.arch.name, t.os.name, t.bits, t.processor_tune.name, t.has_gpu_feature()],
                [t.maximum_buffer_size(), t.supports_device_api(hl.DeviceAPI.CUDA), t == hl.Target(str(t))],
                [[t.natural_vector_size(each), t.supports_type(each)] for each in types],
                [t.has_feature(each) for each in features],
            ]
            for t in map(hl.Target, names)
        ]
        texts = ["host", "host-cuda", "x86-64", "cuda-host", "x86-23-linux", "arch_unknown-0-os_unknown", "host-x"]
        return [spelt, answers, list(map(hl.Target.validate_target_string, texts)), repr(hl.Target())]

    assert_agrees_with_halide(facts)


def test_enumerations_have_halides_members_and_numbers():
    for name, theirs in vars(halide()).items():
        if hasattr(theirs, "__members__"):
            ours = {member: int(getattr(getattr(fl, name), member)) for member in theirs.__members__}
            assert ours == {member: int(value) for member, value in theirs.__members__.items()}


def test_importing_the_language_loads_neither_numpy_nor_llvm():
    script = "import sys, forgeline as fl; fl.Func(); print({'numpy', 'llvmlite'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("use", "spared"),
    [("fl.Func()", "script.function"), ("fl.In, fl.Tensor, fl.Float(32), fl.alias, fl.function", "pipeline.func")],
)
def test_one_language_does_not_wait_for_another_to_load(use, spared):
    script = f"import sys, forgeline as fl; {use}; print('forgeline.lang.{spared}' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_a_pipeline_is_compiled_again_only_when_it_changes(monkeypatch):
    compiles, jit = [], hook.jit
    monkeypatch.setattr(hook, "jit", lambda *args: compiles.append(args) or jit(*args))
    table, gain, producer, result = fl.Buffer(np.arange(9, dtype=np.int32)), fl.Param(fl.Int(32), 1), *fl.funcs("p r")
    producer[x] = table[x] * gain
    result[x] = producer[x]
    result.realize([4])
    gain.set(2)
    fl.lambda_func(x, x).vectorize(x, 4)
    assert (list(result.realize([3])), len(compiles)) == ([0, 2, 4], 1)
    producer.compute_root()
    assert (list(result.realize([3])), len(compiles)) == ([0, 2, 4], 2)
    table.set_min([-1])
    assert (list(result.realize([3])), len(compiles)) == ([2, 4, 6], 3)


def test_printing_reaches_pythons_stdout_in_halides_format(capsys):
    def printed(hl):
        i, f = hl.Var("i"), hl.Func()
        f[i] = hl.print_when(i != 1, hl.u8(i), "and 100%", -i, hl.f32(i) / 8, hl.f64(i), i > 0)
        f.realize([3])
        return capsys.readouterr().out

    assert_agrees_with_halide(printed)


def test_the_loop_nest_and_traces_use_the_users_names(capsys):
    producer, result = fl.funcs("producer result")
    producer[x, y] = x + y
    result[x, y] = producer[x, y]
    result.split(x, x, xi, 2).unroll(xi).parallel(y)
    producer.compute_at(result, y).trace_stores()
    result.print_loop_nest()
    nest = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert [word for word in nest if word in ("produce", "parallel", "unrolled")] == [
        *("produce", "parallel", "produce", "unrolled")
    ]
    result.realize([2, 1])
    assert "Store producer.0(1, 0) = 1" in capsys.readouterr().out


def test_compile_to_writes_a_library_that_c_can_call(tmp_path):
    if sys.platform != "linux":
        pytest.skip("links with the system's compiler")
    gain, result = fl.Param(fl.Int(32), "gain"), fl.Func("result")
    result[x] = fl.Buffer(np.array([3, 1, 4, 1], np.int32))[x] * gain
    result.compile_to_static_library(tmp_path / "digits", [gain], "digits")
    (tmp_path / "main.c").write_text(
        '#include "digits.h"\n#include "forgeline_runtime.h"\n'
        "int run(int *out) { return digits(2, fl_buffer_wrap_1d(out, FL_INT32, 4)); }\n"
    )
    command = ["cc", "-shared", "-fPIC", f"-I{runtime_dir()}", "main.c", "digits.a", "-lpthread", "-o", "main.so"]
    subprocess.run(command, cwd=tmp_path, check=True)
    values = (ctypes.c_int * 4)()
    assert (ctypes.CDLL(str(tmp_path / "main.so")).run(values), list(values)) == (0, [6, 2, 8, 2])


def test_compile_to_writes_each_kind_under_the_name_given(tmp_path):
    result, target = fl.lambda_func(x, x * 12345), fl.Target("arm-64-linux-no_runtime")
    result.compile_to_object(tmp_path / "a", [], "ramp", target)
    result.compile_to_header(filename=tmp_path / "b", arguments=[], fn_name="ramp")
    result.compile_to_assembly(tmp_path / "c", [], target)
    result.compile_to_lowered_stmt(tmp_path / "d", [], fl.StmtOutputFormat.HTML)
    result.compile_to_module([], "ramp").compile({fl.OutputFileType.llvm_assembly: tmp_path / "e"})
    result.compile_to_file(tmp_path / "f", [], "ramp", target)
    expected = {
        "a": b"\x7fELF",
        "b": b"int ramp(",
        "c": b"ret",
        "d": b"<html",
        "e": b"12345",
        "f.h": b"ramp",
        "f.o": b"ELF",
    }
    assert {path.name: expected[path.name] in path.read_bytes() for path in tmp_path.iterdir()} == dict.fromkeys(
        expected, True
    )


def test_a_saved_pipeline_keeps_its_values_schedule_and_parameters(tmp_path):
    gain, given, r = fl.Param(fl.Int(32), "gain", 2), fl.ImageParam(fl.Int(32), 1, "given"), fl.RDom([(0, 4)], "r")
    table = fl.Buffer(np.arange(6, dtype=np.int32).reshape(2, 3))
    table.set_min([1, 0])
    total, result = fl.funcs("total result")
    total[x] = (gain, 0.5)
    total[x] = (total[x][0] + given[x + r] * table[2, 1], total[x][1])
    result[x] = total[x][0] + given.width()
    total.compute_at(result, x).specialize(gain > 2)
    total.update().split(r, fl.RVar("ro"), fl.RVar("ri"), 2)
    result.vectorize(x, 2)
    given.dim(0).set_min(0)
    data = np.arange(9, dtype=np.int32)
    sums = np.convolve(data, np.full(4, 4), "valid") + 9

    params = fl.serialize_pipeline(fl.Pipeline(result), tmp_path / "saved", get_params=True)
    assert params.keys() == fl.deserialize_parameters(tmp_path / "saved").keys() == {"gain", "given"}
    given.set(data)
    loaded = fl.deserialize_pipeline(tmp_path / "saved", {"given": params["given"]})
    np.testing.assert_array_equal(loaded.realize([6]), sums + 2)
    replaced = {"given": given.parameter(), "gain": fl.Param(fl.Int(32), "gain", 7).parameter()}
    np.testing.assert_array_equal(fl.deserialize_pipeline(tmp_path / "saved", replaced).realize([6]), sums + 7)
    with pytest.raises(fl.HalideError, match="race condition"):
        loaded.get_func(0).update().parallel(fl.RVar("ro"))
