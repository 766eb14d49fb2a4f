"""What programs and stored files rely on stays as it was released."""

import importlib
import pkgutil
from pathlib import Path

import pytest

from forgeline.contract.catalog import Catalog
from forgeline.contract.params import read_param_file
from forgeline.contract.target import Target
from forgeline.contract.tuned import table_for
from tests.surface import listing

STORED = Path(__file__).with_name("stored")  # These are never edited: a new format gets new files.


def test_the_public_surface_is_the_pinned_one():
    pinned, present = set(listing.PINNED.read_text(encoding="utf-8").splitlines()), set(listing.lines())
    assert not sorted(pinned - present), "these are gone or changed, which only a new optional argument may do"
    assert not sorted(present - pinned), "make these private, or pin them: python -m tests.surface.listing"


@pytest.mark.parametrize("name", ["forgeline", "forgeline.lang.tile", "forgeline.lang.element", "forgeline_rules"])
def test_a_package_offers_only_its_public_names_and_no_submodule_hides_one(name):
    module = importlib.import_module(name)
    assert {each for each in dir(module) if not each.startswith("_")} == set(module.__all__)
    assert not {each.name for each in pkgutil.iter_modules(module.__path__)} & set(module.__all__)


def test_a_stored_toolchain_file_opens_whole():
    robot = Catalog(STORED).get("robot")
    assert [str(target) for target in robot.targets()] == [
        "arm-64-linux-arm_dot_prod-arm_fp16-cuda-cuda_capability_87",
        "arm-64-linux-cuda-cuda_capability_87",
    ]
    assert (robot.cc, robot.cxx, robot.ar) == (("arm-gcc",), ("arm-g++", "-std=c++17"), ("arm-ar",))
    assert (robot.libc, robot.copts, robot.linkopts) == ("glibc", ("-O3",), ("-s",))
    assert (robot.runner, robot.emulator) == (("on-robot", "-q"), ("qemu-aarch64",))


def test_a_stored_param_file_opens_whole():
    catalog, target = Catalog(STORED), Target.parse("arm-64-linux-cuda-cuda_capability_87")
    settings = read_param_file(STORED / "blur.toml", "blur.toml", catalog).resolve(catalog.get("robot"), target)
    values = {key: setting.value for key, setting in settings.items()}
    assert values == {"rows": 8, "input.type": "uint16", "sigma": 1.5, "fast": True, "block_sizes": [64, 32]}


def test_a_tuned_file_of_format_1_opens_whole():
    catalog, target = Catalog(), Target.parse("x86-64-linux-avx2")
    tables = read_param_file(STORED / "blur.tuned.toml", "blur.tuned.toml", catalog).tuned
    shapes = table_for(tables, catalog.for_target(target), target).shapes
    assert [(each["given"], each["extents"], each["scalars"], each["params"]) for each in shapes] == [
        (["input=64x64"], {"input": [64, 64]}, {"n": 3}, {"lanes": 16, "autoscheduler.blur.height": 4}),
        (["input=4096x64"], {"input": [4096, 64]}, {"n": 3}, {"lanes": 32}),
    ]
