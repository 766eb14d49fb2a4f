"""A function in a namespace, called through a declaration that no header of ours had a part in."""

import importlib.util
import shutil
import subprocess
import sys

import pytest

import forgeline as fl
from forgeline.contract.resources import runtime_dir

CALLER = """
#include <stdint.h>
#include "forgeline_runtime.h"
namespace lab { namespace imaging { int ramp(int64_t, bool, halide_buffer_t *); } }
extern "C" int call(halide_buffer_t *out) { return lab::imaging::ramp(40, true, out); }
"""

MAIN = """
#include "forgeline_runtime.h"
int call(fl_buffer_t *out);
int main(void) {
    int64_t out[3];
    return call(fl_buffer_wrap_1d(out, FL_INT64, 3)) ? 1 : (int)out[2];
}
"""

COMPILERS = {
    "g++": ["g++"] if shutil.which("g++") else None,
    "clang": [sys.executable, "-m", "ziglang", "c++", "-O2"] if importlib.util.find_spec("ziglang") else None,
}

pytestmark = pytest.mark.skipif(not (shutil.which("c++filt") and shutil.which("cc")), reason="needs cc and binutils")


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    x, f = fl.Var("x"), fl.Func("f")
    start, rising = fl.Param(fl.Int(64), "start"), fl.Param(fl.Bool(), "rising")
    f[x] = fl.select(rising, start + x, start - x)
    path = tmp_path_factory.mktemp("namespace") / "ramp.a"
    f.compile_to({fl.OutputFileType.static_library: str(path)}, [start, rising], "lab::imaging::ramp")
    return path


def test_the_exported_name_demangles_to_its_declaration(archive):
    listing = subprocess.run(["nm", "-g", archive], capture_output=True, check=True).stdout
    readable = subprocess.run(["c++filt"], input=listing, capture_output=True, check=True).stdout.decode()
    assert " T lab::imaging::ramp(long, bool, halide_buffer_t*)\n" in readable
    assert " T lab::imaging::ramp_set_variant(char const*)\n" in readable


@pytest.mark.parametrize("compiler", COMPILERS)
def test_it_links_with_a_declaration_that_a_cxx_compiler_compiled(archive, tmp_path, compiler):
    if COMPILERS[compiler] is None:
        pytest.skip(f"needs {compiler}")
    (tmp_path / "caller.cc").write_text(CALLER)
    (tmp_path / "main.c").write_text(MAIN)
    include = f"-I{runtime_dir()}"
    subprocess.run([*COMPILERS[compiler], include, "-c", "caller.cc", "-o", "caller.o"], cwd=tmp_path, check=True)
    link = ["cc", include, "main.c", "caller.o", archive, "-lpthread", "-ldl", "-lm", "-o", "main"]
    subprocess.run(link, cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "main"], check=False).returncode == 42
