"""Build each side of each workload into a shared library with the timing loop, reusing those that are up to date.

The libraries need only libc, so they can be built on one machine and timed on another.
"""

import hashlib
import importlib.util
import os
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib import metadata
from pathlib import Path

from benchmarks import compilers
from benchmarks.compilers import FORGELINE, HALIDE, HALIDE_VERSION, TUNED, BenchmarkError, compiler_of
from benchmarks.workloads import ROOT, Workload
from forgeline.contract import runtime_files
from forgeline.contract.catalog import Catalog
from forgeline.contract.params import read_param_file
from forgeline.contract.resources import runtime_dir
from forgeline.contract.target import Target
from forgeline.contract.tuned import SUFFIX, table_for

_CC = os.environ.get("CC", "cc")
_TIMING_LOOP = ROOT / "benchmarks" / "timing.c"


def library_path(folder: Path, side: str, workload_name: str, target_name: str) -> Path:
    return folder / target_name / side / f"{workload_name}.so"


def build(folder: Path, sides: Sequence[str], workloads: Sequence[Workload], target_names: Sequence[str]) -> list[str]:
    """Returns a message for each library that failed, and leaves no older one in its place."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        pairs = [(side, target_name) for side in sides for target_name in target_names]
        needed = dict.fromkeys((compiler_of(side), target_name) for side, target_name in pairs)
        runtimes = {pair: pool.submit(_runtime, folder, *pair) for pair in needed}

        def attempt(side: str, target_name: str, workload: Workload) -> str:
            path = library_path(folder, side, workload.name, target_name)
            try:
                params = tuned_params(workload, target_name) if side == TUNED else []
                _library(path, side, workload, target_name, runtimes[compiler_of(side), target_name].result(), params)
            except BenchmarkError as error:
                path.unlink(missing_ok=True)
                return f"{side} could not build {workload.name} for {target_name}: {error}"
            return ""

        jobs = [pool.submit(attempt, *pair, workload) for workload in workloads for pair in pairs]
        return [job.result() for job in jobs if job.result()]


def tuned_params(workload: Workload, target_name: str) -> list[str]:
    path, catalog = workload.path.with_name(workload.name + SUFFIX), Catalog()
    target = Target.parse(compilers.target_string(FORGELINE, target_name))
    tables = read_param_file(path, str(path), catalog).tuned if path.exists() else ()
    table = table_for(tables, catalog.for_target(target), target)
    return [f"{key}={value}" for key, value in table.shapes[0]["params"].items()] if table else []


def _library(
    path: Path, side: str, workload: Workload, target_name: str, runtime: Sequence[Path], params: Sequence[str] = ()
) -> None:
    helpers = [file for file in (ROOT / "generators").rglob("*.py") if "@fl.generator" not in file.read_text()]
    inputs = [workload.path, *helpers, _TIMING_LOOP, *runtime]
    compiler = compiler_of(side)
    key = _digest(inputs, _compiler_version(compiler), compilers.target_string(compiler, target_name), *params)
    if _is_current(path, key):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        compilers.generate(side, workload.path, workload.name, target_name, Path(scratch), "object", params)
        switches = [f"-DHALIDE={compiler == HALIDE:d}", f"-DGPU={compilers.is_gpu(target_name):d}"]
        options = ["-std=c99", "-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-s", "-Wl,-Bsymbolic,-z,defs"]
        parts = [str(_TIMING_LOOP), f"{scratch}/pipeline.o", *map(str, runtime)]
        compilers.run([_CC, *options, *switches, *parts, "-o", str(path), "-lpthread", "-ldl", "-lm"])
    path.with_suffix(".key").write_text(key)


def _runtime(folder: Path, side: str, target_name: str) -> list[Path]:
    home = folder / target_name / side
    home.mkdir(parents=True, exist_ok=True)
    target_text = compilers.target_string(side, target_name)
    if side == HALIDE:
        key = _digest([], _compiler_version(side), target_text)
        path = home / "runtime.o"
        if not _is_current(path, key):
            compilers.generate_halide_runtime(target_name, home).with_suffix(".key").write_text(key)
        return [path]

    target = Target.parse(target_text)
    key = _digest(runtime_files.all_files(runtime_dir()))
    objects = {source: home / Path(source).with_suffix(".o") for source in runtime_files.sources([target])}
    for source, path in objects.items():
        if not _is_current(path, key):
            compilers.run(
                [_CC, *runtime_files.compile_flags(target), "-c", str(runtime_dir() / source), "-o", str(path)]
            )
            path.with_suffix(".key").write_text(key)
    return list(objects.values())


def _is_current(path: Path, key: str) -> bool:
    stamp = path.with_suffix(".key")
    return path.exists() and stamp.exists() and stamp.read_text() == key


@cache
def _compiler_version(side: str) -> str:
    if side == HALIDE:
        # Where it is not installed, libraries that were built elsewhere from the same source still serve.
        return metadata.version(HALIDE) if importlib.util.find_spec(HALIDE) else HALIDE_VERSION
    return _digest((ROOT / "forgeline").rglob("*.py"), metadata.version("llvmlite"))


def _digest(files: Iterable[Path], *texts: str) -> str:
    digest = hashlib.sha256("\n".join(texts).encode())
    for file in sorted(files):
        digest.update(file.read_bytes())
    return digest.hexdigest()
