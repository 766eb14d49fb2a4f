"""PyTorch's tensors, streams, graphs and custom operators."""

import linecache
import re
import subprocess
import sys
from pathlib import Path

import pytest

import forgeline as fl
from forgeline.lang import registry
from forgeline.lang import tile as tl
from generators.tiles.pointwise import embedding
from generators.tiles.products import matmul_split_k
from generators.tiles.rows import rms_norm, softmax
from generators.tiles.sums import long_sum
from tests.support.tiles import given, result

ROOT = Path(__file__).parents[2]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]

# The glue remembers PyTorch's Tensor class, so this stand-in needs a process of its own.
WITH_A_STAND_IN = """
import sys
from types import SimpleNamespace

import numpy as np

import forgeline as fl
from generators.tiles.pointwise import embedding


class Tensor:
    is_cuda = True

    def __init__(self, array, requires_grad=False):
        self.array, self.requires_grad = array, requires_grad

    @property
    def __cuda_array_interface__(self):
        assert not self.requires_grad
        return self.array.__array_interface__

    def detach(self):
        return Tensor(self.array)

    def get_device(self):
        return 0


class Listener:
    def __init__(self, array):
        self.array, self.streams = array, []

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream, max_version):
        self.streams.append(stream)
        return self.array.__dlpack__()


cuda = SimpleNamespace(current_stream=lambda device: SimpleNamespace(cuda_stream=70 + device))
torch = sys.modules["torch"] = SimpleNamespace(Tensor=Tensor, cuda=cuda)
params = {"table.type": "float32", "out.type": "float32", "block_sizes": [1, 32], "num_warps": 1}
function = embedding.compile_to_callable("host-cuda_emulated", params)
ids, table = Listener(np.array([1])), Tensor(np.eye(2, dtype=np.float32), requires_grad=True)
out = Tensor(np.zeros((1, 2), np.float32))
function(ids, table, out)
function(ids, table, out, stream=5)
torch._C = SimpleNamespace(_cuda_getCurrentRawStream=lambda device: 80)
function(ids, table, out)
print(ids.streams, out.array)
fl.cuda_check(stream=80)
ids.array[0] = 2
function(ids, table, out)
try:
    fl.cuda_check(stream=80)
except fl.ForgelineError as error:
    print(error.message)
"""


def test_a_call_goes_to_the_current_stream_and_its_faults_wait_for_a_check():
    done = subprocess.run(
        [sys.executable, "-c", WITH_A_STAND_IN], cwd=ROOT, capture_output=True, text=True, check=False
    )
    assert re.match(r"\[70, 5, 80\] \[\[0. 1.\]\]\n.*A GPU kernel found a fault", done.stdout), done.stderr


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("device", DEVICES)
def test_strided_bfloat16_tensors_and_weights_are_used_in_place(torch, device):
    x = torch.randn(40, 70, device=device).bfloat16()[:, 3:]
    weight = torch.nn.Parameter(torch.randn(67, device=device).bfloat16())
    whole = torch.zeros(41, 67, dtype=torch.bfloat16, device=device)
    for run in (rms_norm, rms_norm.ref) if device == "cpu" else (rms_norm,):
        run(x, weight, whole.zero_()[1:])
        torch.testing.assert_close(
            whole[1:], torch.nn.functional.rms_norm(x.float(), (67,), weight.float(), 1e-5).bfloat16()
        )
        assert not whole[0].any()


def test_a_kernel_may_use_the_functions_and_types_of_torch(torch):
    @tl.kernel
    def kernel(x: given("m n"), out: result("m n")):
        for t in tl.tile(x.size(0)):
            values = x[t, :].to(torch.float64)
            weights = torch.nn.functional.softmax(torch.nn.functional.gelu(values), dim=1)
            out[t, :] = torch.where(values > 0, weights, torch.amax(torch.exp(values), dim=1, keepdim=True))

    x, out = torch.randn(5, 9), torch.empty(5, 9)
    for run in (kernel, kernel.ref):
        run(x, out.zero_())
        weights = torch.nn.functional.gelu(x).softmax(1)
        torch.testing.assert_close(out, torch.where(x > 0, weights, x.exp().amax(1, keepdim=True)))


@pytest.mark.parametrize("device", DEVICES)
def test_the_documented_custom_operator(torch, device, monkeypatch):
    blocks = re.findall(
        r"```py(?:thon)?\n(.*?)```", (ROOT / "docs" / "tiles.md").read_text(encoding="utf-8"), re.DOTALL
    )
    kernel = next(block for block in blocks if "@tl.kernel\ndef rms_norm" in block).partition("\n\n\n")[0]
    source = "\n".join([blocks[0].partition("@")[0], kernel, blocks[-1]]).replace("demo::", f"demo_{device}::")
    monkeypatch.setitem(linecache.cache, "tiles.md", (len(source), None, source.splitlines(keepends=True), "tiles.md"))
    namespace = {"__name__": "__main__"}
    with registry.fresh_job():
        exec(compile(source, "tiles.md", "exec"), namespace)
    x, weight, operator = torch.randn(9, 64, device=device), torch.randn(64, device=device), namespace["rms_norm_op"]
    compiled = torch.compile(lambda x: operator(x + 1, weight) * 2, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(x), torch.nn.functional.rms_norm(x + 1, (64,), weight, 1e-5) * 2)


@pytest.mark.gpu
def test_work_is_ordered_on_the_current_stream(torch):
    source, x, out = torch.randn(64, 300).cuda(), torch.zeros(64, 300).cuda(), torch.zeros(64, 300).cuda()
    softmax(x, out)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        softmax(x.copy_(source), out)
        torch.testing.assert_close(out, source.softmax(1))


@pytest.mark.gpu
def test_first_calls_with_scratch_memory_and_clearing_are_captured_in_a_graph(torch):
    a, b = torch.zeros(64, 4096).cuda().half(), torch.randn(4096, 64).cuda().half()
    product, sums, graph = torch.zeros(64, 64).cuda(), torch.zeros(64).cuda(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        matmul_split_k(a, b, product)
        long_sum(product, sums)
    for _ in range(3):
        a.normal_()
        graph.replay()
        torch.testing.assert_close(sums.double(), (a.double() @ b.double()).sum(1), rtol=1e-3, atol=0.1)


@pytest.mark.gpu
def test_a_fault_on_the_gpu_is_raised_by_the_next_check(torch):
    embedding(torch.tensor([0, 9]).cuda(), torch.ones(4, 8).cuda(), torch.empty(2, 8).cuda())
    with pytest.raises(fl.ForgelineError, match="found a fault"):
        fl.cuda_check()
    embedding(torch.tensor([], dtype=torch.int64).cuda(), torch.ones(4, 8).cuda(), torch.empty(0, 8).cuda())
    fl.cuda_check()
