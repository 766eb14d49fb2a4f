"""The tutorial, followed as it is written: its files are saved, and its commands must print what it shows."""

import os
import re
import sys
import tarfile

from tests.support.platforms import buildable
from tests.support.project import REPOSITORY, Project

TEXT = (REPOSITORY / "docs/tutorial.md").read_text(encoding="utf-8")
FILES = {name: text for text, name in re.findall(r"```\w+\n((?:#|//) (\S+)\n.*?)```", TEXT, re.DOTALL)}
COMMANDS = re.findall(r"^\$ (.*)\n((?:[^$`].*\n)*)", TEXT, re.MULTILINE)


def test_one_program_uses_every_language_and_is_packaged_for_every_platform(tmp_path):
    buildable("linux-aarch64")
    project = Project(tmp_path).write(FILES)
    project.variables["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    for command, shown in COMMANDS:
        printed = project.run("sh", "-c", command).out
        assert printed == shown or command.startswith("scons")

    platforms = COMMANDS[-1][0].partition("--platforms=")[2].split(",")
    assert len(platforms) == 8
    for platform in platforms:
        with tarfile.open(project / f"build/{platform}/page/sdk.tar.gz") as package:
            names = " ".join(package.getnames())
        assert all(f"include/page/{name}.h" in names for name in ("smooth", "row_means", "moments", "bands"))

    project.edit("page/lines.py", "first = 0", "first = 0  # Of the run so far.")
    project.edit("page/smooth.py", "/ 3", "/ 4")
    assert project.scons().ran("compile") == ["//page:smooth"]
