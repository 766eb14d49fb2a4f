"""Generators that fail, misbehave or are interrupted."""

import os
import signal
import sys

import pytest

from tests.support.project import Project, finish, wait_until
from tests.support.rules_sources import source

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")

BAD_AND_GOOD = 'env.GeneratorLibrary(name="bad", srcs=["bad.py"])\nenv.GeneratorLibrary(name="good", srcs=["good.py"])'
STARTS_A_CHILD_AND_HANGS = "subprocess.Popen(['sleep', '600']); open('started', 'w').close(); time.sleep(600)"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 / 0", "bad.py:10: ZeroDivisionError: division by zero"),
        ("def (", "bad.py:10: SyntaxError: invalid syntax"),
        ("sys.exit(0)", "bad.py:10: the generator called exit(0)"),
        ("os._exit(0)", "SConstruct:5: the generator exited with status 0"),
        ("ctypes.string_at(0)", "bad.py:10: the generator was killed by signal 11"),
        ("input()", "bad.py:10: EOFError"),
        ("os.kill(os.getppid(), 9)", "SConstruct:5: the worker process ended unexpectedly"),
        ("fl.data_path('x')", "bad.py:10: 'x' is not in the rule's srcs or data"),
    ],
)
def test_a_failing_generator_fails_alone_at_the_users_line(project, body, message):
    project.write({"bad.py": source("bad", body=body, imports="import ctypes, os, sys"), "good.py": source("good")})
    assert project.rules(BAD_AND_GOOD).refusal("-k", "-j1").startswith(message)
    assert (project / "build/host/libgood.a").exists() and not (project / "build/host/libbad.a").exists()


def test_a_hanging_generator_is_stopped_and_shown_where(project):
    project.write({"bad.py": source("bad", body="while True: pass"), "good.py": source("good")}).rules(BAD_AND_GOOD)
    assert project.refusal("--step-timeout=2", "//:bad").startswith("bad.py:10: the generator was stopped after 2 s")


def test_what_a_generator_prints_or_changes_reaches_no_other(project):
    meddling = "print('hello'); os.write(1, b'raw\\n'); os.chdir('/'); helper.N = 0; fl.Var = None; sys.stdout = None"
    text = source("bad", body="Var = fl.Var; " + meddling, imports="import os, sys, helper").replace(
        "= fl.Var(", "= Var("
    )
    project.write(
        {"bad.py": text, "good.py": source("good", "1 // helper.N", imports="import helper"), "helper.py": "N = 1"}
    )
    assert "From //:bad [host]:\nhello\nraw\n" in project.rules(BAD_AND_GOOD).scons("-j1").out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a.toml": "#\ngian = 2"}, "a.toml:2: "),
        ({"a.toml": "gain = 1.5"}, "a.toml:1: "),
        ({"a.py": source("aa")}, "SConstruct:5: a.py has no generator 'a'; did you mean 'aa'?"),
        ({"a.py": source("a") + "        self.output.vectorize(x)\n"}, "a.py:12: "),
    ],
)
def test_a_wrong_param_generator_or_schedule_is_told_once_and_leaves_earlier_outputs(project, change, message):
    platforms = "--platforms=host,linux-armv7"
    project.write({"a.py": source("a")}).rules('env.GeneratorLibrary(name="a", srcs=["a.py"])').scons(platforms)
    before = project.stamps("*.[ah]")
    told = [
        line for line in project.write(change).refusal("-k", platforms).splitlines() if not line.startswith("scons")
    ]
    assert len(told) == 1 and told[0].startswith(message)
    assert project.stamps("*.[ah]") == before


def test_a_file_that_cannot_be_listed_fails_only_its_own_libraries(project):
    project.write({"bad.py": source("bad"), "good.py": source("good")})
    project.rules('env.GeneratorLibraries(srcs=Glob("*.py"))').scons()
    project.write({"bad.py": "import nothing\n", "good.py": source("good", "2")})
    run = project.scons("-k", status=2)
    assert run.err.startswith("bad.py:1: ModuleNotFoundError") and run.ran("compile") == ["//:good"]
    assert (project / "build/host/libbad.a").exists()
    assert not project.scons("//:good").err


def test_a_full_disk_fails_the_step_and_the_next_build_is_right(project):
    project.write({"a.py": source("a")}).rules('env.GeneratorLibrary(name="a", srcs=["a.py"])').scons()
    right = project.outputs()
    project.scons("-c")
    run = project.run("sh", "-c", f"ulimit -f 2; exec {sys.executable} -m SCons -Q", status=2)
    assert "File too large" in run.err and "Traceback" not in run.err
    project.scons()
    assert project.outputs() == right


def test_sources_that_cannot_be_written_are_built_through_links_and_left_alone(tmp_path):
    sources = Project(tmp_path / "sources").write({"p/a.py": source("a", imports="import helper"), "p/helper.py": ""})
    sources.rules("", p='env.GeneratorLibrary(name="a", srcs=["a.py"])')
    (sources / ".forgeline").touch()  # Permissions do not stop root, but a file in a folder's place does.
    assert "ln -s" in sources.refusal()
    before, links = sorted(sources.root.rglob("*")), Project(tmp_path / "links")
    links.run("sh", "-c", "ln -s ../sources/* .")
    assert links.scons().ran("compile") == ["//p:a"]
    assert sorted(sources.root.rglob("*")) == before
    sources.write({"p/helper.py": "UNUSED = 1"})
    assert links.scons().ran("evaluate") == ["//p:a"]


@needs_proc
@pytest.mark.parametrize("rule", ['GeneratorLibrary(name="a", srcs=["a.py"])', 'GeneratorLibraries(srcs=["top.py"])'])
@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.kill, signal.SIGKILL)]
)
def test_an_interrupted_or_killed_build_leaves_no_process(project, rule, send, number):
    project.write({"a.py": source("a", body=STARTS_A_CHILD_AND_HANGS, imports="import subprocess, time")})
    project.write({"top.py": "import subprocess, time\n" + STARTS_A_CHILD_AND_HANGS}).rules(f"env.{rule}")
    build = project.start_scons()
    wait_until((project / "started").exists)
    send(build.pid, number)
    run = finish(build, status=None)
    assert run.status != 0 and "Traceback" not in run.err
    wait_until(lambda: not project.processes(), seconds=10)


def test_a_build_of_only_the_projects_own_targets_may_run_scons_itself(project):
    project.rules(f"""
        env.Genrule(name="g", outs=["g"], cmd="touch $@")
        env.AlwaysBuild(env.Alias("outer", [], "{sys.executable} -m SCons -Q //:g"))
    """)
    assert project.scons("outer").ran("generate") == ["//:g"]


def test_two_builds_in_one_folder_wait_for_each_other(project):
    project.rules(
        'env.Genrule(name="g", outs=["g"], cmd="touch started; until [ -e go ]; do sleep .05; done; touch $@")'
    )
    first = project.start_scons("//:g")
    wait_until((project / "started").exists)
    second = project.start_scons("//:g")
    assert second.stdout.readline().startswith("Waiting for another build")
    project.write({"go": ""})
    assert finish(first).ran("generate") == ["//:g"] and not finish(second).steps


def test_keep_going_past_a_failure_that_is_reached_twice_reports_no_cycle(project):
    project.write({"a.c": "", "main.c": "int main(void) { return 0; }"}).rules("""
        env.Genrule(name="broken", outs=["broken.h"], cmd="false")
        env.CcLibrary(name="first", srcs=["a.c", ":broken"])
        env.CcLibrary(name="second", srcs=["a.c", ":broken"])
        env.CcBinary(name="demo", srcs=["main.c"], deps=[":second"])
        Default("//:first", "//:second", "//:demo")
    """)
    assert "cycle" not in project.refusal("-k", "-j1")


def test_a_cycle_among_the_projects_own_targets_is_still_reported(project):
    project.rules('env.Command("a", "b", "touch $TARGET")\nenv.Command("b", "a", "touch $TARGET")')
    assert "a -> b -> a" in project.scons("a", status=2).err
