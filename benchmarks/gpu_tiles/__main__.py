"""Compare bfloat16 tile kernels on a GPU with PyTorch eager, torch.compile and Triton.

run       time each case beside the peers, and check every side's result
build     only compile our side into --folder, where a later run finds it; needs no GPU and no peer
compile   time the compiling of one config beside Triton's; needs no GPU
"""

import argparse
import importlib.util
import sys
from pathlib import Path

from benchmarks import figures, tables
from benchmarks.figures import GPU, Aim, Figure, Work
from benchmarks.gpu_tiles import cases, ours
from benchmarks.tile_configs import OURS
from forgeline.contract.host import gpu_archs, host_target
from forgeline.contract.target import Target

_PEERS = ("eager", "torch.compile", "Triton")


def _build(options: argparse.Namespace) -> list[str]:
    options.folder.mkdir(parents=True, exist_ok=True)
    for case in options.cases:
        for definition in ours.definitions(case, options.target, every_config=options.every_config).values():
            ours.object_path(definition, options.folder).write_bytes(ours.compiled(definition))
    return []


def _run(options: argparse.Namespace) -> list[str]:
    import torch

    from benchmarks.gpu_tiles import measure

    failures, rows = [], []
    for case in options.cases:
        found = ours.definitions(case, options.target, every_config=options.every_config)
        own = {name: measure.our_side(case, ours.loaded(each, options.folder)) for name, each in found.items()}
        for sizes in case.sizes[: len(case.sizes) if options.every_size else 1]:
            peers = options.peers if sizes is case.sizes[0] else options.other_peers
            timing = measure.measure(case, sizes, own | dict(measure.peer_sides(case, sizes, peers)))
            seconds, label = timing.seconds, f"`{case.name}` {'×'.join(map(str, sizes))}"
            print(f"{label}, µs:", "; ".join(f"{name} {each * 1e6:.1f}" for name, each in seconds.items()), flush=True)
            for failure in timing.failures:
                print(f"FAILED: {failure}", flush=True)
            failures += timing.failures
            if OURS not in seconds:
                continue
            best = [min((seconds[name] for name in seconds if name.startswith(peer)), default=0) for peer in _PEERS]
            share = f"{timing.moved_bytes / seconds[OURS] / timing.copy_rate:.0%} of a copy's"
            rate = f"{case.operations(*sizes) / seconds[OURS] / 1e12:.0f} TFLOP/s" if case.operations else share
            speed = tables.ratio(min(filter(None, best)) / seconds[OURS]) if any(best) else ""
            if any(best):
                fastest = min(filter(None, best))
                work = Work(timing.moved_bytes, case.operations(*sizes) if case.operations else 0, on_tensor_cores=True)
                times = seconds[OURS], _PEERS[best.index(fastest)].replace("eager", "PyTorch"), fastest
                group, aim = ("", Aim(case.aim)) if sizes is case.sizes[0] else (", other sizes", Aim())
                figures.record(Figure(f"Tile kernels: CUDA, bfloat16{group}", label, *times, aim, GPU, work))
            rows.append(
                [label, *(tables.duration(each) if each else "" for each in (seconds[OURS], *best)), speed, rate]
            )
    tables.print_table(torch.cuda.get_device_name(), ["Case", OURS, *_PEERS, "Speed", "Rate"], rows)
    return failures


def _compile(options: argparse.Namespace) -> list[str]:
    from benchmarks.gpu_tiles.compiling import report

    report(options.cases, options.target)
    return []


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.gpu_tiles", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    steps = {"run": _run, "build": _build, "compile": _compile}
    parser.add_argument("command", nargs="?", choices=steps, default="run")
    parser.add_argument("names", nargs="*", help="parts of the names of the cases (default: all)")
    parser.add_argument("--every-config", action="store_true", help="also the default and the other suggested configs")
    parser.add_argument("--every-size", action="store_true", help="also other sizes than the usual one")
    parser.add_argument("--peers", nargs="*", choices=_PEERS, default=_PEERS)
    parser.add_argument("--other-peers", nargs="*", choices=_PEERS, default=_PEERS, help="at the other sizes")
    parser.add_argument("--folder", type=Path, help="of our compiled kernels")
    options = parser.parse_intermixed_args()
    options.cases, host = cases.named(options.names), host_target()
    options.target = Target.parse(f"{host.arch}-{host.bits}-{host.os}-cuda-cuda_capability_{(gpu_archs() or [90])[0]}")
    if not options.cases:
        parser.error(f"the cases are {', '.join(case.name for case in cases.CASES)}")
    if options.command == "build" and not options.folder:
        parser.error("build needs --folder")
    if options.command == "run" and not gpu_archs():
        print("The tile kernels are not timed on a GPU: there is none.")
        return 0
    if options.command != "build" and not all(map(importlib.util.find_spec, ("torch", "triton"))):
        print("The tile kernels are not timed: their peers are not installed (pip install torch triton).")
        return 0
    return 1 if steps[options.command](options) else 0


if __name__ == "__main__":
    sys.exit(main())
