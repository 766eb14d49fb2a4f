import shutil
from pathlib import Path

import pytest

from forgeline.contract.catalog import Catalog
from tests.support.project import Project


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """A copy of project/, in which each test builds what it needs."""
    root = tmp_path_factory.mktemp("platforms") / "project"
    shutil.copytree(Path(__file__).with_name("project"), root)
    project = Project(root)
    # zig takes a minute of CPU to build musl for a platform and seconds for glibc, so only linux-aarch64 keeps musl.
    for platform in map(Catalog().get, ("linux-x86_64", "linux-armv7", "linux-riscv64")):
        if platform.is_native or Path(platform.emulator[-1]).is_dir():
            project.write({f"toolchains/{platform.name}.toml": f'extends = "{platform.name}"\nlibc = "glibc"'})
    return project
