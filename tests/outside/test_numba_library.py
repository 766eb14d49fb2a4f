"""`NumbaLibrary`, built as a user would. Only the tests marked `gpu` launch anything."""

import importlib.util
import json
import shutil
import subprocess
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest

from forgeline.contract.host import gpu_archs
from forgeline.contract.target import Target
from tests.support.project import REPOSITORY, Project

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="needs the cuda extra")

CUDA = "--platforms=host-cuda"

MORE_KERNELS = """
    from numba import cuda, float64
    from helpers import digit_sum, twice

    scaled = cuda.declare_device("scaled", "float32(float32)", link="scaled.cu", abi="c")

    @cuda.jit
    def first(out):
        scratch = cuda.shared.array(4, float64)
        scratch[cuda.threadIdx.x] = twice(1.0)
        out[0] = scratch[0]

    @cuda.jit("void(int16[:, :], int64[::1, :], boolean, int8)", cache=True, max_registers=32)
    def strided(source, result, negate, bias):
        row, column = cuda.grid(2)
        if row < source.shape[0] and column < source.shape[1]:
            value = twice(source[row, column]) + bias
            result[row, column] = -value if negate else value

    @cuda.jit("void(float32[::1])", lto=False, lineinfo=True)
    def reversed_block(values):
        scratch = cuda.shared.array(0, float64)
        i = cuda.threadIdx.x
        scratch[i] = scaled(values[i])
        cuda.syncthreads()
        values[i] = scratch[cuda.blockDim.x - 1 - i]

    @cuda.jit
    def sum_digits(values, bases):
        i = cuda.threadIdx.x
        values[i] = digit_sum(values[i], bases[i])
"""

HELPERS = """
    from numba import cuda
    import forgeline as fl

    @fl.function
    def digits(n: int, base: int) -> int:
        total = 0
        while n > 0:
            total += n % base
            n //= base
        return total

    digit_sum = fl.numba_device(digits, "int32(int32, int32)")

    @cuda.jit("float64(float64)", device=True)
    def twice(value):
        return value + value
"""

RULES = """
    env.NumbaLibrary(name="more", srcs=["more.py"], namespace="lab::gpu", kernels={
        "first": "void(float64[::1])",
        "strided": "",
        "sum_digits": "void(int32[::1], int32[::1])",
        "reverse_f32": ("reversed_block", "void(float32[::1])"),
    })
    env.PyExtension(name="launchers", deps=[":more", "//generators/numba_kernels:kernels"])
    env.CcLibrary(name="from_cxx", srcs=["use.cc"], deps=[":more"], copts=["-Wall", "-Wextra", "-Werror"])
    env.Packages("generators/numba_kernels")
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("numba"))
    shutil.copytree(REPOSITORY / "generators/numba_kernels", project / "generators/numba_kernels")
    project.write(
        {
            "more.py": MORE_KERNELS,
            "helpers.py": HELPERS,
            "scaled.cu": 'extern "C" __device__ float scaled(float x) { return 3 * x; }\n',
            "use.cc": """
                #include "more.h"
                int use(fl_buffer_t *out) { return lab::gpu::first_launch({1, 1, 1}, {4, 1, 1}, 0, nullptr, out); }
            """,
        }
    )
    project.rules(RULES).scons(CUDA)
    return project


@pytest.fixture(scope="module")
def launchers(built):
    spec = importlib.util.spec_from_file_location("launchers", built / "build/host-cuda/launchers.abi3.so")
    return importlib.util.module_from_spec(spec)


def count_bytes(built, data):
    program = built / "build/host-cuda/generators/numba_kernels/count_bytes"
    return subprocess.run([program], input=data, capture_output=True, check=False)


def test_arguments_are_checked_before_a_gpu_is_looked_for(launchers):
    x, shape = np.ones(8, np.float32), (1, 1, 1, 8, 1, 1, 0)
    with pytest.raises(launchers.Error, match="x has type float32 but type of the buffer passed in is float64"):
        launchers.saxpy(2, x.astype(float), x, *shape)
    with pytest.raises(launchers.Error, match=r"x must be C-contiguous.* its stride is 2 in dimension 0, not 1"):
        launchers.saxpy(2, x[::2], x, *shape)
    with pytest.raises(launchers.Error, match="block_x is 0 but must be at least 1"):
        launchers.saxpy(2, x, x, 1, 1, 1, 0, 1, 1, 0)
    with pytest.raises(launchers.Error, match="result must be F-contiguous"):
        launchers.strided(np.ones((3, 4), np.int16), np.ones((3, 4), np.int64), False, 0, *shape)


def test_an_array_that_a_kernel_only_reads_is_an_input(launchers):
    assert "pixels        input, 1-dimensional" in launchers.histogram.__doc__
    assert "counts        input and output" in launchers.histogram.__doc__  # It is changed only by atomics.


def test_the_machine_code_is_what_cuda_jit_would_run(built):
    from forgeline.lang.outside.numba_bridge import compile_kernel
    from generators.numba_kernels.kernels import histogram

    library = compile_kernel(histogram, "void(uint8[::1], uint32[::1])").code.library
    cubin = library.get_cubin(divmod(max(gpu_archs(), default=90), 10)).code
    with llvm.ObjectFileRef.from_data(bytes(cubin)) as file:
        (code,) = (section.data() for section in file.sections() if (section.name() or b"").startswith(b".text"))
    assert code in (built / "build/host-cuda/generators/numba_kernels/libkernels.a").read_bytes()


def test_linked_cuda_c_finds_its_headers_and_does_not_depend_on_the_folder(tmp_path, monkeypatch):
    from numba import cuda

    from forgeline.lang.outside.numba_bridge import compile_kernel

    source = cuda.CUSource('#include "three.h"\nextern "C" __device__ int three() { return THREE; }')
    three = cuda.declare_device("three", "int32()", link=source, abi="c")

    @cuda.jit
    def kernel(out):
        out[0] = three()

    made = set()
    for folder in ("one", "other"):
        monkeypatch.chdir(Project(tmp_path / folder).write({"three.h": "#define THREE 3\n"}).root)
        made.add(compile_kernel(kernel, "void(int32[:])").code.objects("k", Target.parse("host-cuda")))
    assert len(made) == 1


@pytest.mark.skipif(bool(gpu_archs()), reason="needs a machine with no GPU")
def test_the_c_program_starts_without_a_driver_and_says_what_is_missing(built):
    done = count_bytes(built, b"abc")
    assert done.returncode == 1
    assert b"histogram" in done.stderr and b"driver" in done.stderr


def test_editing_one_kernel_compiles_that_one(built):
    before = (built / "build/host-cuda/_objs/more/strided.o").read_bytes()
    # It moves every later line, and takes one more of the numbers that numba names things by.
    built.edit("more.py", "    out[0] = scratch[0]", "    other = cuda.shared.array(2, float64)\n    out[0] = other[0]")
    run = built.scons(CUDA, "//:more")
    assert run.ran("compile") == ["//:more first [host-cuda]"]
    assert (built / "build/host-cuda/_objs/more/strided.o").read_bytes() == before

    built.variables["NUMBA_OPT"] = "0"
    assert built.scons(CUDA, "//:more").steps == []

    built.edit("helpers.py", "value + value", "value * 2 + 0.0")
    built.edit("scaled.cu", "3 * x", "x + 2 * x")
    assert len(built.scons(CUDA, "//:more").ran("compile")) == 3


def test_a_cpu_build_passes_over_it(built):
    assert built.scons().steps == []
    assert "needs real CUDA: a platform such as host-cuda" in built.refusal("//:more")


BAD_KERNELS = """
    from numba import cuda

    @cuda.jit
    def good(a):
        a[0] = 1

    @cuda.jit
    def untyped(a):
        a[0] = a.nothing

    @cuda.jit(debug=True, opt=False)
    def debugged(a):
        a[0] = 1

    @cuda.jit
    def clashing(grid_x):
        pass

    @cuda.jit
    def cooperative(a):
        cuda.cg.this_grid().sync()

    @cuda.jit
    def squared(a):
        a[0] = a[1] * a[1]
"""

REFUSALS = [
    ("god", "void(int32[:])", "SConstruct:5: bad.py has no @cuda.jit kernel 'god'; did you mean 'good'?"),
    ("good", "void(int32[:], int32)", "SConstruct:5: good (bad.py:3) takes 1 arguments, but its signature gives 2"),
    ("good", "void(int33[:])", "SConstruct:5: 'void(int33[:])' is not a numba signature"),
    ("good", "int32(int32[:])", "but a kernel returns void"),
    ("good", "void(complex64[:])", "argument a is array(complex64, 1d, A), but only"),
    ("good", "", "@cuda.jit gives good 0 signatures"),
    ("untyped", "void(int32[:])", "bad.py:9: numba cannot compile untyped: Unknown attribute 'nothing'"),
    ("debugged", "void(int32[:])", "bad.py:11: debugged has debug=True"),
    ("clashing", "void(int32)", "bad.py:15: a launcher has an argument 'grid_x' of its own"),
    ("cooperative", "void(int32)", "bad.py:19: cooperative uses a cooperative grid"),
]

# One process imports numba once, and each job is a fork of it.
RUN_JOBS = """
import json, os, sys
from forgeline.contract.jobs import NumbaJob
from forgeline.driver.perform import perform
if sys.argv[2] == "without numba":
    sys.modules["numba_cuda"] = None
else:
    import numba.cuda
for kernel, signature, _ in json.loads(sys.argv[1]):
    if os.fork() == 0:
        job = NumbaJob(["bad.py"], ["."], {}, {"k": (kernel, signature)}, "", "host-cuda", ("SConstruct", 5))
        print(json.dumps(perform(job).error), flush=True)
        os._exit(0)
    os.wait()
"""


def errors_of(project, cases, mode=""):
    run = project.write({"bad.py": BAD_KERNELS}).run(sys.executable, "-c", RUN_JOBS, json.dumps(cases), mode)
    return [json.loads(line) for line in run.out.splitlines()]


def test_bad_kernels_and_signatures_are_refused_with_the_users_line(project):
    for (_, _, expected), error in zip(REFUSALS, errors_of(project, REFUSALS), strict=True):
        assert expected in error
        assert "Traceback" not in error


def test_half_floats_are_not_refused_for_the_callback_that_numba_gives_them(project):
    assert errors_of(project, [("squared", "void(float16[:])", "")]) == [""]


def test_without_the_extra_the_message_says_what_to_install(project):
    (error,) = errors_of(project, REFUSALS[:1], "without numba")
    assert error.startswith("SConstruct:5: ") and error.endswith("pip install 'forgeline[cuda]'")


@pytest.mark.gpu
def test_the_c_program_counts_bytes(built):
    data = np.random.default_rng(0).integers(0, 200, 2_500_001, np.uint8)
    expected = "".join(f"{value} {count}\n" for value, count in enumerate(np.bincount(data)))
    assert count_bytes(built, data.tobytes()).stdout.decode() == expected


@pytest.mark.gpu
def test_kernels_give_what_numpy_does(launchers):
    random = np.random.default_rng(1)
    source, result = random.standard_normal((70, 100), np.float32), np.empty((100, 70), np.float32)
    launchers.softplus_transposed(source, result, 4, 3, 1, 32, 8, 1, 0)
    np.testing.assert_allclose(result, np.logaddexp(0, source).T, rtol=1e-5)

    view, wide = random.integers(-99, 99, (20, 30), np.int16)[::-2, 1::3], np.empty((10, 10), np.int64, order="F")
    launchers.strided(view, wide, True, -5, 2, 2, 1, 8, 8, 1, 0)
    np.testing.assert_array_equal(wide, 5 - 2 * view)

    values = np.arange(64, dtype=np.float32)
    launchers.reverse_f32(values, 1, 1, 1, 64, 1, 1, 64 * 8)
    np.testing.assert_array_equal(values, 3 * np.arange(64)[::-1])
    with pytest.raises(launchers.Error, match="Kernel reverse_f32 needs 2048 threads in a block"):
        launchers.reverse_f32(values, 1, 1, 1, 2048, 1, 1, 0)


@pytest.mark.gpu
def test_a_kernel_calls_one_of_our_functions_and_its_thread_ends_at_a_failed_check(launchers):
    values = np.array([1234, 255, 99], np.int32)
    launchers.sum_digits(values, np.array([10, 2, 0], np.int32), 1, 1, 1, 3, 1, 1, 0)
    assert list(values) == [10, 8, 99]


@pytest.mark.gpu
def test_a_kernel_runs_on_the_stream_and_device_memory_that_it_is_given(launchers):
    torch = pytest.importorskip("torch")
    x, y = torch.arange(1000.0, device="cuda"), torch.ones(1000, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # A launch on any other stream would not be captured.
        launchers.saxpy(2, x, y, 4, 1, 1, 256, 1, 1, 0, stream=torch.cuda.current_stream().cuda_stream)
    graph.replay()
    graph.replay()
    assert torch.equal(y, 4 * x + 1)
