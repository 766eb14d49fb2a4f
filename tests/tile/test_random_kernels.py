import pytest

from tests.tile.random_kernels import check


@pytest.mark.parametrize(("seed", "target"), [*((seed, "host") for seed in range(8)), (8, "host-cuda_emulated")])
def test_a_random_kernel_agrees_with_numpy(seed, target):
    check(seed, target)
