import shutil
import subprocess

import numpy as np
import pytest

from forgeline.codegen.artifacts import Artifacts
from forgeline.contract.resources import runtime_dir

# Reads each buffer as a count and its elements, calls the function, and writes them all back.
PIPE_PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
#include "forgeline_runtime.h"
int subject_argv(void **argv);
const fl_metadata_t *subject_metadata(void);
int main(void) {
    const fl_metadata_t *function = subject_metadata();
    void *argv[64], *memory[64];
    size_t bytes[64];
    for (int i = 0; i < function->argument_count; i++) {
        int32_t count, type = function->arguments[i].type;
        if (fread(&count, 4, 1, stdin) != 1) return 2;
        bytes[i] = (size_t)count * (((type >> 8) + 7) / 8);
        memory[i] = malloc(bytes[i] + 1);
        if (fread(memory[i], 1, bytes[i], stdin) != bytes[i]) return 2;
        argv[i] = fl_buffer_wrap_1d(memory[i], (fl_type_t)type, count);
    }
    if (subject_argv(argv)) return 1;
    for (int i = 0; i < function->argument_count; i++) fwrite(memory[i], 1, bytes[i], stdout);
    return 0;
}
"""


def through_pipe(command, arrays):
    given = b"".join(np.int32(array.size).tobytes() + array.tobytes() for array in arrays)
    written = subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout
    for array in arrays:
        array[:], written = np.frombuffer(written, array.dtype, array.size), written[array.nbytes :]


@pytest.fixture(scope="session")
def compiled_for_arm(tmp_path_factory):
    """Like `compiled`, for a module of one-dimensional buffers that is made for 64-bit ARM and run under qemu."""
    if not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")):
        pytest.skip("needs aarch64-linux-gnu-gcc and qemu-aarch64")
    folder = tmp_path_factory.mktemp("arm")

    def gcc(*arguments):
        subprocess.run(["aarch64-linux-gnu-gcc", *arguments], cwd=folder, check=True)

    def build(module):
        (folder / "subject.o").write_bytes(Artifacts(module).host.object())
        gcc("-static", "main.o", "core.o", "subject.o", "-lm", "-lpthread")
        return lambda *arrays: through_pipe(["qemu-aarch64", folder / "a.out"], arrays)

    (folder / "main.c").write_text(PIPE_PROGRAM)
    gcc("-c", f"-I{runtime_dir()}", "main.c", runtime_dir() / "core.c")
    return build
