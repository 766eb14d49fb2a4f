"""Building C against the runtime, with no compiler of ours involved."""

import importlib.util
import itertools
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from forgeline.abi.metadata import Integer, Record
from forgeline.contract.resources import runtime_dir
from forgeline.driver.archive import runtime_objects
from tests.support.platforms import program

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
SANITIZERS = {
    "address": ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
    "thread": ["-fsanitize=thread"],
}
# The sanitizers of older compilers cannot cope with the address randomisation of newer kernels.
FIXED_ADDRESSES = ["setarch", platform.machine(), "-R"]


def halide_include():
    package = importlib.util.find_spec("halide") or pytest.skip("needs the halide wheel")
    return Path(package.origin).with_name("include")


def compile_in(folder, compiler, *arguments):
    done = subprocess.run(
        [program(compiler), f"-I{runtime_dir()}", *arguments], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def sanitizer_prefix(compile_, folder):
    """The words under which an empty program runs, or None if it does not."""
    (folder / "empty.c").write_text("int main(void) { return 0; }\n")
    if subprocess.run([*compile_, "empty.c", "-o", "empty"], cwd=folder, capture_output=True).returncode == 0:
        for prefix in [FIXED_ADDRESSES, []] if shutil.which("setarch") else [[]]:
            if subprocess.run([*prefix, folder / "empty"], capture_output=True).returncode == 0:
                return prefix
    return None


def runtime_for_linking(folder, target, python=False):
    """Write the runtime's objects, and return the linker's arguments for them."""
    objects = runtime_objects([target], python=python)
    for name, content in objects.items():
        (folder / f"runtime_{name}.o").write_bytes(content)
    return [*(f"runtime_{name}.o" for name in objects), "-pthread", "-ldl", "-lm"]


def import_extension(folder, name, target, *inputs):
    """Link sources and objects into an extension, and import it."""
    linked = [*inputs, *runtime_for_linking(folder, target, python=True)]
    compile_in(folder, "cc", *STRICT, "-shared", "-fPIC", *linked, "-o", f"{name}.abi3.so")
    spec = importlib.util.spec_from_file_location(name, folder / f"{name}.abi3.so")
    return importlib.util.module_from_spec(spec)


def metadata_in_c(name, record):
    """A C function `name_metadata` that returns the record, laid out as the code generator would."""
    definitions, numbers = [], itertools.count()

    def declared(field):
        if isinstance(field, Integer):
            return f"uint{field.bits}_t", f"{field.value % (1 << field.bits)}u"
        if isinstance(field, Record):
            types, values = zip(*map(declared, field.fields), strict=True)
            members = " ".join(f"{type_} f{index};" for index, type_ in enumerate(types))
            return f"struct {{ {members} }}", "{" + ", ".join(values) + "}"
        if not isinstance(field.target, Record):
            return "const void *", "0" if field.target is None else f'"{field.target}"'
        constant = f"{name}_{next(numbers)}"
        type_, value = declared(field.target)
        definitions.append(f"static const {type_} {constant} = {value};")
        return "const void *", f"&{constant}"

    type_, value = declared(record)
    getter = f"const struct fl_metadata_t *{name}_metadata(void) {{ return (const void *)&{name}_root; }}"
    return "\n".join([*definitions, f"static const {type_} {name}_root = {value};", getter, ""])
