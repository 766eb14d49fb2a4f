"""The options of `scons`, and `forgeline query` and `forgeline watch`."""

import json
import os
import pty
import re
import signal
import subprocess
import sys

import pytest

from tests.support.project import FORGELINE, Run, finish, wait_until
from tests.support.rules_sources import printing, source


@pytest.fixture
def small(project):
    project.write({"fx/a.py": source("a"), "fx/b.py": source("b"), "main.c": printing("1")})
    return project.rules(
        'env.CcLibrary(name="wrapper", deps=["//fx:a"])\n'
        'env.CcBinary(name="demo", srcs=["main.c"], deps=[":wrapper"] + select({"arm-32": ["//fx:b"], "default": []}))',
        fx='env.GeneratorLibraries(srcs=Glob("*.py"))',
    )


def test_a_dry_run_lists_the_steps_and_writes_nothing(small):
    planned = small.scons("-n", "//fx:a").steps
    assert not (small / "build").exists()
    assert [step for step in planned if not step.startswith("discover")] == small.scons("//fx:a").steps


def test_clean_removes_one_target_or_everything(small):
    small.scons("//fx/...")
    small.scons("-c", "//fx:a")
    assert {os.path.basename(path) for path in small.outputs() if "_objs" not in path} == {"b.h", "libb.a"}
    small.scons("-c")
    assert not small.outputs()


def test_help_lists_the_options_and_platforms_and_builds_nothing(small):
    text = small.write({"toolchains/robot.toml": 'extends = "host"'}).scons("-h").out
    assert all(word in text for word in ("--platforms", "--param", "--explain", "--cache-dir", "robot"))
    assert not (small / ".forgeline").exists()


def test_explain_gives_the_cause_and_a_command_that_repeats_each_step(small):
    small.scons("//fx:a")
    run = small.scons("//fx:a", "--explain", "--param=//fx:a:gain=16")
    assert "a: gain 1 → 16 in --param" in run.out and "a: the definition changed" in run.out
    built = small.outputs()
    for path in built:
        (small / path).unlink()
    for command in re.findall("to repeat: (.*)", run.out):
        small.run("sh", "-c", command)
    assert small.outputs() == built


def test_the_trace_has_an_event_for_each_step(small):
    run = small.scons("//fx:a", "--trace-file=out/trace.json")
    events = json.loads((small / "out/trace.json").read_text())["traceEvents"]
    assert set(run.steps) <= {event["name"] for event in events if event["ph"] == "X" and event["dur"] > 0}


def test_steps_run_in_parallel_by_default(project):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("there is only one core")
    project.variables["SCONSFLAGS"] = ""
    project.rules("""
        for own, other in ["ab", "ba"]:
            meet = f"touch {own}.on; until [ -e {other}.on ]; do sleep .05; done"
            env.Genrule(name=own, outs=[own], cmd=meet + "; touch $@")
    """)
    assert project.scons("//...", "--step-timeout=60").ran("generate") == ["//:a", "//:b"]


def test_a_terminal_gets_a_count_and_a_log_gets_plain_lines(project):
    project.rules('env.Genrule(name="g", outs=["g"], cmd="touch $@")')
    assert project.scons("-n", "//:g").out == "generate //:g\ncopy     //:g [host]\n"
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "SCons", "-Q", "//:g"]
    subprocess.run(command, cwd=project.root, env=project.environment() | {"TERM": "xterm"}, stdout=theirs, check=True)
    shown = re.sub(r"\033\[\d+m", "", os.read(ours, 1000).decode())
    assert shown.splitlines() == ["[1/2] generate //:g", "[2/2] copy     //:g [host]"]


def test_query_answers_deps_and_rdeps_for_the_chosen_platforms(small):
    assert small.forgeline("query", "deps(//:demo)").out.split() == ["//:demo", "//:wrapper", "//fx:a"]
    assert "//fx:b" in small.forgeline("query", "deps(//:demo)", "--platforms=linux-armv7").out
    answer = json.loads(small.forgeline("query", "rdeps(:a)", "--format=json", folder="fx").out)
    edges = {target["label"]: target["deps"] for target in answer["targets"]}
    assert edges == {"//fx:a": [], "//:wrapper": ["//fx:a"], "//:demo": ["//:wrapper"]}
    assert '"//:wrapper" -> "//fx:a";' in small.forgeline("query", "deps(//:demo)", "--format=dot").out


@pytest.mark.parametrize(
    ("query", "phrase"),
    [
        ("dep(//:demo)", "did you mean 'deps'?"),
        ("deps(//:dem)", "did you mean '//:demo'?"),
        ("params(//:demo)", "a CcBinary"),
    ],
)
def test_a_wrong_query_is_refused(small, query, phrase):
    assert phrase in small.forgeline("query", query, status=1).err


@pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")
def test_watch_rebuilds_what_each_save_affects_and_outlives_mistakes(project):
    project.write({"a.py": source("a", "helper.N", imports="import helper"), "b.py": source("b"), "helper.py": "N = 1"})
    project.rules('env.GeneratorLibraries(srcs=Glob("[a-c].py"))')
    watcher = project.start("timeout", "300", "sh", "-c", 'exec "$@" 2>&1', "sh", *FORGELINE, "watch")

    def after(files):
        project.write(files)
        text = ""
        while "Watching for changes" not in text:
            line = watcher.stdout.readline()
            assert line, f"the watcher ended:\n{text}"
            text += line
        return Run(0, text, "")

    try:
        assert after({}).ran("compile") == ["//:a", "//:b"]
        assert after({"helper.py": "N = 2"}).ran("compile") == ["//:a"]
        assert after({"b.py": source("b") + "# A comment.\n"}).steps == ["discover b.py", "evaluate //:b [host]"]
        assert "helper.py:1: SyntaxError" in after({"helper.py": "N ="}).out
        assert after({"helper.py": "N = 3"}).ran("compile") == ["//:a"]
        assert after({"b.toml": "gain = 5"}).ran("compile") == ["//:b"]
        good = (project / "SConstruct").read_text()
        assert "NameError" in after({"SConstruct": "nonsense\n"}).out
        assert "Finished" in after({"SConstruct": good}).out
        assert after({"c.py": source("c")}).ran("compile") == ["//:c"]
        project.scons("-q")
    finally:
        watcher.send_signal(signal.SIGINT)
        finish(watcher, status=None)
    wait_until(lambda: not project.processes(), seconds=10)


def test_watch_can_be_stopped_when_it_was_started_in_the_background(project):
    watcher = project.rules("").start("sh", "-c", 'trap "" INT; exec "$@"', "sh", *FORGELINE, "watch")
    assert any("Watching for changes" in line for line in watcher.stdout)
    watcher.terminate()
    try:
        assert watcher.wait(timeout=60) == 130
    finally:
        watcher.kill()
        watcher.communicate()
