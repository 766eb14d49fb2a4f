"""The machine that we run on, as a Target. Each question is asked once a process, and of the GPU once a boot."""

from __future__ import annotations

import os
import sys
import zlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from forgeline.contract.errors import ForgelineError
from forgeline.contract.features import CUDA_CAPABILITIES, CUDA_CAPABILITY, TUNE
from forgeline.contract.target import Target
from forgeline.contract.user_cache import cached_bytes

_SYSTEMS = {"linux": "linux", "darwin": "osx", "win32": "windows", "android": "android"}
_MACHINES = {"x86": ("x86", "amd64", "i386", "i686"), "arm": ("arm", "aarch64"), "riscv": ("riscv",)}

_SKYLAKE = "avx512f avx512cd avx512vl avx512bw avx512dq"
_CANNONLAKE = f"{_SKYLAKE} avx512ifma avx512vbmi"
_ZEN4 = f"{_CANNONLAKE} avx512_vnni avx512_bf16 avx512_vbmi2 avx512_bitalg avx512_vpopcntdq gfni"

# The flags of /proc/cpuinfo that each feature needs. The kernel leaves out those that it has not enabled.
_NEEDED_FLAGS = {
    "x86": {
        "sse41": "sse4_1",
        "avx": "avx",
        "f16c": "f16c",
        "fma": "fma",
        "avx2": "avx2 fma f16c",
        "avxvnni": "avx2 avx_vnni",
        "avx512": "avx512f avx512cd",
        "avx512_skylake": _SKYLAKE,
        "avx512_cannonlake": _CANNONLAKE,
        "avx512_zen4": _ZEN4,
        "avx512_zen5": f"{_ZEN4} avx_vnni avx512_vp2intersect",
        "avx512_sapphirerapids": f"{_ZEN4} avx_vnni avx512_fp16",
    },
    "arm": {"arm_dot_prod": "asimddp", "arm_fp16": "fphp asimdhp"},
}

_GPU_PROBE_SECONDS = 60


@cache
def host_target() -> Target:
    """This machine's processor and system, without its GPU."""
    machine = os.environ.get("PROCESSOR_ARCHITECTURE", "") if sys.platform == "win32" else os.uname().machine
    arch = next((arch for arch, names in _MACHINES.items() if machine.lower().startswith(names)), None)
    if arch is None or sys.platform not in _SYSTEMS:
        raise ForgelineError(f"this machine ({machine}, {sys.platform}) cannot be a target; name another platform")
    bits = 64 if sys.maxsize > 2**32 else 32
    features = cpu_features(arch, _describe_cpu(arch))
    return Target(arch, bits, _SYSTEMS[sys.platform], features)


def cpu_features(arch: str, cpuinfo: Mapping[str, str]) -> frozenset[str]:
    """Return the target features of a processor, given its block of /proc/cpuinfo."""
    flags = set((cpuinfo.get("flags") or cpuinfo.get("Features", "")).split())
    features = {name for name, needed in _NEEDED_FLAGS.get(arch, {}).items() if flags.issuperset(needed.split())}
    if arch == "x86" and cpuinfo.get("vendor_id") == "AuthenticAMD":  # An emulator may show its own host's.
        processor = {
            "23": "znver2" if "clwb" in flags else "znver1",
            "25": "znver4" if "avx512f" in flags else "znver3",
            "26": "znver5",
        }.get(cpuinfo.get("cpu family", ""))
        if processor:
            features.add(TUNE + processor)
    return frozenset(features)


def _describe_cpu(arch: str) -> dict[str, str]:
    """The first processor's fields in /proc/cpuinfo. Where there is none, only what every such machine has."""
    if sys.platform == "darwin":
        return {"Features": "asimddp fphp asimdhp"} if arch == "arm" else {"flags": "sse4_1"}
    fields: dict[str, str] = {}
    try:
        with open("/proc/cpuinfo", encoding="utf-8", errors="replace") as lines:
            for line in lines:
                key, colon, value = line.partition(":")
                if not colon:
                    break
                fields[key.strip()] = value.strip()
    except OSError:
        return {}
    return fields


@cache
def core_count() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def hardware_model() -> str:
    """Words that are equal on two machines whose times can be compared: the processor, its cores and the GPUs."""
    host, described = host_target(), _describe_cpu(host_target().arch)
    part = " ".join(described[key] for key in ("CPU implementer", "CPU part") if key in described)
    cards = [_read(path) for path in sorted(Path("/proc/driver/nvidia/gpus").glob("*/information"))]
    gpus = {line.partition(":")[2].strip() for card in cards for line in card.splitlines() if line.startswith("Model:")}
    return ", ".join(
        [described.get("model name") or f"{host.arch} {part}".strip(), f"{core_count()} cores", *sorted(gpus)]
    )


def with_local_gpus(target: Target) -> Target:
    """Give a CUDA target that names no architecture those of this machine's GPUs, if it has any."""
    named = any(name.startswith(CUDA_CAPABILITY) for name in target.features)
    if named or not target.has("cuda") or target.has("cuda_emulated"):
        return target
    return target.with_features(*(f"{CUDA_CAPABILITY}{arch}" for arch in gpu_archs()))


@cache
def gpu_archs() -> tuple[int, ...]:
    """For each kind of GPU here, the newest compute capability that we know and it runs. Empty with no GPU."""
    identity = _gpu_setup()
    if identity is None:
        return ()
    answer = cached_bytes(f"gpus/{zlib.crc32(identity.encode()):08x}", lambda: _ask_driver().encode())
    present = [int(word) for word in answer.split() if word.isdigit()]
    usable = {max((known for known in CUDA_CAPABILITIES if known <= actual), default=0) for actual in present}
    return tuple(sorted(usable - {0}))


def _gpu_setup() -> str | None:
    """Text that changes whenever the visible GPUs may have, or None if there can be no GPU."""
    if sys.platform != "linux":
        return None
    devices = sorted(name for name in os.listdir("/dev") if name.startswith("nvidia") or name == "dxg")
    if not devices:
        return None
    boot = _read(Path("/proc/sys/kernel/random/boot_id"))
    return repr((os.uname().nodename, boot, devices, os.environ.get("CUDA_VISIBLE_DEVICES")))


def _ask_driver() -> str:
    import subprocess

    # In a process of its own, because the children of one that has started the driver cannot use CUDA.
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("gpu_probe.py"))]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=_GPU_PROBE_SECONDS, check=False).stdout
    except subprocess.TimeoutExpired:
        return ""


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
