"""What runs after each kind of change."""

import os
import shutil
import sys

import llvmlite
import pytest

from tests.support.project import REPOSITORY, Project
from tests.support.rules_sources import IMPORT, caller, generator, source

TWO_IN_ONE_FILE = IMPORT + generator("a", "10") + generator("b", "20")


@pytest.fixture
def pair(project, shared_cache):
    """Two generators in one file, and a program that uses the first."""
    project.write({"fx.py": TWO_IN_ONE_FILE, "main.c": caller("a")}).rules("""
        env.GeneratorLibraries(srcs=["fx.py"])
        env.CcBinary(name="demo", srcs=["main.c"], deps=[":a"])
    """)
    project.scons(shared_cache)
    return project


def user_and_bystander(project, value, body="", imports=""):
    project.write({"pkg/user.py": source("user", value, body, imports=imports), "pkg/other.py": source("other")})
    rules = 'env.GeneratorLibrary(name="user", srcs=["user.py"])\nenv.GeneratorLibrary(name="other", srcs=["other.py"])'
    project.rules("", pkg=rules).scons()


REBUILT_USER = ["archive //pkg:user [host]", "compile //pkg:user [host]", "evaluate //pkg:user [host]"]


def test_with_nothing_or_only_an_mtime_changed_nothing_runs_and_no_compiler_is_loaded(pair):
    for path in [*pair.root.glob("*.*"), *(pair / "build").rglob("*")]:
        os.utime(path, (1e9, 1e9))
    pair.scons("-q")
    watching = (
        "import atexit, sys\n"
        "sys.addaudithook(lambda event, _: event in ('subprocess.Popen', 'os.fork') and print('started'))\n"
        "atexit.register(lambda: print(*{'llvmlite', 'numpy', 'numba', 'forgeline.lang'} & set(sys.modules), end=''))\n"
    )
    pair.write({"SConstruct": watching + (pair / "SConstruct").read_text()})
    assert pair.scons().out == "scons: `.' is up to date.\n"


def test_a_comment_a_renamed_local_or_a_moved_class_only_evaluates(pair):
    before = {pattern: pair.stamps(pattern) for pattern in ("*.o", "*.h", "*.a", "demo")}
    moved = "# A comment.\n" + IMPORT + generator("b", "20") + generator("a", "10")
    pair.write({"fx.py": moved.replace('x = fl.Var("x"); self.output[x] = x', 'i = fl.Var("x");  self.output[i] = i')})
    pair.scons("-q", status=1)
    assert pair.scons().steps == ["evaluate //:a [host]", "evaluate //:b [host]"]
    assert before == {pattern: pair.stamps(pattern) for pattern in before}


def test_editing_one_of_two_generators_compiles_it_and_relinks_its_dependants(pair):
    path = pair / "fx.py"
    times = (path.stat().st_atime_ns, path.stat().st_mtime_ns)
    pair.edit("fx.py", "10", "11")
    os.utime(path, ns=times)
    run = pair.scons()
    assert (run.ran("compile"), run.ran("cc"), run.ran("link")) == (["//:a"], [], ["//:demo"])
    assert pair.run("build/host/demo").out == "11 "


def test_an_import_at_any_depth_or_late_rebuilds_only_its_users(project):
    project.write({"pkg/near.py": "from lib.deep import N\n", "lib/deep.py": "N = 1\n", "late.py": "M = 1\n"})
    by_path = "spec = util.spec_from_file_location('late', 'late.py'); late = util.module_from_spec(spec)"
    project.run(sys.executable, "-m", "compileall", ".")
    imports = "import near; from importlib import util"
    user_and_bystander(project, "near.N + late.M", by_path + "; spec.loader.exec_module(late)", imports)
    for name in ("lib/deep.py", "late.py"):
        times = ((project / name).stat().st_atime_ns, (project / name).stat().st_mtime_ns)
        project.edit(name, "1", "2")
        os.utime(project / name, ns=times)
        assert project.scons().steps == REBUILT_USER
    project.edit("late.py", "2", "1 + 1")
    assert project.scons().steps == ["evaluate //pkg:user [host]"]


def test_a_module_that_appears_or_vanishes_changes_what_is_imported(project):
    project.write({"tuning.py": "N = 1\n"})
    user_and_bystander(project, "tuning.N", imports="import tuning")
    assert not project.write({"pkg/unrelated.py": "", "notes.txt": ""}).scons().steps
    assert project.write({"pkg/tuning.py": "N = 2\n"}).scons().steps == REBUILT_USER
    (project / "pkg/tuning.py").unlink()
    assert project.scons().steps == REBUILT_USER
    (project / "tuning.py").unlink()
    assert "No module named 'tuning'" in project.refusal()
    project.write({"pkg/user.py": source("user", "5")}).scons()


def test_data_files_folders_and_variables_that_a_generator_reads_are_inputs(project):
    value = (
        "int(numpy.loadtxt('pkg/table.txt')) + len(os.listdir('plugins')) + os.path.exists('flag')"
        " + int(os.environ.get('EXTRA_GAIN', 0))"
    )
    project.write({"pkg/table.txt": "1", "plugins/one": ""})
    user_and_bystander(project, value, imports="import os, numpy")
    for change, cause in [
        ({"pkg/table.txt": "2"}, "pkg/table.txt changed"),
        ({"plugins/two": ""}, "the files in plugins"),
        ({"flag": ""}, "flag appeared"),
    ]:
        run = project.write(change).scons("--explain")
        assert run.steps == REBUILT_USER and f"user: {cause}" in run.out
    project.variables["UNRELATED"] = "1"
    assert not project.scons().steps
    project.variables["EXTRA_GAIN"] = "31415926"
    assert project.scons().steps == REBUILT_USER
    assert b"31415926" not in (project / ".forgeline/journal").read_bytes()


def test_one_selectors_table_rebuilds_only_the_variants_that_it_matches(project):
    project.write({"a.py": source("a"), "a.toml": "[target.arm]\ngain = 8\n[target.x86-64-avx512]\ngain = 32\n"})
    platforms = "--platforms=linux-x86_64,linux-aarch64"
    project.rules('env.GeneratorLibrary(name="a", srcs=["a.py"])').scons(platforms)
    project.edit("a.toml", "32", "16")
    run = project.scons(platforms, "--explain")
    assert run.ran("evaluate") == ["//:a avx512_skylake [linux-x86_64]"]
    assert not any("aarch64" in step or "avx2" in step for step in run.steps)
    assert "a: gain 32 → 16 in a.toml" in run.out
    project.edit("a.toml", "[target.arm]", "# Only a comment.\n[target.arm]")
    assert not project.scons(platforms).steps


def test_host_then_cuda_then_host_does_nothing_the_third_time(project):
    project.write({"a.py": source("a")}).rules('env.GeneratorLibrary(name="a", srcs=["a.py"])').scons()
    assert project.scons("--platforms=host-cuda").ran("compile") == ["//:a [host-cuda]"]
    assert not project.scons().steps
    assert (project / "build/host-cuda/liba.a").exists()


def test_a_new_forgeline_llvmlite_or_runtime_rebuilds_what_each_affects(project, tmp_path):
    tools = tmp_path / "tools"
    for folder in ("forgeline", "runtime", "toolchains"):
        shutil.copytree(REPOSITORY / folder, tools / folder)
    shutil.copytree(llvmlite.__path__[0], tools / "llvmlite", copy_function=os.symlink)
    project.variables["PYTHONPATH"] = str(tools)
    project.write({"a.py": source("a"), "main.c": caller("a")})
    project.rules(
        'env.GeneratorLibrary(name="a", srcs=["a.py"])\nenv.CcBinary(name="demo", srcs=["main.c"], deps=[":a"])'
    )
    project.scons()

    def after_changing(name, addition):
        text = (tools / name).read_text()
        (tools / name).unlink()
        (tools / name).write_text(text + addition)
        return project.scons().steps

    assert after_changing("forgeline/driver/compile.py", "# new\n") == ["compile //:a [host]", "evaluate //:a [host]"]
    assert after_changing("llvmlite/binding/module.py", "# new\n") == ["compile //:a [host]"]
    recompiled = after_changing("runtime/forgeline_runtime.h", "/* new */\n")
    assert recompiled == ["cc //:demo main.c [host]", "cc the runtime's core.c [host]"]


def test_the_cache_serves_an_earlier_state_and_another_checkout_and_survives_damage(project, tmp_path):
    cache = f"--cache-dir={tmp_path / 'cache'}"
    project.write({"a.py": source("a", "helper.N", imports="import helper"), "helper.py": "N = 1"})
    project.rules('env.GeneratorLibrary(name="a", srcs=["a.py"])').scons(cache)
    first = project.outputs()
    assert project.write({"helper.py": "N = 2"}).scons(cache).ran("compile") == ["//:a"]
    assert not project.write({"helper.py": "N = 1"}).scons(cache).ran("compile")
    other = Project(shutil.copytree(project.root, tmp_path / "other", ignore=shutil.ignore_patterns("build", ".*")))
    assert other.scons(cache).ran("cached") == ["//:a"]
    assert project.outputs() == other.outputs() == first

    for entry in (path for path in (tmp_path / "cache").rglob("*") if path.is_file()):
        entry.write_bytes(entry.read_bytes()[:-1] + b"?")
    shutil.rmtree(other / "build")
    run = other.scons(cache)
    assert "is damaged" in run.err and run.ran("compile") == ["//:a"]
    assert other.outputs() == first


def test_an_unwritable_cache_costs_only_a_warning(project):
    project.write({"a.c": "int a;", "file": ""}).rules('env.CcLibrary(name="a", srcs=["a.c"])')
    assert "cannot write to the cache" in project.scons("--cache-dir=file/cache").err


def test_damaged_outputs_and_state_are_made_again(pair):
    before = pair.outputs()
    (pair / "build/host/a.h").write_text("#error")
    (pair / "build/host/libb.a").unlink()
    journal = pair / ".forgeline/journal"
    journal.write_bytes(journal.read_bytes()[:-20])
    (pair / ".forgeline/digests").write_text("{")
    pair.scons()
    assert pair.outputs() == before


def test_a_build_killed_between_an_output_and_its_record_is_not_trusted(pair):
    before, journal = pair.outputs(), (pair / ".forgeline/journal").read_bytes()
    pair.edit("fx.py", "10", "11")
    pair.scons()
    pair.write({".forgeline/journal": journal}).edit("fx.py", "11", "10")
    pair.scons()
    assert pair.outputs() == before


def test_a_removed_generator_takes_its_outputs_with_it(pair):
    pair.write({"fx.py": IMPORT + generator("a", "10")}).scons()
    assert not [path for path in pair.outputs() if "/b" in path or "libb" in path]


def test_a_source_saved_while_it_is_being_evaluated_is_evaluated_again(project):
    rewrite = "os.system('echo N = 2 > helper.py')"
    project.write({"a.py": source("a", "helper.N", rewrite, imports="import os, helper"), "helper.py": "N = 1\n"})
    project.rules('env.GeneratorLibrary(name="a", srcs=["a.py"])').scons()
    assert project.scons().ran("compile") == ["//:a"]
    assert not project.scons().steps
