"""Labels, wildcards, visibility, `select()` and `compatible_with`, on rules that need no compiler."""

import pytest

from tests.support.rules_sources import printing


def text_rule(name, text="x", more=""):
    return f'env.Genrule(name="{name}", outs=["{name}.txt"], cmd="echo {text} > $@", {more})\n'


def test_a_label_may_be_used_before_it_is_declared(project):
    project.rules(
        'env.Genrule(name="both", srcs=["//late:b", ":a"], outs=["both.txt"], cmd="cat $(SRCS) > $@")\n'
        + text_rule("a", "A"),
        late=text_rule("b", "B"),
    )
    project.scons("//:both")
    assert (project / "build/host/both.txt").read_text() == "B\nA\n"


def test_patterns_choose_a_package_or_a_tree_and_skip_manual_targets(project):
    packages = {"a": text_rule("one") + text_rule("hidden", more='tags=["manual"]'), "a/b": text_rule("two")}
    project.rules("", **packages, ab=text_rule("three"))
    assert project.scons("-n", "//a:all").ran("generate") == ["//a:one"]
    assert project.scons("-n", "//a/...").ran("generate") == ["//a/b:two", "//a:one"]
    assert project.scons("-n", "a/b").ran("generate") == ["//a/b:two"]
    assert project.scons("-n", "-u", ":hidden", folder="a").ran("generate") == ["//a:hidden"]


def test_a_bare_scons_builds_libraries_and_binaries_but_no_tests_or_packages(project):
    project.write({"main.c": printing("1")}).rules("""
        env.CcBinary(name="program", srcs=["main.c"])
        env.CcTest(name="check", srcs=["main.c"])
        env.Package(name="bundle", deps=[":program"])
    """)
    assert project.scons().steps == ["cc //:program main.c [host]", "link //:program [host]"]


def test_a_rules_result_works_in_default_alias_and_deps(project):
    project.write({"main.c": printing("f()", "f.h"), "f.h": "int f(void);", "f.c": "int f(void) { return 4; }"})
    project.rules(f"""
        library = env.CcLibrary(name="f", srcs=["f.c"], hdrs=["f.h"])
        env.Alias("everything", [env.CcBinary(name="program", srcs=["main.c"], deps=[library])])
        Default({text_rule("chosen").strip()})
    """)
    assert project.scons().steps == ["copy //:chosen [host]", "generate //:chosen"]
    project.scons("everything")
    assert project.run("build/host/program").out == "4"


def test_sconss_own_functions_take_labels_and_wildcards(project):
    project.rules('Default("//a/...")\nenv.Alias("other", "//b:two")', a=text_rule("one"), b=text_rule("two"))
    assert project.scons().ran("generate") == ["//a:one"]
    assert project.scons("other").ran("generate") == ["//b:two"]


def test_renaming_a_genrules_output_removes_the_old_file(project):
    project.rules(text_rule("g")).scons("//:g")
    project.edit("SConstruct", "g.txt", "h.txt")
    project.scons("//:g")
    assert list(project.outputs()) == ["build/_generated/h.txt", "build/host/h.txt"]


def test_an_output_can_be_asked_for_by_its_path(project):
    project.rules('env.Genrule(name="g", outs=["a.txt", "b.txt"], cmd="touch $(OUTS)")\n' + text_rule("other"))
    assert project.scons("build/host/b.txt").ran("generate") == ["//:g"]
    assert project.scons("build/host").ran("generate") == ["//:other"]


def test_each_sconscript_is_read_once_whatever_the_platforms(project):
    project.rules('env.Packages(Glob("*/SConscript"))', a='print("reading a")\n' + text_rule("t"))
    assert project.scons("--platforms=host,linux-aarch64,wasm32-wasi", "//...").out.count("reading a") == 1


def test_a_long_chain_of_deps_does_not_overflow_the_stack(project):
    project.rules("""
        env.CcLibrary(name="l0")
        for i in range(1, 1500):
            env.CcLibrary(name=f"l{i}", deps=[f":l{i - 1}"])
    """)
    assert "is up to date" in project.scons("//:l1499").out


def test_containers_are_copied_when_a_rule_is_declared(project):
    project.rules("""
        outs = ["first.txt"]
        env.Genrule(name="g", outs=outs, cmd="touch $(OUTS)")
        outs[0] = "second.txt"
    """)
    project.scons("//:g")
    assert (project / "build/host/first.txt").exists()


def test_select_picks_the_most_specific_selector_and_adds_to_plain_values(project):
    project.rules("""
        word = select({"arm": "any-arm", "arm-64": "wide-arm", "default": "other"})
        env.Genrule(name="g", outs=["g.txt"], cmd="echo " + word + " > $@")
    """)
    project.scons("--platforms=linux-armv7,linux-aarch64,wasm32-wasi", "//:g")
    words = [
        (project / "build" / name / "g.txt").read_text() for name in ("linux-armv7", "linux-aarch64", "wasm32-wasi")
    ]
    assert words == ["any-arm\n", "wide-arm\n", "other\n"]


@pytest.mark.parametrize(
    ("visibility", "allowed"),
    [
        ("//visibility:private", []),
        ("//app:__pkg__", ["app"]),
        ("//app:__subpackages__", ["app", "app/tools"]),
        ("//visibility:public", ["app", "app/tools", "apple"]),
    ],
)
def test_visibility_limits_who_may_depend_on_a_target(project, visibility, allowed):
    users = dict.fromkeys(["app", "app/tools", "apple"], 'env.CcLibrary(name="user", deps=["//base:lib"])')
    base = f'env.CcLibrary(name="lib", visibility=["{visibility}"])\nenv.CcLibrary(name="sibling", deps=[":lib"])'
    errors = project.rules("", base=base, **users).scons("-k", status=None).err
    assert [user for user in users if f"//base:lib is not visible from //{user}:user" not in errors] == allowed
    assert "sibling" not in errors


def test_a_wildcard_skips_an_unsuitable_target_and_its_dependants(project):
    project.rules(
        text_rule("anywhere")
        + 'env.CcLibrary(name="neon", hdrs=[":table"], compatible_with=["arm"])\n'
        + 'env.CcLibrary(name="user", deps=[":neon"], hdrs=[":other"])\n'
        + text_rule("table", more='tags=["manual"]')
        + text_rule("other", more='tags=["manual"]')
    )
    copied = project.scons("-n", "--platforms=linux-aarch64,wasm32-wasi", "//...").ran("copy")
    assert [subject for subject in copied if "wasm" in subject] == ["//:anywhere [wasm32-wasi]"]
    assert len(copied) == 4


def test_a_program_that_depends_on_a_library_for_another_cpu_is_refused_with_both_labels(project):
    project.write({"main.c": printing("1")}).rules("""
        env.CcLibrary(name="rvv_only", compatible_with=["riscv"])
        env.CcLibrary(name="middle", deps=[":rvv_only"])
        env.CcBinary(name="demo", srcs=["main.c"], deps=[":middle"])
    """)
    run = project.scons("//:demo", status=2)
    assert run.err.startswith("SConstruct:7: //:demo cannot be built for host: it depends on //:rvv_only")
    assert "compatible only with riscv (through //:middle)" in run.err
    assert not run.steps


def test_keep_going_builds_what_a_wrong_rule_does_not_affect(project):
    project.rules(text_rule("good") + text_rule("bad", more='srcs=[":nothing"]'))
    assert not project.scons("//...", status=2).steps
    assert project.scons("-k", "//...", status=2).ran("generate") == ["//:good"]
