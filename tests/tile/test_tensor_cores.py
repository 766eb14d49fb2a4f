"""Products on tensor cores, against NumPy. To try many random configs: python -m tests.tile.test_tensor_cores 500"""

import dataclasses
import random
import sys

import numpy as np
import pytest

from forgeline.codegen.artifacts import Artifacts
from forgeline.contract.errors import ForgelineError
from forgeline.contract.host import host_target
from forgeline.ir import stmt as s
from forgeline.ir.interpreter import run_module
from forgeline.ir.verifier import verify
from forgeline.lower.passes import run_passes
from tests.support.tile_products import PROBLEMS, arguments_of, error_of

TOLERANCE = 2e-3
ALIGNED, ODD = (136, 152, 200), (37, 45, 51)
# The block sizes of each problem that keep it quick to compile.
SMALL = {"batched": [2, 64, 32, 16], "grouped": [64, 32], "taps": [64, 32], "gradient": [64]}
SMALL |= {name: [64, 32] for name in PROBLEMS if "attention" in name}


def target_of(arch, feature="cuda_emulated"):
    return host_target().with_features(feature, f"cuda_capability_{arch}")


def small_config(name):
    return {"block_sizes": SMALL.get(name, [64, 32, 32]), "num_warps": 4, "num_stages": 2}


def compiled(name, target, config):
    return PROBLEMS[name].kernel.compile_to_callable(str(target), PROBLEMS[name].params | config)


def lowered(name, target, config):
    module = run_passes(PROBLEMS[name].kernel._fl_entry.define(target, PROBLEMS[name].params | config).lower("subject"))
    verify(module)
    return module


def launched(module, arguments):
    """The name of the last kernel that a call runs."""
    named = [dataclasses.replace(kernel, body=(s.Print((f" {kernel.name}",)),)) for kernel in module.kernels]
    return run_module(dataclasses.replace(module, kernels=tuple(named)), arguments).printed.split()[-1]


@pytest.mark.parametrize("name", [name for name in PROBLEMS if name != "wide attention"])
def test_products_match_numpy_on_hopper_and_at_any_alignment(name):
    call = compiled(name, target_of(90), small_config(name))
    for sizes in (ALIGNED, ODD, (1, 8, 8)):
        assert error_of(call, PROBLEMS[name], sizes) < TOLERANCE


@pytest.mark.parametrize("name", ["both turned", "split", "computed", "causal attention"])
def test_products_match_numpy_on_ampere(name):
    call = compiled(name, target_of(80), small_config(name) | {"num_stages": 3})
    assert error_of(call, PROBLEMS[name], ALIGNED) < TOLERANCE


@pytest.mark.gpu
@pytest.mark.parametrize("arch", [80, 90])
@pytest.mark.parametrize("name", PROBLEMS)
def test_products_match_numpy_on_a_gpu(name, arch):
    call = compiled(name, target_of(arch, "cuda"), {})
    for sizes in (ALIGNED, ODD, (1096, 1304, 520)):
        assert error_of(call, PROBLEMS[name], sizes) < TOLERANCE


def test_the_default_config_takes_several_tiles_in_each_block_and_an_empty_depth():
    call = compiled("biased", target_of(90), {})
    for sizes in ((392, 264, 328), (8, 8, 0), (0, 8, 8)):
        assert error_of(call, PROBLEMS["biased"], sizes) < TOLERANCE


def test_what_lies_past_a_loop_s_end_stays_out_of_its_products():
    """Row 0 of a causal tile sees no later key, and here a box takes in keys that even the tile's last row does not."""
    q, k, v, out = arguments_of(PROBLEMS["causal attention"], (64, 128, 0))
    v[:, 64:] = np.nan
    compiled("causal attention", target_of(90), {"block_sizes": [64, 128], "num_warps": 4})(q, k, v, out)
    assert np.isfinite(out).all()


@pytest.mark.parametrize(
    ("name", "arch", "sizes", "kernel"),
    [
        ("biased", 90, ALIGNED, "loop0_wide_hopper"),
        ("column-major", 90, ALIGNED, "loop0_wide_hopper_turned"),
        ("column-major", 80, ALIGNED, "loop0_wide_turned"),
        ("biased", 80, ALIGNED, "loop0_wide"),
        ("biased", 90, ODD, "loop0"),
        ("split", 90, ALIGNED, "loop1_wide_hopper"),
        ("causal attention", 90, ODD, "loop0_wide_hopper"),
    ],
)
def test_the_host_launches_the_fastest_kernel_that_the_arrays_allow(name, arch, sizes, kernel):
    module = lowered(name, target_of(arch), small_config(name))
    assert launched(module, arguments_of(PROBLEMS[name], sizes)) == kernel


@pytest.mark.parametrize("arch", [80, 90])
def test_a_pipelined_kernel_can_be_interpreted(arch):
    module = lowered("biased", target_of(arch), {"block_sizes": [64, 16, 16], "num_warps": 4, "num_stages": 2})
    assert error_of(lambda *arguments: run_module(module, arguments), PROBLEMS["biased"], (8, 8, 40)) < TOLERANCE


def test_each_gpu_gets_its_own_instructions():
    pytest.importorskip("cuda.bindings.nvjitlink", reason="needs the cuda extra")
    config = {"block_sizes": [128, 32, 32], "num_warps": 8}
    code = Artifacts(lowered("biased", host_target().with_features("cuda"), config))
    assert all(word in code.ptx for word in ("sm_90a", "wgmma", "cp.async.bulk.tensor", "setmaxnreg"))
    fallback = code.host.object().split(b".version")[-1]
    assert b"cp.async.cg" in fallback
    assert b"mma.sync" in fallback
    assert b"wgmma" not in fallback


def test_loops_that_follow_each_other_share_their_stages():
    module = lowered("taps", target_of(90), {"block_sizes": [128, 256], "num_warps": 8, "num_stages": 8})
    assert launched(module, arguments_of(PROBLEMS["taps"], ALIGNED)) == "loop0_wide_hopper"


def test_stages_that_do_not_fit_are_refused():
    with pytest.raises(ForgelineError, match=r"tile_products.py:\d+: .* limit on sm_90 .* fewer num_stages"):
        lowered("biased", target_of(90), {"block_sizes": [128, 256, 64], "num_warps": 8, "num_stages": 5})


def check_a_random_config(seed):
    chance = random.Random(seed)
    name, arch = chance.choice(list(PROBLEMS)), chance.choice([80, 90, 90])
    sizes = [chance.choice([16, 32, 64, 64, 128, 256]) for _ in small_config(name)["block_sizes"]]
    sizes[0] = chance.choice([1, 2, 4]) if name == "batched" else sizes[0]
    config = {
        "block_sizes": sizes,
        "num_warps": chance.choice([1, 2, 4, 4, 8, 8, 16]),
        "num_stages": chance.randrange(5),
    }
    try:
        call = compiled(name, target_of(arch), config)
    except ForgelineError as refusal:
        return f"{name} {config}: {refusal}"
    for step in (8, 8, 1):
        lengths = [step * chance.randrange(1, 300 // step) for _ in range(3)]
        assert error_of(call, PROBLEMS[name], lengths, seed) < TOLERANCE, (name, arch, config, lengths)
    return f"{name} sm_{arch} {config}"


if __name__ == "__main__":
    for number in range(*map(int, sys.argv[1:])):
        print(number, check_a_random_config(number), flush=True)
