"""The two compilers, each run in a process of its own on the same generator source."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.workloads import ROOT
from forgeline.contract.host import host_target, with_local_gpus

HALIDE, FORGELINE = SIDES = ("halide", "forgeline")
# Further sides leave the schedule to an autoscheduler. Halide's are told the number of cores, as in "Adams2019-16",
# and ours may be given knobs, as in "auto-fusion=1,output.rows=4".
AUTOMATIC = "auto"
TUNED = "tuned"  # Forgeline, with the values in the tuned files.
HALIDE_VERSION = "21.0.0"
HALIDE_AUTOSCHEDULERS = ("Adams2019", "Mullapudi2016")

_AVX2 = "x86-64-linux-sse41-avx-f16c-fma-avx2"
_NAMED_TARGETS = {
    "avx2": _AVX2,
    "avx512": f"{_AVX2}-avx512-avx512_skylake",
    "neon": "arm-64-linux",
    "sm_90": f"{_AVX2}-cuda-cuda_capability_90",
}
TARGET_NAMES = ("host", "host-cuda", *_NAMED_TARGETS)


class BenchmarkError(Exception):
    """One case could not be built or measured. The others go on."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int


def compiler_of(side: str) -> str:
    return HALIDE if side.partition("-")[0] in (HALIDE, *HALIDE_AUTOSCHEDULERS) else FORGELINE


def side_options(side: str) -> list[str]:
    """What a side adds to its compiler's command line."""
    name, _, detail = side.partition("-")
    if name == AUTOMATIC:
        return [f"autoscheduler={AUTOMATIC}", *(f"autoscheduler.{knob}" for knob in detail.split(",") if knob)]
    if name not in HALIDE_AUTOSCHEDULERS:
        return []
    wheel = importlib.util.find_spec(HALIDE)
    if wheel is None or wheel.origin is None:
        raise BenchmarkError(f"the peer is not installed: pip install halide=={HALIDE_VERSION}")
    plugin = next(Path(wheel.origin).parent.glob(f"lib*/libautoschedule_{name.lower()}.so"))
    return ["-p", str(plugin), f"autoscheduler={name}", f"autoscheduler.parallelism={detail}"]


def is_gpu(target_name: str) -> bool:
    return target_name in ("host-cuda", "sm_90")


def target_string(side: str, target_name: str) -> str:
    if side == HALIDE and is_gpu(target_name):
        # Halide ships PTX, which the driver compiles for the GPU that it finds. This is the newest that it writes.
        return f"{_AVX2 if target_name == 'sm_90' else 'host'}-cuda-cuda_capability_86"
    if target_name == "host-cuda":
        return str(with_local_gpus(host_target().with_features("cuda")))
    if target_name == "host" and side == FORGELINE:
        return str(host_target())
    return _NAMED_TARGETS.get(target_name, target_name)


def generate(
    side: str,
    source: Path,
    generator: str,
    target_name: str,
    folder: Path,
    emit: str,
    params: Sequence[str] = (),
    *,
    runtime: bool = True,
) -> Cost:
    """Write `folder/pipeline.*`. Halide's object never holds its runtime, and ours does only with `runtime`."""
    compiler = compiler_of(side)
    target = target_string(compiler, target_name) + ("-no_runtime" if compiler == HALIDE or not runtime else "")
    options = ["-g", generator, "-f", "pipeline", "-e", emit, f"target={target}", *side_options(side), *params]
    return _run_generator(compiler, source, folder, options)


def generate_halide_runtime(target_name: str, folder: Path) -> Path:
    options = ["-r", "runtime", "-e", "object", f"target={target_string(HALIDE, target_name)}"]
    _run_generator(HALIDE, ROOT / "benchmarks" / "stencil_chain.py", folder, options)
    return folder / "runtime.o"


def _run_generator(side: str, source: Path, folder: Path, options: Sequence[str]) -> Cost:
    folder.mkdir(parents=True, exist_ok=True)
    return run([sys.executable, "-m", "benchmarks.generate", side, str(source), "-o", str(folder), *options])


def run(command: Sequence[str]) -> Cost:
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            raise BenchmarkError(f"{' '.join(command)} ended with status {process.returncode}:\n{log.read()[-3000:]}")
    return Cost(seconds, usage.ru_maxrss * 1024)
