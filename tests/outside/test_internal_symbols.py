import re
import shutil
import subprocess

import pytest

import forgeline as fl

pytestmark = pytest.mark.skipif(not shutil.which("c++filt"), reason="needs binutils")


def internal_symbols(tmp_path, offset):
    x, y, block, thread = fl.Var("x"), fl.Var("y"), fl.Var("block"), fl.Var("thread")
    image, gain = fl.ImageParam(fl.UInt(8), 2, "image"), fl.Param(fl.Float(32), "gain")
    lit, out = fl.Func("lit"), fl.Func("out")
    lit[x, y] = image[x, y] * gain + offset
    out[x, y] = lit[x, y] + lit[x + 1, y]
    lit.compute_root().gpu_tile(x, block, thread, 32)
    out.parallel(y)
    target = fl.Target("x86-64-linux-avx2-cuda_emulated-no_runtime")
    out.compile_to_object(str(tmp_path / "f.o"), [image, gain], "light", target)
    mangled = re.findall(rb"_Z[\w$]+", (tmp_path / "f.o").read_bytes())
    readable = subprocess.run(["c++filt", *set(mangled)], capture_output=True, text=True, check=True).stdout
    return sorted(readable.splitlines())


def test_bodies_tasks_and_kernels_demangle_to_their_names_types_and_variant(tmp_path):
    kernel, task, body = (re.sub(r"id_[0-9a-f]{8}", "id", name) for name in internal_symbols(tmp_path, 1))
    assert body == "light[abi:avx2][abi:id](Buffer<unsigned char, 2>, float, Buffer<float, 2>)"
    assert re.fullmatch(r"light::parallel_out\w*_y\[abi:avx2]\[abi:id]\(int, void\*\)", task)
    assert re.fullmatch(r"light::k0_lit\w*\[abi:id]\(.*float.*unsigned char const\*.*\)", kernel)


def test_two_specialisations_share_no_symbol(tmp_path):
    assert not set(internal_symbols(tmp_path, 1)) & set(internal_symbols(tmp_path, 2))
