"""Which worker may take a measurement, and what may run beside it."""

import threading

import pytest

from forgeline.cluster import resources
from forgeline.cluster.turns import turn_for
from forgeline.contract.compiler_digest import CompilerDigest
from forgeline.contract.jobs import MeasureJob
from forgeline.contract.target import Target


@pytest.mark.parametrize(
    ("target", "suits"),
    [
        ("x86-64-linux-sse41", True),
        ("x86-64-linux-avx2-cuda-cuda_capability_90", True),
        ("x86-64-linux-avx512_skylake", False),
        ("x86-64-linux-cuda-cuda_capability_80", False),
        ("arm-64-linux", False),
    ],
)
def test_a_measurement_needs_a_worker_with_its_hardware(monkeypatch, target, suits):
    monkeypatch.setattr(resources, "host_target", lambda: Target.parse("x86-64-linux-avx2"))
    monkeypatch.setattr(resources, "gpu_archs", lambda: (90,))
    digest = CompilerDigest()
    offered = resources.offered(digest, slots=8)
    assert any(needed <= offered.keys() for needed in resources.to_measure(digest, Target.parse(target))) == suits
    assert offered[resources.MEASURE] == 1


def measuring(target):
    return MeasureJob(*[None] * len(MeasureJob._fields))._replace(target=target)


CPU, GPU, COMPILE = measuring("x86-64-linux"), measuring("x86-64-linux-cuda"), object()


@pytest.mark.parametrize(
    ("first", "second", "overlap"),
    [(CPU, COMPILE, False), (COMPILE, CPU, False), (GPU, GPU, False), (GPU, COMPILE, True), (COMPILE, COMPILE, True)],
)
def test_compiles_overlap_with_a_measurement_only_on_a_gpu(monkeypatch, tmp_path, first, second, overlap):
    monkeypatch.setenv("FL_CACHE_DIR", str(tmp_path))
    started = threading.Event()

    def run_second():
        with turn_for(second):
            started.set()

    thread = threading.Thread(target=run_second)
    with turn_for(first):
        thread.start()
        assert started.wait(60 if overlap else 0.2) == overlap
    thread.join()
    assert started.is_set()
