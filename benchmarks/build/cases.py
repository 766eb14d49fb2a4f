"""Each case yields rows: what was timed, our sample, the peer's name and sample, and the most their ratio should be."""

import itertools
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.build import projects
from benchmarks.build.projects import SCONS
from benchmarks.build.timing import ENVIRONMENT, Sample, expect, medians, run

_COLD_TARGETS = {
    "host": "host",
    "linux-aarch64": "arm-64-linux",
    "linux-armv7": "arm-32-linux",
    "macos-arm64": "arm-64-osx",
}
_COLD_GENERATORS = 20
_edits = itertools.count(2)


class Row(NamedTuple):
    case: str
    ours: Sample
    peer: str
    theirs: Sample
    limit: float


def _no_op(folder: Path) -> Sample:
    sample = run(SCONS, folder)
    return expect(sample.output == "scons: `.' is up to date.\n", "nothing to run", sample)


def _built(folder: Path) -> Path:
    run(SCONS, folder)
    run(SCONS, folder)  # Stores the digests of files that were too new to trust at the end of the first.
    return folder


def _add_comment(path: Path) -> None:
    path.write_text(f"{path.read_text()}# Edit {next(_edits)}.\n")


def _edit_one(folder: Path) -> Sample:
    path, text = projects.small_generator(0, next(_edits))
    (folder / path).write_text(text)
    sample = run([*SCONS, "--explain"], folder)
    return expect(sample.steps("compile") == 1, "one compile", sample)


def scale(folder: Path, repeats: int) -> Iterator[Row]:
    """No-op builds, one edit among many libraries, and growth."""
    ours = {}
    for count in (10, 100, 1000):
        generators = projects.small_generators(count)
        ours[count] = _built(projects.write_ours(folder / f"ours{count}", generators))
        bare = _built(projects.write_bare(folder / f"bare{count}", generators))
        mine, theirs = medians(repeats, partial(_no_op, ours[count]), partial(_no_op, bare))
        yield Row(f"No-op, {count:,} libraries", mine, "bare SCons", theirs, 1.5)

    few, many = medians(repeats, lambda: _no_op(ours[100]), lambda: _no_op(ours[1000]))
    yield Row("No-op, 1,000 libraries", many, "ours at 100", few, 10)

    commands = [line.partition("to repeat: ")[2] for line in _edit_one(ours[1000]).output.splitlines()]
    (compile_alone,) = (shlex.split(command) for command in commands if "CompileJob" in command)
    edited, no_op, compiled = medians(
        repeats, lambda: _edit_one(ours[1000]), lambda: _no_op(ours[1000]), lambda: run(compile_alone, ours[1000])
    )
    both = Sample(no_op.seconds + compiled.seconds, no_op.cpu_seconds + compiled.cpu_seconds, compiled.peak_bytes)
    yield Row("One of 1,000 edited", edited, "no-op + its compile", both, 1)
    yield from (_watch(ours[count], count, repeats) for count in (10, 1000))


def _watch(folder: Path, count: int, repeats: int) -> Row:
    command = [sys.executable, "-c", "import forgeline.cli; forgeline.cli.main()", "watch"]
    with subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as watcher:

        def until_finished() -> str:
            assert watcher.stdout
            return "".join(itertools.takewhile(lambda line: "Watching for changes" not in line, watcher.stdout))

        def save() -> Sample:
            start = time.perf_counter()
            _add_comment(folder / projects.small_generator(0)[0])
            output = until_finished()
            sample = Sample(time.perf_counter() - start, output=output)
            return expect((sample.steps("evaluate"), sample.steps("compile")) == (1, 0), "one evaluation", sample)

        try:
            until_finished()
            saved, no_op = medians(repeats, save, lambda: _no_op(folder))
        finally:
            watcher.send_signal(signal.SIGINT)
    return Row(f"watch: a comment, {count:,} libraries", saved, "no-op scons", no_op, 0.5)


def comment(folder: Path, repeats: int) -> Iterator[Row]:
    """A comment added to the largest generator."""
    ours = _built(projects.write_ours(folder / "ours", projects.largest_generator()))
    ninja = projects.write_halide(folder / "halide", projects.largest_generator(), ["host"])
    run(ninja, folder / "halide")

    def with_ours() -> Sample:
        _add_comment(ours / projects.LARGEST)
        sample = run(SCONS, ours)
        return expect(sample.steps("evaluate") == 1, "one evaluation", sample)

    def with_halide() -> Sample:
        _add_comment(folder / "halide" / projects.LARGEST)
        return run(ninja, folder / "halide")

    mine, theirs = medians(repeats, with_ours, with_halide)
    yield Row(f"A comment in {projects.LARGEST_NAME}", mine, "Halide", theirs, 0.35)


def cold(folder: Path, repeats: int) -> Iterator[Row]:
    """Small generators for several platforms, from nothing."""
    generators = projects.small_generators(_COLD_GENERATORS)
    ours = projects.write_ours(folder / "ours", generators)
    ninja = projects.write_halide(folder / "halide", generators, list(_COLD_TARGETS.values()))
    libraries = _COLD_GENERATORS * len(_COLD_TARGETS)

    def with_ours() -> Sample:
        for state in ("build", ".forgeline"):
            shutil.rmtree(ours / state, ignore_errors=True)
        sample = run([*SCONS, f"--platforms={','.join(_COLD_TARGETS)}"], ours)
        return expect(len(list(ours.glob("build/*/p0/*.a"))) == libraries, f"{libraries} archives", sample)

    def with_halide() -> Sample:
        for output in (folder / "halide/build").glob("*smooth*.[aoh]"):
            output.unlink()
        sample = run(ninja, folder / "halide")
        return expect(len(list(folder.glob("halide/build/smooth*.h"))) == libraries, f"{libraries} headers", sample)

    mine, theirs = medians(max(repeats // 3, 1), with_ours, with_halide)
    yield Row(f"Cold, {_COLD_GENERATORS} generators × {len(_COLD_TARGETS)} platforms", mine, "Halide", theirs, 1)
