import ast
import itertools
import re
import subprocess

import pytest

from forgeline.abi.codes import ErrorCode, TraceEvent
from forgeline.abi.header import c_header
from forgeline.abi.mangle import symbols
from forgeline.abi.python import Function, extension_source, stub
from forgeline.abi.scalars import SCALAR_TYPES
from forgeline.contract import toolchain, tools
from forgeline.contract.errors import ForgelineError
from forgeline.contract.host import host_target
from forgeline.contract.resources import runtime_dir
from forgeline.contract.signature import Argument, Signature
from tests.support.c_runtime import STRICT, compile_in, halide_include
from tests.support.platforms import buildable

AWKWARD_TEXT = 'Ends */ early /* or "never" """ ??/\n    goes on \\\n\\'
AWKWARD = Signature(
    (
        *(Argument(f"k_{name}", "scalar", name) for name in SCALAR_TYPES),
        *(Argument(name, "input", "uint8", 2) for name in ("class", "class_", "EOF", "int32_t", "in", "f$1")),
        Argument("again", "scalar", "handle"),
        Argument("result", "output", "float32", 1),
    ),
    AWKWARD_TEXT,
)


@pytest.mark.parametrize(("compiler", "standard", "suffix"), [("cc", "c99", "c"), ("c++", "c++11", "cpp")])
def test_a_header_compiles_whatever_its_names_and_text(tmp_path, compiler, standard, suffix):
    (tmp_path / "f.h").write_text(c_header(AWKWARD, "f"))
    (tmp_path / "g.h").write_text(c_header(Signature(()), "g"))
    includes = "".join(f"#include <{name}.h>\n" for name in ("stdio", "f", "g", "f", "forgeline_runtime"))
    (tmp_path / f"main.{suffix}").write_text(includes + "int main(void) { return g() + f_metadata()->version; }\n")
    compile_in(tmp_path, compiler, *STRICT, f"-std={standard}", "-I.", "-fsyntax-only", f"main.{suffix}")


@pytest.mark.parametrize(("compiler", "suffix"), [("cc", "c"), ("c++", "cpp")])
def test_the_headers_work_beside_halides_in_any_order(tmp_path, compiler, suffix):
    (tmp_path / "f.h").write_text(c_header(AWKWARD, "f"))
    use = "int size(void) { fl_buffer_t *ours = fl_buffer_wrap_1d(0, FL_BOOL, 1); halide_buffer_t *theirs = ours;\n"
    for order in itertools.permutations(["f", "forgeline_runtime", "HalideRuntime"]):
        includes = "".join(f'#include "{name}.h"\n' for name in order)
        (tmp_path / f"main.{suffix}").write_text(includes + use + "return theirs->dim[0].extent; }\n")
        standard = ["-std=c++17"] if suffix == "cpp" else []
        compile_in(tmp_path, compiler, *standard, "-Wall", "-Werror", f"-I{halide_include()}", "-c", f"main.{suffix}")


def test_our_buffer_has_halides_layout(tmp_path):
    fields = ["device", "device_interface", "host", "flags", "type.bits", "type.lanes", "dimensions", "dim", "padding"]
    offsets = [f"offsetof(fl_buffer_t, {field})" for field in fields]
    measures = ", ".join(
        [*offsets, "sizeof(fl_buffer_t)", "sizeof(fl_dimension_t)", "offsetof(fl_dimension_t, stride)"]
    )
    (tmp_path / "main.c").write_text(
        f'#include <stdio.h>\n#include "forgeline_runtime.h"\nconst size_t measures[] = {{{measures}}};\n'
        "int main(void) { return !fwrite(measures, sizeof measures, 1, stdout); }\n"
    )
    compile_in(tmp_path, "cc", "main.c", "-o", "ours")
    compile_in(tmp_path, "cc", "-include", halide_include() / "HalideRuntime.h", "main.c", "-o", "halides")
    assert subprocess.check_output(tmp_path / "ours") == subprocess.check_output(tmp_path / "halides")


@pytest.mark.parametrize("name", ["linux-x86_64", "linux-armv7", "windows-x86_64", "macos-arm64", "wasm32-wasi"])
def test_symbols_in_a_namespace_are_those_that_a_cxx_compiler_asks_for(tmp_path, name):
    platform = buildable(name)
    namespaces = ["a", "outer::inner", "::".join(f"n{depth}" for depth in range(40))]
    source = ""
    for index, namespace in enumerate(namespaces):
        source += c_header(AWKWARD, "f", namespace)
        entries = (
            f"(void *)&{namespace}::f{ending}" for ending in ("", "_argv", "_metadata", "_variant", "_set_variant")
        )
        source += f"void *uses{index}[] = {{{', '.join(entries)}}};\n"
    (tmp_path / "uses.cpp").write_text(source)
    tools.run(platform, toolchain.compile_command(platform, "uses.cpp", "uses.o"), tmp_path)
    compiled = (tmp_path / "uses.o").read_bytes()
    for namespace in namespaces:
        for symbol in symbols(AWKWARD, "f", namespace, platform.target):
            assert not symbol or symbol.encode() in compiled


def test_codes_in_python_are_those_of_the_c_header():
    header = (runtime_dir() / "forgeline_runtime.h").read_text()
    errors = {name: int(number) for name, number in re.findall(r"FL_ERROR_(\w+) = (-\d+)", header)}
    assert errors == {code.name: code.value for code in ErrorCode}
    events = re.findall(r"^    FL_TRACE_(\w+),?$", header, re.MULTILINE)
    assert list(enumerate(events)) == [(event.value, event.name) for event in TraceEvent]


def test_a_stub_is_python_and_keeps_the_documentation_as_text():
    function = ast.parse(stub([Function("f", AWKWARD)])).body[-1]
    assert ast.get_docstring(function).startswith(AWKWARD_TEXT.splitlines()[0])
    assert [argument.arg for argument in function.args.args[14:19]] == ["class_", "class__", "EOF", "int32_t", "in_"]
    assert [argument.arg for argument in function.args.kwonlyargs] == ["stream"]


@pytest.mark.parametrize(
    ("module", "names", "message"),
    [
        ("my-filters", ["f"], "'my-filters' cannot be a name"),
        ("m", ["def"], "'def'"),
        ("m", ["f", "f"], "two members"),
    ],
)
def test_an_extension_needs_names_that_python_can_use(module, names, message):
    with pytest.raises(ForgelineError, match=message):
        extension_source(module, [Function(name, AWKWARD) for name in names], host_target())
