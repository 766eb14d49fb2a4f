"""The cases in c/, each in a process of its own: plain, under sanitizers, and on a GPU."""

import os
import re
import subprocess
from functools import cache
from pathlib import Path

import pytest

from forgeline.contract.resources import runtime_dir
from tests.support.c_runtime import SANITIZERS, sanitizer_prefix
from tests.support.platforms import program, runner

SOURCES = sorted(Path(__file__).with_name("c").glob("*.c"))
CASES = {source.stem: re.findall(r"^TEST\((\w+)\)", source.read_text(), re.MULTILINE) for source in SOURCES}
ALL_CASES = [case for cases in CASES.values() for case in cases]
FLAVOURS = {"plain": ["-O2"], **{name: ["-O1", *flags] for name, flags in SANITIZERS.items()}}
WARNINGS = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"]


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    @cache
    def command_for(flavour, compiler="cc"):
        folder = tmp_path_factory.mktemp(flavour)
        compile_ = [program(compiler), "-g", *FLAVOURS[flavour], *WARNINGS, f"-I{runtime_dir()}"]
        prefix = [] if flavour == "plain" else sanitizer_prefix(compile_, folder)
        if prefix is None:
            return None
        parts = [runtime_dir() / part for part in ("core.c", "cuda.c", "emulated.c")]
        subprocess.run([*compile_, *parts, *SOURCES, "-o", folder / "tests", "-pthread", "-ldl"], check=True)
        return [*prefix, folder / "tests"]

    return lambda *how: command_for(*how) or pytest.skip(f"the {how[0]} sanitizer does not run here")


def check_passes(command, case, **environment):
    done = subprocess.run([*command, case], env=os.environ | environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


# A sanitizer's own locks and threads do not survive the fork of a busy process.
@pytest.mark.parametrize(
    ("flavour", "case"),
    [(flavour, case) for flavour in FLAVOURS for case in ALL_CASES if flavour == "plain" or "fork" not in case],
)
def test_case(build, flavour, case):
    check_passes(build(flavour), case)


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES["cuda"])
def test_case_on_a_gpu(build, case):
    check_passes(build("plain"), case, TEST_ON_GPU="1")


def test_the_emulated_device_switches_threads_on_aarch64(build):
    command = [*runner("linux-aarch64"), *build("plain", "aarch64-linux-gnu-gcc")]
    for case in CASES["emulation"]:
        check_passes(command, case, QEMU_LD_PREFIX="/usr/aarch64-linux-gnu")
