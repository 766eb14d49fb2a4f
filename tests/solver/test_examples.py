"""The examples in generators/, built by the rules and run as their users would."""

import bz2
import codecs
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from forgeline.abi.header import c_header
from forgeline.abi.mangle import symbols
from forgeline.contract import runtime_files
from forgeline.contract.host import host_target
from forgeline.contract.resources import runtime_dir
from forgeline.lang import registry
from tests.support.c_runtime import STRICT, compile_in
from tests.support.project import REPOSITORY, Project

with registry.fresh_job():
    from generators.bundle import bal
    from generators.bundle.bundle import bundle
    from generators.pose_chain import track

SOURCES = REPOSITORY / "generators" / "bundle"
LADYBUG = REPOSITORY.parent / "shared" / "data" / "problem-49-7776-pre.txt.bz2"
needs_ladybug = pytest.mark.skipif(not LADYBUG.exists(), reason="needs the Ladybug problem, which has no licence")
TINY = b"1 2 2\n0 0 1.5 2\n0 1 -3 4\n0 0.1 0 0 0 -5 400 0 0\n0 0 0\n0.1 0.2 0.35\n"
PUBLISHED = TINY[:25] + b"".join(b"%.16e\n" % float(word) for word in TINY[25:].split())


def cost_of(problem):
    pixels = bal.project(problem.cameras[problem.camera_indices], problem.points[problem.point_indices])
    return np.sum((pixels - problem.pixels) ** 2) / 2


def solved(problem, solver, **options):
    problem.load_into(solver)
    summary = solver.solve(**options)
    found = problem._replace(cameras=solver.get_Camera().astype(float), points=solver.get_Point().astype(float))
    assert (summary.initial_cost, summary.final_cost) == pytest.approx((cost_of(problem), cost_of(found)), rel=1e-4)
    return summary


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("bundle"))
    shutil.copytree(SOURCES, project / "ba", ignore=shutil.ignore_patterns("__pycache__"))
    project.rules('env.Packages("ba")').scons()
    return project / "build" / "host" / "ba"


@pytest.fixture(scope="module")
def adjust(built):
    """The C program again, under sanitizers. It returns the first and last cost, or its complaint."""
    flags = ["-std=c99", *STRICT, "-fsanitize=address,undefined", "-fno-sanitize-recover=all", f"-I{built}"]
    parts = [*sorted(SOURCES.glob("*.c")), runtime_dir() / runtime_files.CORE, "libbundle.a"]
    compile_in(built, "cc", *flags, *parts, "-o", "checked", *runtime_files.link_flags(host_target()))

    def run(*arguments, program="checked"):
        done = subprocess.run([built / program, *arguments], capture_output=True, text=True, check=False)
        assert "Sanitizer" not in done.stderr and "runtime error" not in done.stderr, done.stderr
        costs = re.search(r"from (\S+) to (\S+) in", done.stdout)
        assert done.returncode == (0 if costs else 1)
        return tuple(map(float, costs.groups())) if costs else done.stderr

    return run


def test_the_c_program_brings_its_own_problem_down_to_the_noise(adjust):
    first, last = adjust()
    freedoms = 2 * 10_000 - 3 * 2000 - 9 * 24
    assert first > 100 * last and last == pytest.approx(freedoms / 3 / 2, rel=0.05)


@needs_ladybug
def test_the_c_program_solves_ladybug(adjust):
    first, last = adjust(LADYBUG, program="adjust")
    assert first == 850_912.46 and last <= 13_410


@needs_ladybug
@pytest.mark.parametrize(
    ("target", "dtype"),
    [("host", "float32"), *(pytest.param("host-cuda", each, marks=pytest.mark.gpu) for each in ("float32", "float64"))],
)
def test_python_solves_ladybug(target, dtype):
    summary = solved(bal.read(LADYBUG), bundle(target, dtype=dtype), max_iterations=12)
    assert summary.initial_cost == pytest.approx(850_912.46, abs=1) and summary.final_cost <= 13_410


@pytest.mark.parametrize(
    "target", ["host", "host-cuda-cuda_emulated", pytest.param("host-cuda", marks=pytest.mark.gpu)]
)
def test_a_made_up_problem_comes_down_to_its_noise(target):
    summary = solved(bal.synthetic(12, 300, 4), bundle(target, dtype="float32"), max_iterations=8)
    assert summary.final_cost == pytest.approx((2 * 1200 - 3 * 300 - 9 * 12) * 0.25 / 2, rel=0.1)


def test_the_extension_has_the_class_and_needs_no_forgeline(built):
    script = """
import sys, bundle_adjustment as module
solver = module.bundle()
solver.set_Camera([0, 0, 0, 1, 0, 0, -2, 100, 0, 0]), solver.fix_Camera([0]), solver.set_Point([1, 0, 0])
solver.set_reprojection_camera([0]), solver.set_reprojection_point([0]), solver.set_reprojection_pixel([40, 0])
summary = solver.solve()
assert summary.initial_cost == 50 and summary.final_cost < 1e-12 and "forgeline" not in sys.modules
solver.set_reprojection_point([7])
try:
    solver.solve()
except module.Error as error:
    print(error.code, error)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=built, capture_output=True, text=True, check=False)
    assert done.stdout == "-4 bundle: Index 0 of reprojection_point is 7, but there are only 1 of Point\n", done.stderr
    compile((built / "bundle_adjustment.pyi").read_text(), "stub", "exec")


def test_both_readers_take_plain_text_and_bzip2_of_several_blocks_and_streams(adjust, tmp_path):
    digits = b" ".join(b"%d" % each for each in np.random.default_rng(0).integers(9, size=3 * 20_000))
    text = TINY.replace(b"1 2 2", b"1 20002 2") + b" " * 1000 + digits
    for name, content in {"plain": text, "packed": bz2.compress(text[:9], 9) + bz2.compress(text[9:], 1)}.items():
        (tmp_path / name).write_bytes(content)
        assert adjust(tmp_path / name)[0] == pytest.approx(cost_of(bal.read(tmp_path / name)), abs=0.01)


def test_both_readers_take_a_file_from_windows_or_without_a_last_line_end(adjust, tmp_path):
    (tmp_path / "plain").write_bytes(TINY)
    expected, text = cost_of(bal.read(tmp_path / "plain")), codecs.BOM_UTF8 + TINY.replace(b"\n", b"\r\n")
    for content in (text, bz2.compress(text), PUBLISHED.rstrip()):
        (tmp_path / "saved").write_bytes(content)
        assert cost_of(bal.read(tmp_path / "saved")) == expected
        assert adjust(tmp_path / "saved")[0] == pytest.approx(expected, abs=0.01)


BAD_FILES = [
    *((TINY[:end], "truncated") for end in (6, 15, 40, -6)),
    *((PUBLISHED[:end], "truncated") for end in (-2, -4, -9)),
    *((bz2.compress(TINY)[:end], "truncated or damaged") for end in (4, 30, -12, -1)),
    *((TINY.replace(b"0 1 -3", b"0 %s -3" % index), "names a camera or a point") for index in (b"2", b"-1", b"0.5")),
    (bz2.compress(TINY)[:50] + b"?" + bz2.compress(TINY)[51:], "truncated or damaged"),
    (b"", "starts with the numbers"),
    (b"-1 2 3\n", "starts with the numbers"),
    (b"2000000000 2000000000 2000000000\n", "truncated"),
    (TINY + b"7\n", "too long"),
    (TINY.replace(b"400", b"4o0"), "not a number"),
]


@pytest.mark.parametrize(("content", "message"), BAD_FILES, ids=range(len(BAD_FILES)))
def test_both_readers_refuse_a_bad_file(adjust, tmp_path, content, message):
    (tmp_path / "bad").write_bytes(content)
    assert message in adjust(tmp_path / "bad")
    with pytest.raises(ValueError, match=message):
        bal.read(tmp_path / "bad")


def test_in_a_namespace_its_symbols_are_those_that_cxx_asks_for(tmp_path):
    signature = bundle._fl_entry.define(host_target()).signature
    names = ["create", "destroy", "solve", *(method.name for method in signature.solver.methods)]
    uses = ", ".join(f"(void *)&vision::ba_{name}" for name in names)
    (tmp_path / "uses.cpp").write_text(f"{c_header(signature, 'ba', 'vision')}void *uses[] = {{{uses}}};")
    compile_in(tmp_path, "c++", "-c", "uses.cpp")
    for symbol in symbols(signature, "ba", "vision", host_target()).solver:
        assert symbol.encode() in (tmp_path / "uses.o").read_bytes()


@pytest.mark.parametrize("target", ["host", pytest.param("host-cuda", marks=pytest.mark.gpu)])
def test_a_long_chain_loses_its_drift_with_two_linear_iterations_a_step(target, tmp_path):
    log, truth = track.synthetic(3000)
    rows = dict(zip(log.fixed_poses, log.fixes, strict=True))
    lines = (" ".join(map(str, [*move, *rows.get(pose, ())])) for pose, move in enumerate(log.moves, 1))
    (tmp_path / "log").write_text("\r\n".join(lines), "utf-8-sig")
    summary, poses = track.correct(track.read(tmp_path / "log"), track.pose_chain(target))
    assert summary.converged and summary.linear_iterations <= 2 * summary.iterations
    assert abs(poses - truth).max() < 3 * track.FIX_ERROR < abs(track.dead_reckoning(log.moves) - truth).max() / 10
