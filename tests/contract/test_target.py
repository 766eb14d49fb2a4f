import random
import subprocess
import sys

import pytest

from forgeline.contract import features, host
from forgeline.contract.errors import ForgelineError
from forgeline.contract.target import Target


@pytest.fixture
def halide():
    return pytest.importorskip("halide")


def test_every_feature_that_halide_names_parses(halide):
    for name, feature in halide.TargetFeature.__members__.items():
        if name != "FeatureEnd":
            for word in str(halide.Target("x86-64-linux").with_feature(feature)).split("-")[3:]:
                assert features.features_named(word), word


def test_random_targets_are_spelt_and_sized_as_halide_does(halide):
    rng = random.Random(1)
    common = ["cuda", "cuda_capability_75", "strict_float", "no_runtime", "profile", "debug"]
    choices = {
        "x86-64-linux": ["sse41", "avx", "avx2", "avx512", "avx512_skylake", "avx512_zen4", "tune_znver3"],
        "arm-32-android": ["arm_fp16", "armv7s"],
        "riscv-64-linux-rvv": ["vector_bits_256"],
    }
    for _ in range(100):
        base = rng.choice(sorted(choices))
        words = base.split("-") + [word for word in common + choices[base] if rng.random() < 0.3]
        if base.startswith("riscv") and "vector_bits_256" not in words:
            words.append("vector_bits_128")
        rng.shuffle(words)
        ours, theirs = Target.parse("-".join(words)), halide.Target("-".join(words))
        assert str(ours) == str(theirs)
        assert Target.parse(str(ours)) == ours
        assert ours.vector_bytes == theirs.natural_vector_size(halide.UInt(8))
        assert ours.float_vector_bytes == 4 * theirs.natural_vector_size(halide.Float(32))


def test_the_host_is_the_machine_that_halide_sees(halide):
    ours, theirs = host.host_target(), Target.parse(str(halide.get_host_target()))
    assert ours.is_same_kind(theirs)
    common = {"sse41", "avx", "avx2", "fma", "f16c", "avx512", "avx512_skylake", "arm_dot_prod", "arm_fp16"}
    assert ours.all_features & common == theirs.all_features & common


def test_a_processor_gets_only_features_whose_flags_it_has_all_of():
    knights_landing = {"flags": "sse4_1 avx avx2 fma f16c avx512f avx512cd", "vendor_id": "GenuineIntel"}
    assert host.cpu_features("x86", knights_landing) == {"sse41", "avx", "avx2", "fma", "f16c", "avx512"}
    assert host.cpu_features("x86", {"flags": "sse4_1 avx avx2"}) == {"sse41", "avx"}
    assert host.cpu_features("arm", {"Features": "fp asimd fphp asimdhp"}) == {"arm_fp16"}


def test_a_feature_implies_the_older_ones():
    target = Target.parse("x86-64-linux-avx512_skylake")
    assert all(target.has(name) for name in ("avx512", "avx2", "fma", "avx", "sse41"))
    assert not target.has("avx512_zen4")
    assert features.without_implied(target.all_features) == {"avx512_skylake"}


@pytest.mark.parametrize(
    ("present", "text", "expected"),
    [((), "host-cuda", (80, 90)), ((89,), "host-cuda", (89,)), ((89,), "host-cuda-sm_75-sm_120", (75, 120))],
)
def test_host_cuda_takes_the_local_gpu_unless_told_otherwise(monkeypatch, present, text, expected):
    monkeypatch.setattr(host, "gpu_archs", lambda: present)
    assert Target.parse(text).cuda_archs == expected


def test_the_driver_is_asked_once_and_an_unknown_gpu_gets_the_nearest_older_code(monkeypatch, tmp_path):
    answers = iter(["121\n86\n86\n"])
    monkeypatch.setenv("FL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(host, "_gpu_setup", lambda: "one boot")
    monkeypatch.setattr(host, "_ask_driver", lambda: next(answers))
    assert host.gpu_archs.__wrapped__() == host.gpu_archs.__wrapped__() == (86, 120)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("arm-64-linux-f16c", "'f16c' is a feature of x86, not of arm"),
        ("x86-64-linux-avx3", "did you mean 'avx"),
        ("x86-64", "has no system"),
        ("x86-arm-64-linux", "more than one architecture"),
        ("cuda-host", "'host' must come first"),
        ("x86-64-linux-tune_k8-tune_znver1", "more than one tune_"),
        ("", "not a known feature"),
    ],
)
def test_a_bad_target_is_refused(text, message):
    with pytest.raises(ForgelineError, match=message):
        Target.parse(text)


def test_reading_platforms_and_params_imports_nothing_heavy():
    script = """
import sys
from forgeline.contract import catalog, params, toolchain, tools
tools.runner(catalog.Catalog().get("host"))
print(*{"subprocess", "ctypes", "numpy", "llvmlite", "ziglang"}.intersection(sys.modules) - set(sys.argv))
"""
    at_start = subprocess.check_output([sys.executable, "-c", "import sys; print(*sys.modules)"], text=True).split()
    assert subprocess.check_output([sys.executable, "-c", script, *at_start], text=True).split() == []
