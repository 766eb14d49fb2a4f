"""What a worker offers and a job needs, as Dask's resources. A job takes one unit of each that it names.

forgeline:<digest>  llvmlite:<digest>  cuda-libraries:<versions>    the compiler
machine:x86-64-linux  cpu:avx2  gpu:90  model:<names>               the hardware
measure                                                             a single unit, so one measurement at a time
"""

from __future__ import annotations

from collections.abc import Collection

from forgeline.contract.compiler_digest import CompilerDigest
from forgeline.contract.host import gpu_archs, hardware_model, host_target
from forgeline.contract.target import Target

MEASURE = "measure"
MODEL = "model:"
GPU = "gpu:"
_PARTS = {"forgeline": "Forgeline", "llvmlite": "llvmlite", "cuda-libraries": "set of CUDA libraries"}


def offered(digest: CompilerDigest, slots: int) -> dict[str, float]:
    host = host_target()
    names = {*to_compile(digest, cuda=True), *_processor(host), MODEL + hardware_model()}
    return dict.fromkeys(sorted(names | {f"{GPU}{arch}" for arch in gpu_archs()}), float(slots)) | {MEASURE: 1.0}


def to_compile(digest: CompilerDigest, *, cuda: bool) -> frozenset[str]:
    """All that decides an object's bytes."""
    names = frozenset({f"forgeline:{digest.forgeline}", f"llvmlite:{digest.llvmlite}"})
    return names | {f"cuda-libraries:{digest.cuda_libraries}"} if cuda else names


def to_measure(digest: CompilerDigest, target: Target) -> list[frozenset[str]]:
    """Any one of these will do. The code is made already, so a machine of another kind may have its own llvmlite."""
    names = frozenset({f"forgeline:{digest.forgeline}", MEASURE, *_processor(target)})
    return [names | {f"{GPU}{arch}"} for arch in target.cuda_archs] if target.has("cuda") else [names]


def lacking(needed: Collection[str], has: Collection[str]) -> str:
    """Why a worker cannot take a job, in words that follow its name."""
    if MEASURE not in has:
        return "was not started by `forgeline worker`"
    missing = [name.partition(":") for name in sorted(needed) if name not in has]
    if other := [_PARTS[kind] for kind, _, _ in missing if kind in _PARTS]:
        return f"has another {' and another '.join(other)} than this build"
    return "lacks " + ", ".join(f"a GPU of sm_{value}" if kind + ":" == GPU else value for kind, _, value in missing)


def _processor(target: Target) -> set[str]:
    return {f"machine:{target.arch}-{target.bits}-{target.os}", *(f"cpu:{name}" for name in target.cpu_features)}
