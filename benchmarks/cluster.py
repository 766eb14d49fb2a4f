"""Time a cold build of the pipelines in generators/ on one cluster worker and on several, and what each job costs.

python -m benchmarks.cluster [--workers 8] [--platforms A,B]
"""

import argparse
import contextlib
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks import figures, tables
from benchmarks.build import projects
from benchmarks.build.timing import ENVIRONMENT, Sample, medians, run
from benchmarks.compilers import BenchmarkError
from benchmarks.figures import Aim, Figure
from benchmarks.workloads import ROOT
from forgeline.contract.executors import Executor, LocalExecutor
from forgeline.contract.host import core_count
from forgeline.contract.jobs import CompileJob
from forgeline.contract.remote import cluster_executor

_PACKAGES = ("blur", "camera", "denoise", "enhance", "features", "linear", "resample")
_PLATFORMS = "linux-x86_64,linux-aarch64,linux-armv7,macos-arm64,android-arm64"
_SCONS = (sys.executable, "-m", "SCons", "-Q")
_ROUND_TRIPS = 100
_EFFICIENCY = 0.75  # The aim: 8 workers are 6 times as fast as one.


@contextlib.contextmanager
def _cluster(folder: Path, workers: int) -> Iterator[str]:
    """A scheduler on loopback, and workers that take one job at a time."""
    with contextlib.ExitStack() as stack:

        def start(*words: str) -> subprocess.Popen[bytes]:
            command = [sys.executable, "-m", *words]
            process = subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        described = folder / f"scheduler{workers}.json"
        places = ("--host=127.0.0.1", "--port=0", "--dashboard-address=127.0.0.1:0", f"--scheduler-file={described}")
        scheduler = start("distributed.cli.dask_scheduler", "--no-dashboard", *places)
        while not (described.exists() and described.read_text().rstrip().endswith("}")):
            if scheduler.poll() is not None:
                raise BenchmarkError("the scheduler did not start; pip install '.[cluster]'")
            time.sleep(0.05)
        address = json.loads(described.read_text())["address"]
        for worker in [start("forgeline", "worker", address, "--jobs=1") for _ in range(workers)]:
            if not (worker.stdout and worker.stdout.readline()):
                raise BenchmarkError("a worker did not start")
        yield address


def _write_pipelines(folder: Path) -> Path:
    shutil.copytree(ROOT / "generators", folder / "generators")
    packages = [f"generators/{name}" for name in _PACKAGES]
    (folder / "SConstruct").write_text(f"import forgeline_rules\nforgeline_rules.Environment().Packages({packages})\n")
    return folder


def _cold(folder: Path, *options: str) -> Sample:
    for state in ("build", ".forgeline"):
        shutil.rmtree(folder / state, ignore_errors=True)
    return run([*_SCONS, *options], folder)


def _outputs(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in (folder / "build").rglob("*") if path.is_file()}


def _step_costs(title: str, folder: Path, platforms: str) -> list[list[str]]:
    """From a local build that leaves half of the cores idle."""
    _cold(folder, f"-j{max(core_count() // 2, 1)}", platforms, "--trace-file=trace.json")
    seconds = defaultdict(list)
    for event in json.loads((folder / "trace.json").read_text())["traceEvents"]:
        seconds[event["cat"]].append(event["dur"] / 1e6)
    return [
        [f"{title}: {verb}", str(len(times)), *map(tables.duration, (statistics.mean(times), max(times)))]
        for verb in ("evaluate", "compile", "archive")
        if (times := seconds[verb])
    ]


def _round_trip(folder: Path, address: str) -> list[list[str]]:
    """What sending adds to a job: one that makes only a header, there and here in turns."""
    job = CompileJob(next(folder.rglob("*.definition")).read_text(), "", "f", "f", "", ["c_header"])
    local = LocalExecutor(str(folder))
    with contextlib.closing(cluster_executor(address, local, print)) as remote:
        seconds: list[list[float]] = [[], []]
        sides: list[Executor] = [remote, local]
        for _ in range(_ROUND_TRIPS):
            for times, executor in zip(seconds, sides, strict=True):
                start = time.perf_counter()
                if error := executor.run(job).error:
                    raise BenchmarkError(error)
                times.append(time.perf_counter() - start)
    there, here = map(statistics.median, seconds)
    return [["Sending a job and its result", str(_ROUND_TRIPS), tables.duration(there - here)]]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.cluster", description=__doc__)
    parser.add_argument("--workers", type=int, default=max(core_count() // 2, 2), help="default: half the cores")
    parser.add_argument("--platforms", default=_PLATFORMS)
    parser.add_argument("--repeats", type=int, default=3, help="of each build; the median is shown")
    options = parser.parse_args()
    platforms = f"--platforms={options.platforms}"
    with tempfile.TemporaryDirectory() as scratch:
        real = _write_pipelines(Path(scratch, "real"))
        small = projects.write_ours(Path(scratch, "small"), projects.small_generators(50))
        costs = _step_costs("Small generators", small, "--platforms=linux-aarch64")
        costs += _step_costs("generators/", real, platforms)
        expected = _outputs(real)

        def on(address: str) -> Sample:
            sample = _cold(real, platforms, f"--cluster={address}")
            if _outputs(real) != expected:
                raise BenchmarkError("the cluster's outputs differ from a local build's")
            return sample

        with _cluster(Path(scratch), 1) as one, _cluster(Path(scratch), options.workers) as many:
            costs += _round_trip(small, one)
            tables.print_table("What a job costs", ["Step", "Count", "Mean", "Longest"], costs)
            slow, fast = medians(options.repeats, lambda: on(one), lambda: on(many))
    workload = f"{fast.steps('compile')} compiles on {options.workers} workers"
    aim = Aim(_EFFICIENCY * options.workers)
    figures.record(Figure("Builds on a cluster", workload, fast.seconds, "One worker", slow.seconds, aim, core_count()))
    times = [tables.duration(slow.seconds), tables.duration(fast.seconds), tables.ratio(slow.seconds / fast.seconds)]
    header = ["Compiles", "1 worker", f"{options.workers} workers", "Speed"]
    tables.print_table(f"A cold build on {core_count()} cores", header, [[str(fast.steps("compile")), *times]])


if __name__ == "__main__":
    main()
