"""The build files and the C on the reference pages, as they are written, with only what they take for granted added."""

import re
import sys

import pytest

from tests.support.project import REPOSITORY, Project
from tests.support.rules_sources import source


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / page).read_text(encoding="utf-8"), re.DOTALL)


def block(page, language, holding):
    [found] = [each for each in blocks(page, language) if holding in each]
    return found


def c_program(declarations, *snippets, then):
    """Each snippet is in a scope of its own, and may have its own includes. `then` is checked after each."""
    includes = re.findall("^#include.*\n", "\n".join([declarations, *snippets]), re.MULTILINE)
    scopes = (f"{{\n{each}\nif (!({check})) return 9;\n}}\n" for each, check in zip(snippets, then, strict=True))
    body = re.sub("^#include.*\n", "", "".join([declarations, *scopes]), flags=re.MULTILINE)
    return "".join(["#include <stdio.h>\n", *includes, "int main(void) {\n", body, "return 0;\n}\n"])


BLUR = """
    import forgeline as fl

    @fl.generator(name="blur")
    class Blur:
        radius, tile_y, block_x = fl.GeneratorParam(1), fl.GeneratorParam(1), fl.GeneratorParam(1)
        input, output = fl.InputBuffer(None, 2), fl.OutputBuffer(fl.UInt(16), 2)

        def generate(self):
            x, y = fl.vars("x y")
            self.output[x, y] = self.input[x, y] + self.radius
"""
PIXELS = "uint16_t pixels[6] = {1, 2, 3, 4, 5, 6}, result[6] = {0};\nint width = 3, height = 2;\n"


def test_the_rules_build_a_program_and_an_extension_that_are_called_as_the_pages_say(project, shared_cache):
    rules, calling = "docs/rules.md", "docs/calling.md"
    call, query = (block(calling, "c", words) for words in ("fl_last_error", "wrap_2d(NULL"))
    query = "fl_buffer_t *out = fl_buffer_wrap_2d(result, FL_UINT16, width, height);\n" + query
    program = c_program(PIXELS, call, query, then=["result[5] == 7", "in->host && in->dim[0].extent == 3"])
    table = block(rules, "python", "make_table.c") + block(rules, "python", "posix.c")
    project.write({name: block(rules, "python", f"# {name}\n") for name in ("SConstruct", "imaging/SConscript")})
    project.write(
        {
            "app/SConscript": block(rules, "python", "# app/SConscript") + table,
            "app/main.c": program.replace('"blur.h"', '"imaging/blur.h"'),
            "app/make_table.c": "#include <stdio.h>\nint main(int count, char **words) { puts(words[count - 1]); }",
            "app/curve.csv": "",
            "app/io.c": "int is_open;",
            "app/posix.c": "int is_posix = 1;",
            "imaging/blur.py": BLUR,
            "imaging/blur.toml": block("docs/params.md", "toml", "tile_y"),
            "imaging/blur_wide.toml": 'input.type = "uint16"',
            "imaging/color/tint.py": source("tint"),
            "toolchains/robot.toml": block("docs/platforms.md", "toml", "robot.toml"),
        }
    )
    project.scons(shared_cache, "//...")
    project.run("build/host/app/demo")
    assert (project / "build/host/app/table.h").read_text() == "app/curve.csv\n"
    assert all((project / f"build/host/{name}").exists() for name in ("imaging/libtint.a", "app/libio.a"))
    arrays = "import numpy as np\nimage, result = np.ones((2, 2, 3), np.uint16)\n"
    script = arrays + block(calling, "python", "filters") + "assert (result == 2).all()"
    project.run(sys.executable, "-c", script, folder="build/host/imaging")
    params = project.forgeline("query", "params(//imaging:blur)", "--platforms=robot").out
    assert re.search(r"tile_y = 8 +imaging/blur.toml", params)


def test_a_plain_scons_project_links_a_library(project, shared_cache):
    program = c_program(PIXELS, block("docs/calling.md", "c", "fl_last_error"), then=["result[0] == 2"])
    project.write({"SConstruct": block("docs/rules.md", "python", "env.Artifacts"), "viewer.c": program})
    project.write({"blur.py": BLUR, "blur.toml": 'input.type = "uint16"'}).scons(shared_cache, "viewer")
    project.run("./viewer")


@pytest.fixture(scope="module")
def languages(tmp_path_factory, shared_cache):
    """A program in C for each page."""
    project = Project(tmp_path_factory.mktemp("languages"))
    for page, ending in [("streams", "assert "), ("solvers", "solver = "), ("functions", "values = ")]:
        project.write({f"{page}.py": blocks(f"docs/{page}.md", "python")[0].partition(f"\n{ending}")[0]})
    data = '#include "runs.h"\n#include "forgeline_runtime.h"\nuint8_t bytes[] = {7, 7, 2};\n'
    data += "fl_buffer_t *data = fl_buffer_wrap_1d(bytes, FL_UINT8, 3);\n"
    state, _, loop = block("docs/streams.md", "c", "runs_init").partition("};\n")
    survey = """
        float beacons[] = {1, 1}, stations[] = {0, 0, 6, 0, 0, 8}, distances[] = {5, 5, 5};
        uint32_t indices[3] = {0}, surveyed[1] = {0};
        int beacon_count = 1, count = 3, surveyed_count = 0;
    """
    same_state = state.replace("runs_state", "shown") + "};\n"
    found = "beacons[0] > 2.99 && beacons[0] < 3.01 && beacons[1] > 3.99 && beacons[1] < 4.01"
    project.write(
        {
            "in_c.c": c_program(data, same_state + loop, then=["sizeof(struct shown) == sizeof state"]),
            "in_cxx.cpp": "#include <cstdio>\n" + c_program(data, *blocks("docs/streams.md", "cpp"), then=["data"]),
            "survey.c": c_program(survey, block("docs/solvers.md", "c", "locate_solve"), then=[found]),
            "declared.c": '#include "first_above.h"\n#include "forgeline_runtime.h"\n'
            + blocks("docs/functions.md", "c")[0],
        }
    )
    project.rules("""
        env.GeneratorLibraries(srcs=["streams.py", "solvers.py"])
        env.GeneratorLibrary(name="first_above", srcs=["functions.py"], params={"values.type": "uint8"})
        env.CcLibrary(name="declared", srcs=["declared.c"], deps=[":first_above"])
        env.CcBinary(name="in_c", srcs=["in_c.c"], deps=[":runs"])
        env.CcBinary(name="in_cxx", srcs=["in_cxx.cpp"], deps=[":runs"], copts=["-std=c++17"])
        env.CcBinary(name="survey", srcs=["survey.c"], deps=[":locate"])
    """).scons(shared_cache)
    return project


@pytest.mark.parametrize("program", ["in_c", "in_cxx"])
def test_a_stream_is_read_from_c_and_cxx(languages, program):
    assert languages.run(f"build/host/{program}").out == "2 \N{MULTIPLICATION SIGN} 7\n1 \N{MULTIPLICATION SIGN} 2\n"


def test_a_solver_is_called_from_c(languages):
    assert languages.run("build/host/survey", status=None).status == 0
