"""Which variant of a platform can be measured here. An emulator's times say nothing, so it is never used."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from forgeline.contract.errors import ForgelineError
from forgeline.contract.host import gpu_archs, host_target
from forgeline.contract.target import Target
from forgeline.tune.plan import Plan


def runs_here(target: Target) -> bool:
    host = host_target()
    has_cpu = target.is_same_kind(host) and target.cpu_features <= host.cpu_features
    return has_cpu and (not target.has("cuda") or not set(gpu_archs()).isdisjoint(target.cuda_archs))


def measurable(variants: Sequence[Plan], can_measure: Callable[[Target], bool], cluster: str | None) -> Plan:
    """The best variant that the hardware runs, which is the one that the library would choose there."""
    targets = [Target.parse(plan.job.target) for plan in variants]
    subject = f"cannot tune {variants[0].label} for {variants[0].platform}"
    if targets[0].has("cuda_emulated"):
        raise ForgelineError(f"{subject}: cuda_emulated is an emulator, and times are never taken under one")
    for plan, target in zip(variants, targets, strict=True):
        if can_measure(target):
            return plan
    least = targets[-1]
    wanted = f"a GPU of {' or '.join(f'sm_{arch}' for arch in least.cuda_archs)}" if least.has("cuda") else str(least)
    if cluster:
        raise ForgelineError(f"{subject}: no worker at {cluster} has the hardware to measure on, which is {wanted}")
    gpus = ", ".join(f"sm_{arch}" for arch in gpu_archs()) or "no GPU"
    raise ForgelineError(
        f"{subject}: there is no hardware to measure on. It needs {wanted}, and this machine is {host_target()} with "
        f"{gpus}; times are never taken under an emulator. Tune on such a machine, or reach one with --cluster"
    )


def tuned_arch(target: Target, gpu_arch: int | None) -> int | None:
    """The architecture whose code the GPU ran."""
    if not target.has("cuda"):
        return None
    return max((arch for arch in target.cuda_archs if arch <= (gpu_arch or arch)), default=target.cuda_archs[0])
