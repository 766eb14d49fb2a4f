"""Time commands against each other, taking turns so that a change in the machine's load falls on all alike."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.compilers import BenchmarkError

# Every side runs from bytecode, as an installed package does.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


class Sample(NamedTuple):
    seconds: float
    cpu_seconds: float = 0.0  # of the process and all that it waited for
    peak_bytes: int = 0  # of the largest process
    output: str = ""

    def steps(self, verb: str) -> int:
        return sum(line.startswith(f"{verb} ") for line in self.output.splitlines())


def run(command: Sequence[str], folder: Path) -> Sample:
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read()
    if process.returncode:
        raise BenchmarkError(f"{' '.join(command)} ended with status {process.returncode}:\n{output[-3000:]}")
    return Sample(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, output)


def medians(repeats: int, *cases: Callable[[], Sample]) -> list[Sample]:
    rounds = [[case() for case in cases] for _ in range(repeats)]
    return [
        Sample(
            statistics.median(sample.seconds for sample in samples),
            statistics.median(sample.cpu_seconds for sample in samples),
            max(sample.peak_bytes for sample in samples),
            samples[-1].output,
        )
        for samples in zip(*rounds, strict=True)
    ]


def expect(condition: bool, what: str, sample: Sample) -> Sample:
    """A build that did the wrong work must not be timed."""
    if not condition:
        raise BenchmarkError(f"expected {what}, but the build said:\n{sample.output[-3000:]}")
    return sample
