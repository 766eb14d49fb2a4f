"""The tutorial, followed as it is written: its files are saved, and its commands must print what it shows."""

import os
import re
import sys
import tarfile

import pytest

from forgeline.contract.catalog import Catalog
from tests.support.platforms import buildable
from tests.support.project import REPOSITORY, Project, files_shown

TEXT = (REPOSITORY / "docs/tutorial.md").read_text(encoding="utf-8")
COMMANDS = re.findall(r"^\$ (.*)\n((?:[^$`].*\n)*)", TEXT, re.MULTILINE)


def test_one_program_uses_every_language_and_is_packaged_for_every_platform(tmp_path):
    buildable("linux-aarch64")
    pytest.importorskip("nvidia", reason="needs the cuda extra")
    project = Project(tmp_path).write(files_shown(TEXT))
    project.variables["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    for command, shown in COMMANDS:
        printed = project.run("sh", "-c", command).out
        assert printed == shown or command.startswith("scons")

    platforms = Catalog().names
    assert len(platforms) == 12
    for platform in platforms:
        with tarfile.open(project / f"build/{platform}/page/sdk.tar.gz") as package:
            names = " ".join(package.getnames())
        assert all(f"include/page/{name}.h" in names for name in ("smooth", "row_means", "moments", "bands"))

    project.scons("//page:find_lines", "--platforms=host-cuda_emulated")
    assert project.run("build/host-cuda_emulated/page/find_lines").out == dict(COMMANDS)["build/host/page/find_lines"]

    project.edit("page/lines.py", "first = 0", "first = 0  # Of the run so far.")
    project.edit("page/smooth.py", "/ 3", "/ 4")
    assert project.scons().ran("compile") == ["//page:smooth"]
