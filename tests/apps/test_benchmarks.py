import shutil
import subprocess
import sys

import pytest

from benchmarks.libraries import library_path
from benchmarks.workloads import ROOT


def benchmarks(*arguments):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments), "--targets", "host", "--seconds", "0"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def test_a_ratio_is_reported_only_when_both_sides_give_the_same_output(tmp_path):
    pytest.importorskip("halide")
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    agreeing = benchmarks("run", "blur", "--folder", tmp_path)
    assert agreeing.returncode == 0, agreeing.stderr
    assert "geometric mean of 1" in agreeing.stdout

    idle = "double time_calls(void) { return 1; } int fetch(void) { return 0; }"
    library = library_path(tmp_path, "forgeline", "blur", "host")
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=idle, text=True, check=True)
    differing = benchmarks("packed", "blur", "--folder", tmp_path)
    assert differing.returncode == 1
    assert "WRONG" in differing.stdout
    assert "geometric mean of 0" in differing.stdout


def test_an_unknown_pipeline_is_refused_with_the_choices():
    run = benchmarks("run", "blurr")
    assert run.returncode == 2
    assert "local_laplacian" in run.stderr
