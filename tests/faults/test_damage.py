"""Damaged state, caches and build folders: the build puts them right, or says what to do."""

import sys

import pytest

from tests.support.project import Project
from tests.support.rules_sources import printing

RULES = """
    env.Genrule(name="n", outs=["deep/n.h"], cmd="echo '#define N 7' > $@")
    env.CcBinary(name="demo", srcs=["main.c"], deps=[":n"])
"""


@pytest.fixture
def built(tmp_path):
    project = Project(tmp_path / "project").write({"main.c": printing("N", "deep/n.h")}).rules(RULES)
    project.variables["FL_CACHE_DIR"] = str(tmp_path / "cache")
    project.scons()
    return project


def test_state_of_another_shape_and_files_in_the_place_of_folders_are_replaced(built):
    right = built.outputs()
    built.run("rm", "-r", "build/host/deep", "build/host/_objs", "build/host/demo", "../cache")
    built.write(
        {
            ".forgeline/digests": '{"main.c": 1}',
            ".forgeline/journal": b'["build/host/demo", [1, 2, 3, 4, 5, 6]]\n\xff\x00\n[]',
            "compile_commands.json": "[1]",
            "build/host/deep": "",
            "build/host/_objs": "",
            "build/host/demo/stray": "",
            "../cache/programs": "",
        }
    )
    assert not built.scons().err
    assert built.outputs() == right and not built.scons().steps


def test_a_package_may_take_the_name_that_a_program_had(built):
    built.write({"demo/main.c": printing("8")}).rules("", demo='env.CcBinary(name="tool", srcs=["main.c"])').scons()
    assert built.run("build/host/demo/tool").out == "8"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("rm -r build; touch build", "the build needs a folder at build"),
        ("rm -r build; ln -s gone build", "the build needs a folder at build"),
        ("rm .forgeline/journal; mkdir .forgeline/journal", "cannot read the journal in .forgeline"),
    ],
)
def test_what_may_be_the_users_own_is_named_and_left(built, damage, message):
    built.run("sh", "-c", damage)
    assert message in built.refusal()


def test_a_runtime_that_was_cut_short_in_the_users_cache_is_not_loaded(tmp_path):
    place = Project(tmp_path)
    place.variables["FL_CACHE_DIR"] = str(tmp_path / "cache")
    # Compiling the whole runtime twice would take long, so a small library stands in for it.
    script = """if True:
        import ctypes, subprocess
        from forgeline.contract.user_cache import cached_library
        def make():
            print("made")
            subprocess.run("echo 'int f(void) { return 3; }' | cc -shared -xc - -o f.so", shell=True)
            return open("f.so", "rb").read()
        print(ctypes.CDLL(cached_library("runtime/key", "f.so", make)).f())
    """

    def printed():
        return place.run(sys.executable, "-c", script).out.split()

    assert (printed(), printed()) == (["made", "3"], ["3"])
    [library] = tmp_path.glob("cache/runtime/key/*")
    library.write_bytes(library.read_bytes()[:2000])
    assert (printed(), printed()) == (["made", "3"], ["3"])
    place.run("sh", "-c", "rm -r cache/runtime; touch cache/runtime")
    assert printed() == ["made", "3"]
