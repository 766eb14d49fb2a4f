"""Build Caspar's side of the GPU benchmark, as one shared library. It needs symforce 0.12 and nvcc, and no GPU.

python -m benchmarks.elements.caspar LIBRARY.so [--arch 90]
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.elements import families

_NVCC = ["nvcc", "-O3", "--use_fast_math", "-shared", "-Xcompiler=-fPIC"]  # The flags of Caspar's own build.


def _entry(kernel: Any) -> str:
    """A C function that takes the kernel's arguments, and then n, as 64-bit words."""
    types = [type_ for accessor in kernel.accessors for type_ in accessor.kernel_sig.values()]
    types = [type_.removesuffix(" const") for type_ in types]
    arguments = ", ".join(f"({type_})words[{at}]" for at, type_ in enumerate([*types, "size_t"]))
    function = kernel.name.title().replace("_", "")
    body = f"using namespace caspar; {function}({arguments});"
    return f'extern "C" void run_{kernel.name}(const long long *words) {{ {body} }}\n'


def build(library: Path, arch: int) -> None:
    import symforce

    symforce.set_epsilon_to_number(1e-6)
    import symforce.symbolic as sf
    from symforce import caspar
    from symforce.caspar import memory

    generator = caspar.CasparLibrary()
    for function in families.functions(sf, memory, sf.Symbol).values():
        generator.add_kernel(function)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        generator.generate(folder, python_bindings=False)
        parts = [f'#include "kernel_{kernel.name}.cu"\n{_entry(kernel)}' for kernel in generator.kernels]
        (folder / "all.cu").write_text("".join(parts))
        sources = [folder / "all.cu", Path(__file__).with_name("device.cu")]
        subprocess.run([*_NVCC, f"-gencode=arch=compute_{arch},code=sm_{arch}", *sources, "-o", library], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library", type=Path)
    parser.add_argument("--arch", type=int, default=90)
    build(**vars(parser.parse_args()))
