"""A program that calls every kind of entry point, under the sanitizers: see every_kind/main.c.

They watch the runtime and the C library. Generated code is not instrumented; test_descriptors.py watches that.
"""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.c_runtime import SANITIZERS, sanitizer_prefix
from tests.support.platforms import program
from tests.support.project import Project

ROUNDS = int(os.environ.get("FL_FUZZ_ROUNDS", 200))
WRAPPED = [f"-Wl,--wrap={name}" for name in ("malloc", "calloc", "realloc", "mmap", "pthread_create")]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("sanitized") / "project"
    shutil.copytree(Path(__file__).with_name("every_kind"), root)
    return Project(root).rules(f"""
        env.GeneratorLibraries(name="kernels", srcs=["kernels.py"])
        env.CcBinary(name="main", srcs=["main.c"], deps=[":kernels"], linkopts={WRAPPED})
    """)


@pytest.mark.parametrize(
    ("sanitizer", "base", "conditions"),
    [
        ("address", "host", ["allocations", "solver"]),
        ("thread", "host", ["threads"]),
        ("leak", "host-cuda_emulated", ["allocations"]),
    ],
)
def test_failed_allocations_misuse_and_threads_give_the_right_result_or_an_error(project, sanitizer, base, conditions):
    # AddressSanitizer takes minutes over the emulated device's switches of stack.
    flags = ["-fsanitize=leak"] if sanitizer == "leak" else SANITIZERS[sanitizer]
    prefix = sanitizer_prefix([program("cc"), *flags], project.root)
    if prefix is None:
        pytest.skip(f"the {sanitizer} sanitizer does not run here")
    name = f"{sanitizer}_{base.replace('-', '_')}"
    project.write({f"toolchains/{name}.toml": f'extends = "{base}"\ncopts = {flags}\nlinkopts = {flags}'})
    project.scons(f"--platforms={name}", "--cache-dir=cache")
    for condition in conditions:
        project.run(*prefix, f"build/{name}/main", condition, 10 * ROUNDS)
