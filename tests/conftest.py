import pytest

from forgeline.contract.host import gpu_archs


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not gpu_archs():
        pytest.skip("needs an NVIDIA GPU and its driver")
