"""Other releases of SCons, and those of its features that the rules cannot work with."""

import sys
import tomllib

import pytest

from forgeline_rules.scons_version import REQUIREMENT
from tests.support.project import REPOSITORY, Project

GENRULE = 'env.Genrule(name="g", outs=["g"], cmd="touch $@")'


@pytest.mark.parametrize("version", ["4.4.0", "4.12.0", "5.0.0a1"])
def test_another_series_of_scons_is_refused_with_the_one_to_install(project, version):
    script = f"import SCons.Script; SCons.__version__ = '{version}'; SCons.Script.main()"
    message = project.rules(GENRULE).run(sys.executable, "-c", script, status=2).err
    assert f"this is {version}" in message and REQUIREMENT in message and "Traceback" not in message
    assert REQUIREMENT in tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]


def test_repositories_are_refused_with_another_way_to_build_elsewhere(project, tmp_path):
    project.rules("", pkg=GENRULE)
    for option in ("-Y", "--srcdir"):
        assert "ln -s SOURCES" in Project(tmp_path / "elsewhere").refusal(option, project.root)
    assert "ln -s SOURCES" in project.rules(f'{GENRULE}\nRepository("../elsewhere")').refusal()
