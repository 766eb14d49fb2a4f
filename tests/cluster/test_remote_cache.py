import shutil
import socket

import pytest

from forgeline.cluster import store
from tests.support.project import Project
from tests.support.rules_sources import source

pytest.importorskip("fsspec")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "a").write({"a.py": source("a")}).rules('env.GeneratorLibrary(name="a", srcs=["a.py"])')


def test_a_url_serves_another_checkout_and_damage_costs_a_warning(project, tmp_path):
    option = f"--cache-dir=file://{tmp_path / 'cache'}"
    other = Project(shutil.copytree(project.root, tmp_path / "other"))
    assert project.scons(option).ran("compile") == ["//:a"]
    assert other.scons(option).ran("cached") == ["//:a"]
    assert other.outputs() == project.outputs()

    for entry in (path for path in (tmp_path / "cache").rglob("*") if path.is_file()):
        entry.write_bytes(entry.read_bytes()[:-9])
    shutil.rmtree(other / "build")
    run = other.scons(option)
    assert "is damaged" in run.err and run.ran("compile") == ["//:a"]
    assert other.outputs() == project.outputs()


def test_an_unreachable_cache_costs_one_warning_that_keeps_its_password(project):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        run = project.scons(f"--cache-dir=ftp://ada:sesame@127.0.0.1:{unused.getsockname()[1]}/cache")
    assert run.ran("compile") == ["//:a"]
    assert run.err.count("warning: cannot read the cache ftp://127.0.0.1") == 1 and "sesame" not in run.err


def test_a_server_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(store, "_SECONDS_TO_LIST", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(OSError, match="no answer"):
        list(store.RemoteStore(f"ftp://127.0.0.1:{silent.getsockname()[1]}/cache").entries("ab/cd"))


def test_an_object_store_holds_several_entries_on_a_shelf(tmp_path):
    objects = store.RemoteStore(f"memory://{tmp_path.name}")
    assert not list(objects.entries("ab/cd"))
    objects.write("ab/cd", "one", b"1")
    objects.write("ab/cd", "two", b"2")
    objects.write("ab/ce", "one", b"3")
    assert dict(objects.entries("ab/cd")) == {"one": b"1", "two": b"2"}


def test_an_unknown_protocol_costs_a_warning(project):
    assert "cannot read the cache nosuch://x" in project.scons("--cache-dir=nosuch://x").err
