"""python -m benchmarks.solvers [cpu|gpu|build]: bundle adjustment beside its peers, each where it is installed."""

import argparse
import importlib.util
import os
import shutil
import tempfile
from pathlib import Path

from benchmarks.solvers import on_cpu, on_gpu
from forgeline.contract.host import gpu_archs
from generators.bundle import bal
from generators.bundle.bundle import bundle

_MILLIONS = {"Many cameras": (1000, 200_000, 5), "Few cameras": (100, 100_000, 10)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", default="cpu", choices=("cpu", "gpu", "build"))
    parser.add_argument("--file", help="a BAL file; by default the problems are made up")
    parser.add_argument("--cost", type=float, help="for cpu: the cost to reach; by default 0.5%% over the least")
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, len(os.sched_getaffinity(0))}))
    parser.add_argument("--peers", nargs="*", default=["ceres", "scipy"])
    parser.add_argument("--folder", type=Path, help="keeps the peers' libraries; gpu needs the one from build")
    parser.add_argument("--target", default="host-cuda")
    parser.add_argument("--arch", type=int, default=90)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.part == "build" and not (importlib.util.find_spec("symforce") and shutil.which("nvcc")):
        print("Building a solver is not timed beside Caspar: that needs symforce and nvcc.")
        return
    if options.part == "gpu" and not gpu_archs() and "cuda_emulated" not in options.target:
        print("Solvers are not timed on a GPU: there is none.")
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        if options.part == "build":
            on_gpu.compare_builds(folder, options.arch)
        elif options.part == "cpu":
            problem, solver = bal.read(options.file) if options.file else bal.synthetic(50, 8000, 4), bundle()
            problem.load_into(solver)
            goal = options.cost or 1.005 * solver.solve().final_cost
            name = Path(options.file).name.partition(".")[0] if options.file else "50 made-up cameras"
            on_cpu.compare(name, problem, goal, options.threads, options.peers, folder, options.rounds)
        elif options.file:
            on_gpu.compare(Path(options.file).name, bal.read(options.file), options.target, folder, options.rounds)
        else:
            for name, sizes in _MILLIONS.items():
                on_gpu.compare(name, bal.synthetic(*sizes), options.target, folder, options.rounds)


if __name__ == "__main__":
    main()
