"""`scons test`."""

from xml.etree import ElementTree

import pytest

READS_DATA = r"""
    #include <stdio.h>
    int main(int argc, char **argv) {
        FILE *file = argc > 1 ? fopen(argv[1], "r") : NULL;
        printf("checking <%s> \001\n", argv[1]);
        return !file || fgetc(file) != 'y';
    }
"""


@pytest.fixture
def suite(project):
    project.write(
        {
            "c/check.c": READS_DATA,
            "c/answer.txt": "yes",
            "py/helper.py": "VALUE = 1\n",
            "py/cases.py": "from helper import VALUE\ndef test_one(): assert VALUE == 1\ndef test_two(): assert VALUE",
            "py/script.py": "import sys\nassert sys.argv[1:] == ['a b']\n",
        }
    )
    return project.rules(
        "",
        c='env.CcTest(name="check", srcs=["check.c"], data=["answer.txt"], args=["$(location answer.txt)"])',
        py='env.PyTest(name="cases", srcs=["cases.py"])\nenv.PyTest(name="script", srcs=["script.py"], args=["a b"])',
    )


def cases(project, report):
    root = ElementTree.parse(project / "build/host" / report).getroot()
    return {case.get("name"): case.find("failure") is None for case in root.iter("testcase")}


def test_a_pass_is_not_rerun_until_its_data_or_an_imported_module_changes(suite):
    assert suite.scons("test").ran("test") == ["//c:check", "//py:cases", "//py:script"]
    again = suite.scons("test")
    assert not again.steps and again.out.count("(cached)") == 3
    suite.write({"c/answer.txt": "yes indeed", "py/helper.py": "VALUE = 2 - 1\n"})
    assert suite.scons("test").steps == ["test //c:check [host]", "test //py:cases [host]"]
    assert cases(suite, "py/cases.xml") == {"test_one": True, "test_two": True}


def test_a_failure_is_reported_in_junit_does_not_hide_other_tests_and_is_rerun(suite):
    suite.write({"c/answer.txt": "no", "py/helper.py": "VALUE = 2\n"})
    run = suite.scons("test", "-j1", status=2)
    assert "checking <c/answer.txt>" in run.err and "Tests: 2 failed, 1 passed." in run.out
    assert cases(suite, "c/check.xml") == {"//c:check": False}
    assert cases(suite, "py/cases.xml") == {"test_one": False, "test_two": True}
    assert suite.scons("test", "//c/...", status=2).steps == ["test //c:check [host]"]


def test_a_test_that_hangs_is_stopped(project):
    project.write({"spin.py": "while True: pass\n"}).rules('env.PyTest(name="spin", srcs=["spin.py"])')
    assert "was stopped after 0.5 s" in project.refusal("test", "--step-timeout=0.5")
    assert cases(project, "spin.xml") == {"//:spin": False}


def test_tests_run_through_the_platforms_runner_and_are_skipped_without_it(suite):
    suite.write(
        {
            "runner.sh": 'echo "$1" > ran.txt; exec "$@"\n',
            "toolchains/wrapped.toml": 'extends = "host"\nrunner = ["sh", "runner.sh"]\n',
            "toolchains/absent.toml": 'extends = "host"\nrunner = ["no-such-emulator"]\n',
        }
    )
    run = suite.scons("test", "//c:check", "--platforms=wrapped,absent")
    assert (suite / "ran.txt").read_text() == "build/wrapped/c/check\n"
    assert "SKIPPED  //c:check [absent]" in run.out and "no-such-emulator" in run.out


def test_a_script_is_rerun_when_a_file_that_it_opened_changes_and_fails_with_its_own_frames(project):
    project.write({"check.py": "assert open('answer.txt').read() == 'yes'", "answer.txt": "yes"})
    project.rules('env.PyTest(name="check", srcs=["check.py"])').scons("test")
    assert not project.scons("test").steps
    message = project.write({"answer.txt": "no"}).refusal("test")
    assert 'File "check.py", line 1' in message and "runpy" not in message


def test_a_built_module_is_imported_from_a_package_that_has_an_init_file(project):
    project.write({"fx/__init__.py": "", "check.py": "from fx import made\nassert made.N == 1"})
    made = 'env.Genrule(name="module", outs=["made.py"], cmd="echo N = 1 > $@")'
    run = project.rules('env.PyTest(name="check", srcs=["check.py"], deps=["//fx:module"])', fx=made).scons("test")
    assert "1 passed" in run.out
