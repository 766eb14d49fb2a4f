"""A mistake in a build file or on the command line gets its place, its cause and a remedy."""

import pytest

LIBRARY = 'env.CcLibrary(name="blur")\n'

IN_BUILD_FILES = {
    "unknown label": (
        LIBRARY + 'env.CcLibrary(name="a", deps=[":blurr"])',
        4,
        "//pkg:blurr; did you mean '//pkg:blur'?",
    ),
    "unknown package": ('env.CcLibrary(name="a", deps=["//pkgs:a"])', 3, "no known package; did you mean '//pkg'?"),
    "label in another package": (
        LIBRARY + 'env.CcLibrary(name="a", deps=["//:blur"])',
        4,
        "did you mean '//pkg:blur'?",
    ),
    "malformed label": ('env.CcLibrary(name="a", deps=["//a:b:c"])', 3, "'//a:b:c' is not a label"),
    "duplicate label": (LIBRARY * 2, 4, "//pkg:blur is already declared at pkg/SConscript:3"),
    "cycle": (
        'env.CcLibrary(name="a", deps=[":b"])\nenv.CcLibrary(name="b", deps=[":a"])',
        4,
        "//pkg:a -> //pkg:b -> //pkg:a",
    ),
    "unknown attribute": ('env.CcBinary(name="a", src=[])', 3, "no attribute 'src'; did you mean 'srcs'?"),
    "missing attribute": ('env.GeneratorLibrary(name="a")', 3, "GeneratorLibrary needs the attribute 'srcs'"),
    "wrong type": ('env.GeneratorLibrary(name="a", srcs=["a.py"], params=[1])', 3, "params must be a dict, not [1]"),
    "bad name": ('env.CcLibrary(name="../a")', 3, "must not start with a dot, or hold /"),
    "bad function name": ('env.GeneratorLibrary(name="my-blur", srcs=["a.py"])', 3, "'my-blur' cannot name a function"),
    "missing file": (
        'env.GeneratorLibrary(name="a", srcs=["aa.py"])',
        3,
        "pkg/aa.py, which does not exist; did you mean 'a.py'?",
    ),
    "missing param file": ('env.GeneratorLibrary(name="a", srcs=["a.py"], params_file="p.toml")', 3, "pkg/p.toml"),
    "unknown feature": ('env.GeneratorLibrary(name="a", srcs=["a.py"], features=["cudda"])', 3, "did you mean 'cuda'?"),
    "unknown emit kind": ('env.GeneratorLibrary(name="a", srcs=["a.py"], emit=["stmts"])', 3, "did you mean 'stmt'?"),
    "unknown selector": ('env.CcLibrary(name="a", copts=select({"armm": []}))', 3, "did you mean 'arm'?"),
    "no selector matches": ('env.CcLibrary(name="a", deps=select({"wasm": []}))', 3, 'add a "default"'),
    "ambiguous select": (
        'env.CcLibrary(name="a", deps=select({"64": [], "linux": [":b"]}))',
        3,
        "settle it under '64-linux'",
    ),
    "select of no dict": ("select([])", 3, "select() takes a dict"),
    "bad visibility": ('env.CcLibrary(name="a", visibility=["//visibility:publik"])', 3, "'//visibility:public'?"),
    "dep that is no library": (
        'env.Genrule(name="g", outs=["g.txt"], cmd="true")\nenv.CcLibrary(name="a", deps=[":g"])',
        4,
        "//pkg:g, a Genrule, which is no library",
    ),
    "two makers of one file": (
        'env.Genrule(name="g", outs=["a.h"], cmd="true")\nenv.GeneratorLibrary(name="a", srcs=["a.py"])',
        4,
        "//pkg:a would write build/host/pkg/a.h, as //pkg:g (pkg/SConscript:3) does",
    ),
    "output outside the package": ('env.Genrule(name="g", outs=["../x"], cmd="true")', 3, "stays within the package"),
    "undeclared location": (
        'env.Genrule(name="g", outs=["x"], cmd="$(location :t)")',
        3,
        "names nothing that the rule",
    ),
    "one function twice in a program": (
        'env.GeneratorLibrary(name="a", srcs=["a.py"])\n'
        'env.GeneratorLibrary(name="b", srcs=["a.py"], generator="a", function_name="a")\n'
        'env.CcBinary(name="c", deps=[":a", ":b"])',
        5,
        "both define the function 'a'",
    ),
    "missing package": ('env.Packages("nowhere")', 3, "the package 'pkg/nowhere' has no SConscript"),
}


@pytest.mark.parametrize(("rules", "line", "phrase"), IN_BUILD_FILES.values(), ids=IN_BUILD_FILES)
def test_a_wrong_rule_is_refused_at_its_line(project, rules, line, phrase):
    message = project.write({"pkg/a.py": ""}).rules("", pkg=rules).refusal("//...")
    assert message.startswith(f"pkg/SConscript:{line}: ")
    assert phrase in message
    assert len(message.splitlines()) == 1


@pytest.mark.parametrize(
    ("argument", "phrase"),
    [
        ("//pkg:blurr", "no target is named //pkg:blurr; did you mean '//pkg:blur'?"),
        ("//unread:a", 'add env.Packages("unread") to the SConstruct'),
        ("blur", "nothing builds 'blur'; did you mean '//pkg:blur'?"),
        ("--platforms=linux-aarch46", "did you mean 'linux-aarch64'?"),
        ("--platforms=arm-64-linux-f16c", "'f16c' is a feature of x86, not of arm"),
        ("--param=//pkg:blurr:gain=1", "--param: no target is named //pkg:blurr"),
        ("--param=//pkg:blur:gain=1", "only a GeneratorLibrary has params"),
        ("--step-timeout=0", "takes a number of seconds above 0"),
        ("--param=gain=1", "write --param=//package:name:param=value"),
    ],
)
def test_a_wrong_command_line_is_refused_with_a_remedy(project, argument, phrase):
    assert phrase in project.write({"unread/SConscript": ""}).rules("", pkg=LIBRARY).refusal(argument)


def test_a_program_may_not_take_the_place_of_a_packages_output_folder(project):
    project.write({"main.c": ""}).rules('env.CcBinary(name="app", srcs=["main.c"])', **{"app/lib": LIBRARY})
    assert project.refusal().startswith("SConstruct:5: //:app would write build/host/app, which is a package's")


def test_a_library_may_not_be_named_by_a_keyword_of_c(project):
    project.write({"a.py": ""}).rules('env.GeneratorLibrary(name="double", srcs=["a.py"])')
    assert project.refusal().startswith("SConstruct:5: 'double' is a keyword of C")


def test_a_missing_toolchain_names_its_file_and_the_tool(project):
    project.write({"toolchains/robot.toml": 'extends = "linux-aarch64"\ncc = ["robot-gcc"]\n', "a.c": ""})
    message = project.rules('env.CcLibrary(name="a", srcs=["a.c"])').refusal("--platforms=robot")
    assert message.startswith("toolchains/robot.toml: platform robot needs 'robot-gcc'")


def test_variants_listed_worst_first_are_refused(project):
    project.write({"toolchains/old.toml": 'target = "x86-64-linux"\nvariants = ["", "avx2"]\n'})
    message = project.rules(LIBRARY).refusal("--platforms=old")
    assert message.startswith("toolchains/old.toml:2: ") and "can never be chosen" in message


def test_malformed_toml_is_refused_at_its_line(project):
    project.write({"a.py": "", "a.toml": "gain = 1\ngain two\n"}).rules('env.GeneratorLibrary(name="a", srcs=["a.py"])')
    assert project.refusal().startswith("a.toml:2: ")
