"""What a `Package` makes is used from outside the project, with no Forgeline."""

import shutil
import sys

import pytest

from tests.support.project import Project
from tests.support.rules_sources import caller, source


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {' and '.join(programs)}")


@pytest.fixture(scope="module")
def packaged(tmp_path_factory, shared_cache):
    project = Project(tmp_path_factory.mktemp("packaged"))
    project.write({"fx/a.py": source("a", "7"), "fx/twice.h": "int twice(int);\n"})
    rules = """
        env.GeneratorLibrary(name="a", srcs=["a.py"])
        env.CcLibrary(name="twice", srcs=["twice.c"], hdrs=["twice.h"], deps=[":a"])
        env.PyExtension(name="effects", deps=[":a"])
        env.Package(name="kit", deps=[":twice", ":effects"], version="1.2")
    """
    project.write({"fx/twice.c": "int twice(int n) { return 2 * n; }\n"}).rules("", fx=rules)
    project.scons("//fx:kit", shared_cache)
    return project


@pytest.fixture
def consumer(packaged, project):
    project.run("tar", "-xzf", packaged / "build/host/fx/kit.tar.gz")
    return project.write(
        {"main.c": '#include "fx/twice.h"\n' + caller("fx/a").replace("values[0]", "twice(values[0])")}
    )


@needs("cmake", "ninja")
def test_a_cmake_project_finds_and_links_the_package(consumer):
    consumer.write(
        {
            "CMakeLists.txt": """
                cmake_minimum_required(VERSION 3.16)
                project(consumer C)
                find_package(kit 1.2 REQUIRED)
                add_executable(demo main.c)
                target_link_libraries(demo kit::kit)
            """
        }
    )
    consumer.run("cmake", "-GNinja", "-Bout", f"-DCMAKE_PREFIX_PATH={consumer / 'kit'}")
    consumer.run("cmake", "--build", "out")
    assert consumer.run("out/demo").out == "14 "


@needs("pkg-config")
def test_pkg_config_gives_the_flags_to_build_against_the_package(consumer):
    consumer.variables["PKG_CONFIG_PATH"] = "kit/lib/pkgconfig"
    consumer.run("sh", "-c", "cc main.c -o demo $(pkg-config --cflags --libs kit)")
    assert consumer.run("./demo").out == "14 "


def test_the_wheel_installs_into_an_empty_environment(packaged, project):
    (wheel,) = (packaged / "build/host/fx").glob("kit-1.2-*.whl")
    project.run(sys.executable, "-m", "venv", "--without-pip", "empty")
    project.run(sys.executable, "-m", "pip", "--python", "empty/bin/python", "install", "--no-index", wheel)
    script = "import array, effects; out = array.array('i', [0]); effects.a(out); print(out[0])"
    assert project.run("empty/bin/python", "-I", "-c", script).out == "7\n"


def test_the_folder_is_up_to_date_until_something_in_it_changes(packaged, shared_cache):
    packaged.scons("-q", "//fx:kit")
    packaged.write({"build/host/fx/kit/include/stray.h": ""})
    assert packaged.scons("//fx:kit", shared_cache).ran("package") == ["//fx:kit"]
    assert not (packaged / "build/host/fx/kit/include/stray.h").exists()


def test_a_packaged_program_runs_with_its_shared_libraries_away_from_the_build(project, tmp_path):
    project.write(
        {
            "deep/base/one.c": "int one(void) { return 1; }",
            "fx/two.c": "int one(void); int two(void) { return 2 * one(); }",
            "main.c": "int two(void); int main(void) { return two(); }",
        }
    )
    packages = {
        "deep/base": 'env.CcSharedLibrary(name="one", srcs=["one.c"])',
        "fx": 'env.CcSharedLibrary(name="two", srcs=["two.c"], deps=["//deep/base:one"])',
    }
    rules = 'env.CcBinary(name="demo", srcs=["main.c"], deps=["//fx:two"])\nenv.Package(name="kit", deps=[":demo"])'
    project.rules(rules, **packages).scons("//:kit")
    shutil.move(project / "build/host/kit", tmp_path / "kit")
    project.run(tmp_path / "kit/bin/demo", status=2)
