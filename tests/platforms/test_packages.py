"""A Package, used by projects and tools that know nothing of Forgeline."""

import base64
import csv
import hashlib
import io
import shlex
import shutil
import sys
import zipfile

import pytest

from forgeline.contract import package
from forgeline.contract.catalog import Catalog
from forgeline.contract.errors import ForgelineError
from tests.support.platforms import program
from tests.support.project import Project

HOST = Catalog().get("host")


@pytest.fixture
def outside(sample, tmp_path):
    """A folder with the unpacked archive and a program's source."""
    sample.scons("//:sdk")
    project = Project(tmp_path / "other place")
    project.run(program("tar"), "xzf", sample / "build/host/sdk.tar.gz")
    shutil.copy(sample / "smoothing.c", project.root)
    return project


def test_cmake_finds_and_links_the_unpacked_archive(outside):
    cmake = program("cmake")
    lists = """
        cmake_minimum_required(VERSION 3.16)
        project(outside C)
        find_package(sdk 1.0 REQUIRED)
        find_package(sdk 2.0 QUIET)
        if(sdk_FOUND)
            message(FATAL_ERROR "1.2 was taken for 2.0")
        endif()
        add_executable(app smoothing.c)
        target_link_libraries(app PRIVATE sdk::smooth)
    """
    outside.write({"CMakeLists.txt": lists})
    outside.run(cmake, "-B", "out", f"-DCMAKE_PREFIX_PATH={outside / 'sdk'}")
    outside.run(cmake, "--build", "out")
    assert str(HOST.target) in outside.run("out/app").out


def test_pkg_config_gives_flags_that_link(outside):
    outside.variables["PKG_CONFIG_PATH"] = str(outside / "sdk/lib/pkgconfig")
    flags = shlex.split(outside.run(program("pkg-config"), "--cflags", "--libs", "sdk >= 1.2").out)
    outside.run(program("cc"), "smoothing.c", *flags, "-o", "app")
    assert str(HOST.target) in outside.run("./app").out


def test_the_wheel_installs_and_runs_in_an_empty_environment(sample, tmp_path):
    sample.scons("//:py-filters")
    [wheel] = (sample / "build/host").glob("*.whl")
    empty = Project(tmp_path)
    empty.run(sys.executable, "-m", "venv", "--without-pip", "venv")
    empty.run(sys.executable, "-m", "pip", "--python", "venv/bin/python", "install", "--no-index", wheel)
    script = """
import array, importlib.util, pyfilters
assert not importlib.util.find_spec("forgeline") and not importlib.util.find_spec("numpy")
image, result = (memoryview(array.array("H", [0, 9, 18] * 2)).cast("B").cast("H", (2, 3)) for _ in "ab")
pyfilters.smooth(image, result, memoryview(bytearray(4)).cast("i", ()))
print(result.tolist())
"""
    assert empty.run("venv/bin/python", "-I", "-c", script).out == "[[3, 9, 15], [3, 9, 15]]\n"


def test_a_wheels_record_holds_the_digest_of_each_file():
    with zipfile.ZipFile(io.BytesIO(package.wheel("My.Filters", HOST, {"a,b.abi3.so": b"code"}, "1.0"))) as wheel:
        *rows, own = csv.reader(wheel.read("my_filters-1.0.dist-info/RECORD").decode().splitlines())
        assert [row[0] for row in [*rows, own]] == wheel.namelist()
        for name, digest, _ in rows:
            recorded = base64.urlsafe_b64decode(digest.removeprefix("sha256=") + "=")
            assert recorded == hashlib.sha256(wheel.read(name)).digest()


def test_archives_depend_on_neither_the_clock_nor_the_order_of_files(monkeypatch):
    def both(files):
        return package.tar_archive("p", files), package.wheel("p", HOST, files)

    first = both({"a": b"1", "b": b"2"})
    monkeypatch.setattr("time.time", lambda: 1e9)
    assert both({"b": b"2", "a": b"1"}) == first


def test_libraries_of_one_name_from_two_folders_both_get_linked():
    libraries = [package.Library("fast/libblur.a", b"1"), package.Library("exact/libblur.a", b"2")]
    files = package.library_folder("p", HOST, libraries, None, {})
    assert (files["lib/libfast_blur.a"], files["lib/libexact_blur.a"]) == (b"1", b"2")
    assert b"-lfast_blur -lexact_blur" in files["lib/pkgconfig/p.pc"]


@pytest.mark.parametrize(("name", "version"), [('a")', "1"), ("a b", "1"), ("a", "1.0\nName: b"), ("a", "")])
def test_a_name_or_version_that_would_break_the_files_is_refused(name, version):
    with pytest.raises(ForgelineError, match="cannot"):
        package.library_folder(name, HOST, [], None, {}, version=version)
