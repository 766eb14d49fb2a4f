import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from benchmarks.workloads import ROOT, largest_difference
from forgeline.contract import runtime_files
from forgeline.contract.host import host_target
from forgeline.contract.resources import runtime_dir
from tests.apps import references

DEMO = ROOT / "generators" / "demo"
LIBRARIES = {"blur_rgb8": "blur/blur.py", "unsharp": "enhance/unsharp.py", "equalize": "enhance/equalize.py"}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    folder = tmp_path_factory.mktemp("demo")
    for name, source in LIBRARIES.items():
        package = (folder / "generators" / source).parent
        package.mkdir(parents=True, exist_ok=True)
        options = ["-g", name, "-o", package, "-e", "object,c_header", "target=host-no_runtime"]
        command = [sys.executable, "-m", "benchmarks.generate", "forgeline", ROOT / "generators" / source, *options]
        subprocess.run(command, cwd=ROOT, check=True)
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    parts = [DEMO / "main.c", DEMO / "picture.c", runtime_dir() / runtime_files.CORE, *folder.rglob("*.o")]
    libraries = runtime_files.link_flags(host_target())
    subprocess.run(
        ["cc", *flags, "-I", folder, "-I", runtime_dir(), *parts, "-o", folder / "demo", *libraries], check=True
    )
    return folder / "demo"


def test_the_demo_writes_the_photograph_beside_its_three_filtered_forms(demo, tmp_path):
    subprocess.run([sys.executable, DEMO / "png_to_ppm.py", DEMO / "coffee.png", tmp_path / "in.ppm"], check=True)
    subprocess.run([demo, tmp_path / "in.ppm", tmp_path / "out.png"], check=True)

    Image.open(tmp_path / "out.png").verify()
    photo = np.array(Image.open(DEMO / "coffee.png")).transpose(2, 0, 1)
    original, blurred, sharpened, equalized = np.split(
        np.array(Image.open(tmp_path / "out.png")).transpose(2, 0, 1), 4, 2
    )
    np.testing.assert_array_equal(original, photo)
    np.testing.assert_array_equal(blurred, references.blur(photo, photo.shape, radius=3))
    assert largest_difference(sharpened, references.unsharp(photo, 2.0, photo.shape)) <= 1
    np.testing.assert_array_equal(equalized, references.equalize(photo, photo.shape))


@pytest.mark.parametrize("content", [b"", b"P5 1 1 255 x", b"P6 2 2 255 short", b"P6 -1 4 255 ", b"P6 99999 9 255 "])
def test_the_demo_refuses_a_malformed_picture(demo, tmp_path, content):
    (tmp_path / "in.ppm").write_bytes(content)
    run = subprocess.run([demo, tmp_path / "in.ppm", tmp_path / "out.png"], capture_output=True, text=True, check=False)
    assert (run.returncode, run.stderr.startswith("cannot read")) == (1, True)
    assert not (tmp_path / "out.png").exists()
