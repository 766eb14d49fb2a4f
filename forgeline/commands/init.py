"""Start a project: a generator with a param file, a Python extension with a test, and a C program."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from forgeline.contract.errors import ForgelineError, Site
from forgeline.contract.resources import write_atomically

_IGNORED = ("/build/", "/.sconsign*", "/compile_commands.json", "__pycache__/")

_FILES = {
    "SConstruct": """\
import forgeline_rules

env = forgeline_rules.Environment()
env.Packages("imaging", "app")
""",
    "imaging/SConscript": """\
Import("env")

env.GeneratorLibrary(name="brighten", srcs=["brighten.py"])
env.PyExtension(name="filters", deps=[":brighten"])
env.PyTest(name="filters_test", srcs=["filters_test.py"], deps=[":filters"])
""",
    "imaging/brighten.py": '''\
import forgeline as fl

x, y = fl.Var("x"), fl.Var("y")


@fl.generator(name="brighten")
class Brighten:
    """Add a constant to each pixel of a grey image, stopping at white."""

    amount = fl.GeneratorParam(40)
    rows_per_task = fl.GeneratorParam(32)

    input = fl.InputBuffer(fl.UInt(8), 2)
    output = fl.OutputBuffer(fl.UInt(8), 2)

    def generate(self):
        raised = fl.cast(fl.UInt(16), self.input[x, y]) + self.amount
        self.output[x, y] = fl.cast(fl.UInt(8), fl.min(raised, 255))

        for buffer in (self.input, self.output):
            buffer.set_estimates([(0, 1536), (0, 2560)])

        xi, yi = fl.Var("xi"), fl.Var("yi")
        guard = fl.TailStrategy.GuardWithIf
        if self.target().has_gpu_feature():
            self.output.gpu_tile(x, y, xi, yi, 32, 8, guard)
        else:
            self.output.split(y, y, yi, self.rows_per_task, guard).parallel(y)
            self.output.vectorize(x, self.natural_vector_size(fl.UInt(8)), guard)
''',
    "imaging/brighten.toml": """\
rows_per_task = 64

[target.arm]
rows_per_task = 16
""",
    "imaging/filters_test.py": """\
import filters
import numpy as np

image = np.arange(256, dtype=np.uint8).reshape(8, 32)
result = np.empty_like(image)
filters.brighten(image, result)
np.testing.assert_array_equal(result, np.minimum(image.astype(int) + 40, 255))
""",
    "app/SConscript": """\
Import("env")

env.CcBinary(name="demo", srcs=["main.c"], deps=["//imaging:brighten"])
""",
    "app/main.c": """\
#include <stdio.h>

#include "forgeline_runtime.h"
#include "imaging/brighten.h"

int main(void) {
    uint8_t pixels[] = {0, 100, 200, 250};
    uint8_t result[4] = {0};
    fl_buffer_t *input = fl_buffer_wrap_2d(pixels, FL_UINT8, 2, 2);
    fl_buffer_t *output = fl_buffer_wrap_2d(result, FL_UINT8, 2, 2);

    int failed = brighten(input, output) || fl_buffer_copy_to_host(output);
    for (int i = 0; i < 4 && !failed; i++) {
        printf("%d -> %d\\n", pixels[i], result[i]);
    }

    fl_buffer_free(input);
    fl_buffer_free(output);
    return failed;
}
""",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", default=".", type=Path, help="where to start it (default: here)")


def run(options: argparse.Namespace) -> None:
    root: Path = options.folder
    for path in (root / name for name in _FILES):
        obstacles = [path] if path.exists() else [folder for folder in path.parents if folder.is_file()]
        if obstacles:
            raise ForgelineError("this file exists, so nothing was written; name a new folder", Site(str(obstacles[0])))
    try:
        for name, text in _FILES.items():
            write_atomically(root / name, text.encode())
        _ignore_outputs(root / ".gitignore")
    except OSError as error:
        for path in filter(Path.exists, (root / name for name in _FILES)):  # Else they would stop the next attempt.
            path.unlink()
        raise ForgelineError(f"cannot start a project here: {error.strerror}", Site(str(root))) from None
    steps = [f"cd {shlex.quote(str(root))}"] if root != Path() else []
    steps += ["scons", "build/host/app/demo", "scons test", "forgeline run //imaging:brighten"]
    print(f"Started a project in {root.absolute()}. Try:", *steps, sep="\n    ")


def _ignore_outputs(gitignore: Path) -> None:
    present = gitignore.read_bytes() if gitignore.exists() else b""
    missing = b"".join(f"{line}\n".encode() for line in _IGNORED if line.encode() not in present.splitlines())
    separator = b"\n" if present and not present.endswith(b"\n") else b""
    with gitignore.open("ab") as file:
        file.write(separator + missing)
