"""The C and C++ rules, and `Genrule`."""

import json
import shutil

import pytest

from tests.support.project import Project
from tests.support.rules_sources import printing

needs_cxx = pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")


@pytest.fixture
def layered(project):
    project.write(
        {
            "base/base.h": '#include "base/inner.h"\nint base(void);\n',
            "base/inner.h": "#define INNER 2\n",
            "base/base.c": '#include "base.h"\nint base(void) { return 40; }\n',
            "base/other.c": "int other(void) { return 0; }\n",
            "app/main.c": printing("base() + INNER + EXTRA", "base/base.h"),
        }
    )
    return project.rules(
        "",
        base='env.CcLibrary(name="base", srcs=["base.c", "other.c"], hdrs=["base.h"])\n'
        'env.CcLibrary(name="middle", deps=[":base"])',
        app='env.CcBinary(name="demo", srcs=["main.c"], deps=["//base:middle"], copts=["-DEXTRA=100"])',
    )


def test_an_undeclared_header_at_any_depth_recompiles_only_its_users(layered):
    layered.scons()
    assert layered.run("build/host/app/demo").out == "142"
    layered.edit("base/inner.h", "2", "3")
    assert layered.scons().ran("cc") == ["//app:demo main.c", "//base:base base.c"]
    assert layered.run("build/host/app/demo").out == "143"


def test_a_new_header_that_hides_another_is_noticed(layered):
    layered.scons()
    layered.write({"app/base/base.h": "int base(void);\n#define INNER 9\n"}).scons()
    assert layered.run("build/host/app/demo").out == "149"


def test_changing_copts_recompiles_and_says_which_flag(layered):
    layered.scons()
    layered.edit("app/SConscript", "100", "200")
    run = layered.scons("--explain")
    assert run.ran("cc") == ["//app:demo main.c"]
    assert "demo: the command changed (with -DEXTRA=200, without -DEXTRA=100)" in run.out


def test_a_compile_error_shows_the_compilers_message_and_keeps_the_old_program(layered):
    layered.scons()
    layered.edit("app/main.c", "return 0", "return nothing")
    message = layered.refusal()
    assert "app/main.c:3" in message and "app/SConscript:3: //app:demo main.c [host]" in message
    assert layered.run("build/host/app/demo").out == "142"


def test_compile_commands_lists_each_source_with_a_command_that_works(layered):
    layered.scons("//base:base")
    layered.scons("//app:demo")
    entries = json.loads((layered / "compile_commands.json").read_text())
    assert sorted(entry["file"] for entry in entries) == ["app/main.c", "base/base.c", "base/other.c"]
    built = (layered / entries[0]["output"]).read_bytes()
    (layered / entries[0]["output"]).unlink()
    layered.run(*entries[0]["arguments"], folder=entries[0]["directory"])
    assert (layered / entries[0]["output"]).read_bytes() == built


def test_the_cache_serves_c_objects_only_while_their_headers_match(layered, tmp_path):
    cache = f"--cache-dir={tmp_path / 'cache'}"
    layered.scons(cache)
    layered.edit("base/inner.h", "2", "3")
    assert len(layered.scons(cache).ran("cc")) == 2
    layered.edit("base/inner.h", "3", "2")
    assert not layered.scons(cache).ran("cc")
    assert layered.run("build/host/app/demo").out == "142"


def test_a_changed_c_compiler_recompiles_everything_that_it_made(layered):
    layered.write({"cc.sh": 'exec cc "$@"\n', "toolchains/own.toml": 'extends = "host"\ncc = ["sh", "cc.sh"]\n'})
    layered.scons("--platforms=own")
    layered.edit("cc.sh", "exec", "# version 2\nexec")
    run = layered.scons("--platforms=own", "--explain")
    assert len(run.ran("cc")) == 3 and "sh cc.sh changed" in run.out


def test_a_toolchain_files_flags_affect_only_its_platform(layered):
    layered.write({"toolchains/own.toml": 'extends = "host"\ncopts = ["-DA"]\n'}).scons("--platforms=host,own")
    layered.edit("toolchains/own.toml", "-DA", "-DB")
    steps = layered.scons("--platforms=host,own").steps
    assert len(steps) == 3 and all(step.endswith("[own]") for step in steps)


@needs_cxx
def test_a_c_program_links_a_cxx_library_through_a_shared_library(project):
    project.write(
        {
            "text/count.cpp": '#include <string>\nextern "C" int count() { return std::to_string(12345).size(); }\n',
            "text/count.h": "int count(void);\n",
            "main.c": printing("count()", "text/count.h"),
        }
    ).rules(
        'env.CcBinary(name="string", srcs=["main.c"], deps=["//text:text"])',
        text='env.CcLibrary(name="count", srcs=["count.cpp"], hdrs=["count.h"])\n'
        'env.CcSharedLibrary(name="text", deps=[":count"])',
    )
    project.scons()
    assert project.run("../build/host/string", folder="text").out == "5"


def test_a_genrule_runs_once_for_all_platforms_with_a_tool_built_for_the_host(project):
    project.write({"tool.c": printing("6 * 7"), "use.c": '#include "answer.h"\nint use(void) { return ANSWER; }\n'})
    project.rules("""
        env.CcBinary(name="tool", srcs=["tool.c"], tags=["manual"])
        command = 'echo "#define ANSWER $$($(location :tool))" > $@'
        env.Genrule(name="answer", outs=["answer.h"], tools=[":tool"], cmd=command)
        env.CcLibrary(name="use", srcs=["use.c", "answer.h"])
    """)
    project.write({"toolchains/other.toml": 'extends = "host"\n', "toolchains/third.toml": 'extends = "host"\n'})
    run = project.scons("--platforms=other,third")
    assert run.ran("generate") == ["//:answer"] and run.ran("link") == ["//:tool"]
    assert (project / "build/third/answer.h").read_text() == "#define ANSWER 42\n"
    project.edit("tool.c", "6 * 7", "2 * 21")
    assert project.scons("--platforms=other,third").steps == ["cc //:tool tool.c [host]"]


def test_a_genrule_understands_sconss_variables_and_leaves_the_shells(project):
    project.write({"a b.txt": "1", "c.txt": "2"}).rules("""
        command = "for f in $SOURCES; do cat \\"$f\\"; done > ${TARGETS[1]}; cp $SOURCE $TARGET"
        env.Genrule(name="g", srcs=["a b.txt", "c.txt"], outs=["first", "sub/first"], cmd=command)
    """)
    project.scons("//:g")
    assert [(project / "build/host" / name).read_text() for name in ("first", "sub/first")] == ["1", "12"]


@pytest.mark.parametrize(
    ("command", "phrase"), [("echo part > $@; exit 3", "exited with status 3"), ("true", "cmd did not make out.txt")]
)
def test_a_failed_genrule_leaves_no_output_and_fails_again(project, command, phrase):
    project.rules(f'env.Genrule(name="g", outs=["out.txt"], cmd="{command}")')
    assert all(phrase in project.refusal("//:g") for _ in range(2))
    assert not (project / "build/host/out.txt").exists()


def test_including_a_generated_header_that_is_not_declared_is_an_error_even_if_it_exists(project):
    project.write({"main.c": printing("N", "n.h")}).rules("""
        env.Genrule(name="n", outs=["n.h"], cmd="echo '#define N 1' > $@")
        env.CcBinary(name="demo", srcs=["main.c"])
    """)
    project.scons("//:n")
    assert "it includes build/host/n.h, which none of its deps, srcs or hdrs provides" in project.refusal()


def test_rules_and_the_projects_own_builders_can_feed_each_other(project):
    project.write({"seed.txt": "5"}).rules("""
        header = env.Command("made/seed.h", "seed.txt", "echo \\\\#define SEED `cat $SOURCE` > $TARGET")
        env.CcBinary(name="demo", srcs=["main.c", header])
        env.Command("said.txt", "build/host/demo", "./$SOURCE > $TARGET")
    """)
    project.write({"main.c": printing("SEED", "made/seed.h")}).scons("said.txt")
    project.write({"seed.txt": "6"}).scons("said.txt")
    assert (project / "said.txt").read_text() == "6"
    project.scons("-q", "said.txt")


def test_debug_information_does_not_depend_on_the_folder(tmp_path):
    outputs = []
    for name in ("one", "another one"):
        project = Project(tmp_path / name).write({"main.c": printing("(int)sizeof __FILE__")})
        project.rules('env.CcBinary(name="demo", srcs=["main.c"], copts=["-g"])').scons()
        outputs.append(project.outputs())
    assert outputs[0] == outputs[1]
