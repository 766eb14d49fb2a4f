"""`GeneratorLibrary`, `GeneratorLibraries` and `PyExtension`, checked by running what they make."""

import json
import platform
import shutil
import sys

import pytest

from forgeline.contract.host import host_target
from tests.support.project import Project
from tests.support.rules_sources import IMPORT, caller, generator, source

needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the variants are x86's")


def values(project, label, *options):
    """Each param's value and origin, for the best variant."""
    answer = json.loads(project.forgeline("query", "--json", f"params({label})", *options).out)
    return {param["name"]: (param["value"], param["origin"]) for param in answer["libraries"][0]["params"]}


def test_libraries_link_into_a_program_and_an_extension(project, shared_cache):
    rounding = "fl.cast(fl.Int(32), fl.floor(fl.cast(fl.Float(32), x) + 2.5 * self.gain))"
    project.write(
        {
            "imaging/blur.py": source("blur", rounding) + '\nif __name__ == "__main__":\n    raise SystemExit(9)\n',
            "imaging/color/a.py": source("red", aliases='dark_red={"gain": 7}'),
            "app/main.c": caller("imaging/blur", "imaging/blur_wide", "imaging/dark_red"),
        }
    ).rules(
        "",
        app="""
            deps = ["//imaging:blur", "//imaging:blur_wide", "//imaging:dark_red"]
            env.CcBinary(name="demo", srcs=["main.c"], deps=deps)
        """,
        imaging="""
            env.GeneratorLibrary(name="blur", srcs=["blur.py"])
            env.GeneratorLibrary(name="blur_wide", srcs=["blur.py"], generator="blur", params={"gain": 4})
            colors = env.GeneratorLibraries(srcs=Glob("color/*.py"))
            env.PyExtension(name="filters", deps=[":blur_wide", colors])
        """,
    )
    project.scons(shared_cache)
    assert project.run("build/host/app/demo").out == "2 10 7 "
    script = (
        "import array, sys; sys.path.append('build/host/imaging'); import filters; out = array.array('i', [0, 0]); "
        "filters.blur_wide(out); print(*out); filters.red(out); print(*out)"
    )
    assert project.run(sys.executable, "-I", "-S", "-c", script).out == "10 12\n1 2\n"
    assert "def dark_red(" in (project / "build/host/imaging/filters.pyi").read_text()


def test_a_cpu_library_and_a_cuda_library_share_one_runtime(project, shared_cache):
    on_gpu = source("gpu", "5") + '        self.output.gpu_tile(x, fl.Var("xo"), fl.Var("xi"), 4)\n'
    project.write({"cpu.py": source("cpu"), "gpu.py": on_gpu, "main.c": caller("cpu", "gpu")}).rules("""
        env.GeneratorLibrary(name="cpu", srcs=["cpu.py"])
        env.GeneratorLibrary(name="gpu", srcs=["gpu.py"], features=["cuda_emulated"])
        env.CcBinary(name="both", srcs=["main.c"], deps=[":cpu", ":gpu"])
    """)
    assert project.scons(shared_cache).ran("archive").count("the runtime") == 1
    assert project.run("build/host/both").out == "1 5 "


def test_a_program_uses_the_runtime_of_its_shared_library(project, shared_cache):
    project.write({"a.py": source("a"), "b.py": source("b", "2"), "main.c": caller("a", "b")}).rules("""
        env.GeneratorLibraries(srcs=["a.py", "b.py"])
        env.CcSharedLibrary(name="shared", deps=[":a"])
        env.CcBinary(name="demo", srcs=["main.c"], deps=[":b", ":shared"])
    """)
    project.scons(shared_cache)
    assert project.run("build/host/demo").out == "1 2 "
    assert " T fl_buffer_free" not in project.run("nm", "build/host/demo").out


def test_each_source_of_params_wins_over_the_one_before(project):
    names = ["source", "alias", "tuned", "file", "rule", "line"]
    declared = "; ".join(f"{name} = fl.GeneratorParam(0)" for name in names)

    def setting(start):
        return dict.fromkeys(names[start:], start)

    def toml(start):
        return "".join(f"{name} = {value}\n" for name, value in setting(start).items())

    text = source("base", aliases=f"a={setting(1)}").replace("gain = fl.GeneratorParam(1)", declared)
    specific = f"[target.{host_target().arch}]\n"
    project.write({"a.py": text.replace("self.gain", "0"), "a.tuned.toml": specific + toml(2), "a.toml": toml(3)})
    project.rules(f'env.GeneratorLibrary(name="a", srcs=["a.py"], params={setting(4)})')
    found = values(project, "//:a", "--param=//:a:line=5")
    assert [found[name][0] for name in names] == [0, 1, 2, 3, 4, 5]
    origins = ["a.py:5 (default)", "a.py:4 (alias a)", f"a.tuned.toml:2 {specific.strip()}", "a.toml:1", "SConstruct:5"]
    assert [found[name][1] for name in names] == [*origins, "--param"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_param_file_reads_the_same_in_other_encodings(project, encoding):
    project.write({"a.py": source("a"), "values.toml": "# é\r\ngain = 6\r\n".encode(encoding)})
    project.rules('env.GeneratorLibrary(name="a", srcs=["a.py"], params_file="values.toml")')
    assert values(project, "//:a")["gain"] == (6, "values.toml:2")


def test_emit_function_name_and_namespace_shape_the_outputs_and_dropped_kinds_are_removed(project):
    rule = 'env.GeneratorLibrary(name="a", srcs=["a.py"], function_name="run", namespace="fx", emit=["stmt", "object"])'
    project.write({"a.py": source("a")}).rules(rule).scons()
    assert {path.name for path in (project / "build/host").glob("*.*")} == {"a.h", "a.o", "a.stmt", "liba.a"}
    header = (project / "build/host/a.h").read_text()
    assert "namespace fx" in header and "int run(" in header
    project.edit("SConstruct", '"stmt", "object"', '"assembly"')
    project.scons()
    assert {path.name for path in (project / "build/host").glob("*.*")} == {"a.h", "a.s", "liba.a"}


def test_discovery_follows_the_files_and_skips_what_they_only_import(project):
    project.write({"base.py": source("base"), "g/a.py": source("a", imports="import base") + generator("a_test")})
    project.rules('env.GeneratorLibraries(srcs=Glob("g/*.py"), exclude=["*_test"])')
    assert project.forgeline("query", "//...").out.split() == ["//:a"]
    project.write({"g/b.py": IMPORT + generator("b", aliases="c={}").replace('name="b"', "")})
    assert project.forgeline("query", "//...").out.split() == ["//:a", "//:Generator_b", "//:c"]


def test_a_generator_that_leaves_its_type_to_its_aliases_is_skipped_unless_it_is_named(project):
    text = source("any", aliases='ints={"output.type": "int32"}').replace("fl.Int(32), 1", "None, 1")
    project.write({"a.py": text}).rules('env.GeneratorLibraries(srcs=["a.py"])')
    assert project.scons("-n").ran("compile") == ["//:ints"]
    assert "//:any needs a value for output.type" in project.refusal("//:any")
    assert project.write({"any.toml": 'output.type = "int32"'}).scons("-n").ran("compile") == ["//:any", "//:ints"]


def test_sources_may_import_each_other_and_share_a_name_with_the_standard_library(project):
    project.write(
        {
            "fx/select.py": source("pick", "OFFSET", imports="import subprocess, numpy; from fx.other import OFFSET"),
            "fx/other.py": source("other", imports="import colorsys; OFFSET = colorsys.OWN"),
            "fx/colorsys.py": "OWN = 3\n",
        }
    )
    project.rules("", fx='env.GeneratorLibrary(name="pick", srcs=["other.py", "select.py"])')
    assert project.scons().ran("compile") == ["//fx:pick"]


def test_generated_sources_and_data_are_built_first_and_found_by_label(project, shared_cache):
    reading = 'int(open(fl.data_path(":number")).read()) + int(open(fl.data_path("own.txt")).read())'
    project.write({"template.txt": source("made", reading), "main.c": caller("made"), "seed.txt": "20"}).rules("""
        env.Genrule(name="number", outs=["number.txt"], cmd="echo 100 > $@")
        env.Genrule(name="code", srcs=["template.txt"], outs=["made.py"], cmd="cp $< $@")
        own = env.Command("own.txt", "seed.txt", Copy("$TARGET", "$SOURCE"))
        env.GeneratorLibraries(srcs=[":code"], data=[":number", own])
        env.CcBinary(name="demo", srcs=["main.c"], deps=[":made"])
    """)
    project.scons(shared_cache)
    project.write({"seed.txt": "30"}).scons(shared_cache)
    assert project.run("build/host/demo").out == "130 "
    project.scons("-q")


def test_an_extension_is_skipped_for_wasm_unless_it_is_named(project):
    project.write({"a.py": source("a")}).rules("""
        env.GeneratorLibrary(name="a", srcs=["a.py"])
        env.PyExtension(name="ext", deps=[":a"])
    """)
    assert not project.scons("-n", "--platforms=wasm32-wasi").ran("link")
    assert "//:ext cannot be built for wasm32-wasi" in project.refusal("--platforms=wasm32-wasi", "//:ext")


def test_many_features_leave_file_names_short(project):
    features = "avx-avx2-avx512-avx512_skylake-avx512_cannonlake-f16c-fma-sse41-no_asserts-no_bounds_query-strict_float"
    project.write({"a.py": source("a")}).rules('env.GeneratorLibrary(name="a", srcs=["a.py"])')
    project.scons(f"--platforms=x86-64-linux-{features}")
    assert max(len(part) for path in project.outputs() for part in path.split("/")) <= 48


def test_cuda_code_for_two_architectures_builds_without_a_gpu(project):
    on_gpu = source("a") + '        self.output.gpu_tile(x, fl.Var("xo"), fl.Var("xi"), 32)\n'
    project.write({"a.py": on_gpu, "toolchains/two.toml": 'extends = "host-cuda"\ncuda_archs = ["sm_75", "sm_90"]\n'})
    project.variables["CUDA_VISIBLE_DEVICES"] = ""
    project.rules('env.GeneratorLibrary(name="a", srcs=["a.py"])').scons("--platforms=two")
    archive = (project / "build/two/liba.a").read_bytes()
    assert b"sm_75" in archive and b"sm_90" in archive


def test_a_gpu_tile_that_does_not_fit_is_a_build_error_naming_the_limit(project):
    on_gpu = source("a") + '        self.output.gpu_tile(x, fl.Var("xo"), fl.Var("xi"), self.gain)\n'
    project.write({"a.py": on_gpu, "a.toml": "gain = 4096\n"}).rules('env.GeneratorLibrary(name="a", srcs=["a.py"])')
    assert "1024" in project.refusal("--platforms=host-cuda")


@needs_x86
def test_a_dispatching_library_runs_the_variant_that_its_selector_configures(project, shared_cache):
    project.write(
        {
            "toolchains/both.toml": 'extends = "host"\ntarget = "x86-64-linux"\nvariants = ["sse41", ""]\n',
            "a.py": source("a"),
            "a.toml": "gain = 2\n[target.sse41]\ngain = 41\n",
            "main.c": caller("a").replace(
                "    int32_t", "    if (getchar() == 'b') a_set_variant(\"x86-64-linux\");\n    int32_t"
            ),
        }
    ).rules('env.GeneratorLibrary(name="a", srcs=["a.py"])\nenv.CcBinary(name="demo", srcs=["main.c"], deps=[":a"])')
    project.scons("--platforms=both", shared_cache)
    assert [project.run("sh", "-c", f"echo {choice} | build/both/demo").out for choice in "ab"] == ["41 ", "2 "]


def test_variants_with_different_signatures_are_refused(project):
    text = source("a", "0").replace("fl.Int(32), 1", "None, 1").replace("x + (0)", "fl.cast(self.output.type(), x)")
    project.write({"a.py": text, "a.toml": 'output.type = "int32"\n[target.avx2]\noutput.type = "int16"\n'})
    message = project.rules('env.GeneratorLibrary(name="a", srcs=["a.py"])').refusal("--platforms=linux-x86_64")
    assert message.startswith("SConstruct:5: ") and "must have one signature" in message


def test_a_plain_scons_project_links_artifacts_into_its_own_program(project, shared_cache):
    project.write(
        {
            "imaging/a.py": source("a"),
            "imaging/SConscript": 'Import("env")\nenv.GeneratorLibrary(name="a", srcs=["a.py"])\n',
            "src/main.c": caller("imaging/a"),
            "src/SConscript": """
                Import("env")
                a = env.Artifacts("//imaging:a")
                env.Program("demo", ["main.c"], CPPPATH=a.include_paths, LIBS=a.libs)
            """,
            "SConstruct": """
                import forgeline_rules
                env = Environment(tools=["default", forgeline_rules.generate])
                SConscript("src/SConscript", exports="env", variant_dir="out", duplicate=False)
            """,
        }
    )
    project.scons(shared_cache)
    project.write({"imaging/a.toml": "gain = 8"}).scons(shared_cache)
    assert project.run("out/demo").out == "8 "
    project.scons("-q")


def test_odd_folder_names_work(tmp_path, shared_cache):
    package = "my $pkg é's"
    project = Project(tmp_path / "with space $HOME 'single' \"double\" é #1")
    project.write(
        {f"{package}/a.py": source("a", "helper.N", imports="import helper"), f"{package}/helper.py": "N = 4"}
    )
    rules = """
        env.GeneratorLibraries(srcs=Glob("a*.py"))
        env.CcBinary(name="demo", srcs=["main.c"], deps=[":a"])
        env.Genrule(name="said", tools=[":demo"], outs=["said.txt"], cmd="$(location :demo) > $@")
    """
    project.write({f"{package}/main.c": '#include "local.h"\n' + caller(f"{package}/a"), f"{package}/local.h": ""})
    project.rules("", **{package: rules}).scons(f"//{package}:said", shared_cache)
    assert (project / f"build/host/{package}/said.txt").read_text() == "4 "
    project.scons("-q", f"//{package}/...")
    assert project.write({f"{package}/local.h": "/* */"}).scons().ran("cc") == [f"//{package}:demo main.c"]


@pytest.mark.skipif(not shutil.which("qemu-aarch64"), reason="qemu-aarch64 is not installed")
def test_one_graph_builds_and_tests_for_the_host_and_another_cpu(project, shared_cache):
    project.write({"a.py": source("a"), "main.c": caller("a"), "a.toml": "[target.linux-aarch64]\ngain = 64\n"})
    project.write({"part.c": "int part(void) { return 0; }\n"}).rules("""
        env.GeneratorLibrary(name="a", srcs=["a.py"])
        env.CcLibrary(name="part", srcs=["part.c"], deps=[":a"])
        env.CcTest(name="check", srcs=["main.c"], deps=[":part"])
    """)
    assert "Tests: 2 passed." in project.scons("test", "--platforms=host,linux-aarch64", shared_cache).out
    assert "64 " in (project / "build/linux-aarch64/check.xml").read_text()


def test_include_and_exclude_may_differ_by_platform(project):
    project.write({f"{name}.py": source(name) for name in "abc"}).rules("""
        env.GeneratorLibraries(
            srcs=Glob("*.py"),
            include=select({"wasm": ["a", "b"], "default": []}),
            exclude=select({"wasm": ["b"], "default": ["a"]}),
        )
    """)
    run = project.scons("-n", "--platforms=host,wasm32-wasi")
    assert run.ran("archive") == ["//:a [wasm32-wasi]", "//:b", "//:c"]
    assert "the select() in exclude names //:a" in project.refusal("//:a")


def test_a_generated_file_is_found_by_its_own_label_or_path(project):
    spellings = [":number", "n.txt", ":n.txt", "//fx:n.txt", "fx/n.txt"]
    project.write({"fx/a.py": source("a", body=f"print(set(map(fl.data_path, {spellings})))")})
    rules = """
        env.Genrule(name="number", outs=["n.txt"], cmd="echo 1 > $@")
        env.GeneratorLibrary(name="a", srcs=["a.py"], data=[":number"])
    """
    assert "{'build/host/fx/n.txt'}" in project.rules("", fx=rules).scons().out


def test_a_source_may_use_relative_imports(project):
    project.write(
        {
            "fx/color/a.py": source(
                "a", body="print(N + helper.M)", imports="from . import helper; from ..up import N"
            ),
            "fx/color/helper.py": "M = 1",
            "fx/up.py": "N = 2",
        }
    )
    assert "\n3\n" in project.rules("", fx='env.GeneratorLibrary(name="a", srcs=["color/a.py"])').scons().out
    assert "\n6\n" in project.write({"fx/up.py": "N = 5"}).scons().out


def test_a_source_runs_in_the_root_and_imports_from_its_folder_before_the_root(project):
    body = "assert (near.WHERE, far.WHERE, open('note.txt').read()) == ('folder', 'root', 'root')"
    project.write({"fx/a.py": source("a", body=body, imports="import near, far"), "fx/near.py": "WHERE = 'folder'"})
    project.write({"near.py": "WHERE = 'root'", "far.py": "WHERE = 'root'", "note.txt": "root", "fx/note.txt": ""})
    project.rules("", fx='env.GeneratorLibrary(name="a", srcs=["a.py"])')
    assert project.scons("-u", "//fx:a", folder="fx").ran("compile") == ["//fx:a"]
