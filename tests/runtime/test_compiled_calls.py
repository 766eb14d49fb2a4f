"""Compiled pipelines, called through the JIT, from C and from C++."""

import contextlib
import gc
import io
import os
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import forgeline as fl
from forgeline.contract.host import host_target
from tests.support.c_runtime import compile_in, halide_include, import_extension

x, y = fl.Var("x"), fl.Var("y")
EMULATED = "host-cuda_emulated"
ON_GPU = pytest.param("host-cuda", marks=pytest.mark.gpu)


def row_sums(target):
    """result[x, y] = 2 * source[x, y] + 2 * source[x + 1, y], by way of a stage in memory."""
    source = fl.ImageParam(fl.Float(32), 2, "source")
    doubled, result = fl.Func("doubled"), fl.Func("result")
    doubled[x, y] = source[x, y] * 2
    result[x, y] = doubled[x, y] + doubled[x + 1, y]
    for stage in (doubled.compute_root(), result):
        if "cuda" in target:
            stage.gpu_tile(x, y, fl.Var("xi"), fl.Var("yi"), 8, 8, fl.TailStrategy.GuardWithIf)
        else:
            stage.parallel(y)
    return result, [source]


def compiled(target):
    result, arguments = row_sums(target)
    return result.compile_to_callable(arguments, fl.Target(target))


def example(seed=0, height=20, width=31):
    source = np.random.default_rng(seed).integers(0, 99, (height, width)).astype(np.float32)
    return source, 2 * (source[:, :-1] + source[:, 1:])


@pytest.mark.parametrize("target", ["host", EMULATED, ON_GPU])
def test_many_threads_call_one_function_on_views_of_host_arrays(target):
    function = compiled(target)

    def call(seed):
        source, expected = example(seed)
        canvas = np.full((20, 40), -1, np.float32)
        function(source, canvas[:, 5:35])
        return np.array_equal(canvas, np.pad(expected, [(0, 0), (5, 5)], constant_values=-1))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(call, range(40)))


@pytest.mark.parametrize("target", [EMULATED, ON_GPU])
def test_a_buffer_stays_on_the_device_until_it_is_needed_on_the_host(target):
    source, once = example()
    twice = 2 * (once[:, :-1] + once[:, 1:])
    result, [parameter] = row_sums(target)
    middle, last = fl.Buffer(fl.Float(32), [30, 20]), fl.Buffer(fl.Float(32), [29, 20])
    for given, written in [(fl.Buffer(source), middle), (middle, last)]:
        parameter.set(given)
        result.realize(written, fl.Target(target))
    assert middle.device_dirty() and last.device_dirty()
    assert np.array_equal(last, twice)
    on_cpu = np.zeros_like(twice)
    compiled("host")(middle, on_cpu)
    assert np.array_equal(on_cpu, twice) and not middle.device_dirty()


def test_repeated_calls_touch_no_new_pages():
    function = compiled("host")
    source, result = example(height=3000, width=3000)
    function(source, result)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(5):
        function(source, result)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 100  # The stage has 8,800.


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_call():
    function, (source, expected) = compiled("host"), example()
    result = np.zeros_like(expected)
    function(source, result.copy())
    child = os.fork()
    if child == 0:
        function(source, result)
        os._exit(not np.array_equal(result, expected))
    assert os.waitpid(child, 0)[1] == 0


def test_the_profile_is_printed_after_each_call():
    function = compiled("host-profile")
    for _ in range(2):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            function(*example())
        rows = {row.split()[0]: row.split() for row in output.getvalue().splitlines()}
        assert ": 1 run," in output.getvalue() and "result" in rows
        assert 20 * 31 * 4 <= int(rows["doubled"][3]) < 20 * 32 * 4 + 256


def test_memoized_results_are_not_inherited_by_the_next_function():
    for constant in range(4):
        table, result = fl.Func("table"), fl.Func("result")
        table[x] = x + constant
        result[x] = table[x]
        table.compute_root().memoize()
        assert np.asarray(result.realize([3])).tolist() == [constant, constant + 1, constant + 2]
        del table, result
        gc.collect()


def test_code_for_another_machine_is_refused():
    with pytest.raises(fl.HalideError, match="cannot run on this machine"):
        compiled("riscv-64-linux" if host_target().arch != "riscv" else "arm-64-linux")


def test_processes_that_race_to_build_the_runtime_all_load_it(tmp_path):
    script = "from forgeline.run.runtime_library import runtime; assert runtime().fl_num_threads() == 3"
    environment = os.environ | {"FL_CACHE_DIR": str(tmp_path), "FL_NUM_THREADS": "3"}
    processes = [subprocess.Popen([sys.executable, "-c", script], env=environment) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert len(list((tmp_path / "runtime").glob("*/*"))) == 1


FROM_C = """
#include "forgeline_runtime.h"
#include "row_sums.h"
#include <string.h>

int main(void) {
    float sums[2][3];
    fl_buffer_t *source = fl_buffer_wrap_2d(NULL, FL_FLOAT32, 0, 0);
    fl_buffer_t *result = fl_buffer_wrap_2d(sums, FL_FLOAT32, 3, 2);
    if (row_sums(source, result) || source->dim[0].extent != 4 || fl_buffer_allocate(source)) return 1;
    for (int i = 0; i < 8; i++) ((float *)source->host)[i] = (float)i;
    if (row_sums(source, result) || fl_buffer_copy_to_host(result) || sums[1][2] != 26) return 2;
    if (row_sums(NULL, result) != FL_ERROR_NULL_ARGUMENT || !strstr(fl_last_error(), "source")) return 3;
    if (row_sums_argv((void *[]){result, result}) != FL_ERROR_OVERLAP) return 4;
    if (strcmp(row_sums_metadata()->arguments[1].name, "result") || !fl_cpu_supports(row_sums_variant())) return 5;
    fl_buffer_free(source);
    fl_buffer_free(result);
    return 0;
}
"""

FROM_HALIDE_BUFFERS = """
#include "row_sums.h"
#include "HalideBuffer.h"

int main() {
    Halide::Runtime::Buffer<float> source(9, 4), result(8, 4);
    for (int round = 0; round < 2; round++) {
        source.for_each_element([&](int x, int y) { source(x, y) = x + y + round; });
        if (row_sums(source, result) || result.copy_to_host() || result(3, 2) != 22 + 4 * round) return 1;
    }
    auto part = result.cropped(0, 2, 3).cropped(1, 1, 2);
    source.fill(1);
    if (row_sums(source, part) || part.copy_to_host()) return 2;
    return part.all_equal(4) && result(1, 1) == 14 && result(5, 1) == 30 ? 0 : 3;
}
"""


@pytest.mark.parametrize("target", ["host", EMULATED, ON_GPU])
@pytest.mark.parametrize("program", ["main.c", "main.cpp"])
def test_a_program_calls_with_our_helpers_or_with_halides_buffers(tmp_path, target, program):
    result, arguments = row_sums(target)
    result.compile_to_static_library(str(tmp_path / "row_sums"), arguments, "row_sums", fl.Target(target))
    is_c = program == "main.c"
    (tmp_path / program).write_text(FROM_C if is_c else FROM_HALIDE_BUFFERS)
    compiler = ["cc", "-std=c99"] if is_c else ["c++", "-std=c++17", f"-I{halide_include()}"]
    compile_in(tmp_path, *compiler, program, "row_sums.a", "-o", "main", "-pthread", "-ldl", "-lm")
    assert subprocess.run(tmp_path / "main", capture_output=True).returncode == 0


class ClaimsToBeOnDevice:
    """The emulated device's kernels can reach any address. A GPU's cannot."""

    def __init__(self, array, stream=None):
        self.__cuda_array_interface__ = array.__array_interface__ | {"stream": stream}


@pytest.mark.parametrize("target", [EMULATED, ON_GPU])
def test_an_extension_takes_buffers_of_the_jit_and_raises_the_faults_of_kernels(tmp_path, target):
    source, result = fl.ImageParam(fl.Float(32), 1, "source"), fl.Func("result")
    result[x] = fl.require(source[x] >= 0, source[x] + 1, "negative")
    result.gpu_tile(x, fl.Var("xi"), 4)
    files = {fl.OutputFileType.python_extension: "module.c", fl.OutputFileType.object: "code.o"}
    paths = {kind: str(tmp_path / name) for kind, name in files.items()}
    result.compile_to(paths, [source], "checked", fl.Target(f"{target}-no_runtime"))
    extension = import_extension(
        tmp_path, "checked", host_target().with_features(target.removeprefix("host-")), *files.values()
    )

    given, written = fl.Buffer(np.arange(4, dtype=np.float32)), np.zeros(4, np.float32)
    given.copy_to_device(fl.Target(target))
    extension.checked(given, written)
    assert written.tolist() == [1, 2, 3, 4]
    given[2] = -1
    with pytest.raises(extension.Error, match="A GPU kernel found a fault"):
        extension.checked(given, written)
    extension.cuda_check()
    if target == EMULATED:
        extension.checked(given, ClaimsToBeOnDevice(written))
        with pytest.raises(extension.Error, match="A GPU kernel found a fault"):
            extension.cuda_check(stream=5)


def test_device_arrays_are_used_where_they_are():
    function, (source, expected) = compiled(EMULATED), example()
    for streams in [(None, None), (7, 9)]:
        result = np.zeros((20, 40), np.float32)[:, :30]
        function(ClaimsToBeOnDevice(source, streams[0]), ClaimsToBeOnDevice(result), stream=streams[1])
        assert np.array_equal(result, expected)


@pytest.mark.gpu
class TestWithOtherLibraries:
    @pytest.fixture
    def torch(self):
        return pytest.importorskip("torch")

    def test_tensors_on_the_gpu_and_on_the_cpu(self, torch):
        function, (source, expected) = compiled("host-cuda"), example()
        for source_device, result_device in [("cuda", "cuda"), ("cpu", "cuda"), ("cuda", "cpu")]:
            result = torch.zeros((20, 40), device=result_device)[:, 3:33]
            function(torch.tensor(source, device=source_device), result)
            assert np.array_equal(result.cpu().numpy(), expected)
        with pytest.raises(fl.HalideError, match="source is only in device memory"):
            compiled("host")(torch.tensor(source).cuda(), expected)
        with pytest.raises(fl.HalideError, match="source was given as CUDA memory"):
            function(ClaimsToBeOnDevice(source), expected)

    def test_work_is_ordered_on_the_stream_that_is_given(self, torch):
        class OnlyDLPack:
            def __init__(self, tensor):
                self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

        function, stream = compiled("host-cuda"), torch.cuda.Stream()
        for seed in range(6):
            source, expected = example(seed)
            original = torch.tensor(source).cuda()
            given, result = torch.zeros_like(original), torch.zeros((20, 30)).cuda()
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                torch.cuda._sleep(20_000_000)
                given.copy_(original)
                function(OnlyDLPack(given) if seed % 2 else given, result, stream=stream)
                assert np.array_equal(result.cpu().numpy(), expected)

    def test_a_first_call_is_captured_in_a_graph(self, torch):
        function, graph = compiled("host-cuda"), torch.cuda.CUDAGraph()
        given, result = torch.zeros((20, 31)).cuda(), torch.zeros((20, 30)).cuda()
        with torch.cuda.graph(graph):
            function(given, result, stream=torch.cuda.current_stream())
        for seed in range(3):
            source, expected = example(seed)
            given.copy_(torch.tensor(source))
            graph.replay()
            assert np.array_equal(result.cpu().numpy(), expected)

    def test_a_cupy_array_is_waited_for_on_the_stream_that_it_names(self):
        cupy = pytest.importorskip("cupy")
        function, (source, expected) = compiled("host-cuda"), example()
        result = np.zeros_like(expected)
        with cupy.cuda.Stream(non_blocking=True):
            function(cupy.asarray(source), result, stream=cupy.cuda.Stream(non_blocking=True))
        assert np.array_equal(result, expected)
