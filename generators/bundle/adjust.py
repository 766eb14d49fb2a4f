"""Bundle adjustment from Python: `python -m generators.bundle.adjust [problem.txt or problem.txt.bz2]`."""

import argparse
import sys

from generators.bundle import bal
from generators.bundle.bundle import bundle


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", help="without one, a problem is made up")
    parser.add_argument("--target", default="host", help="such as host-cuda")
    parser.add_argument("--dtype", default="float64", choices=("float32", "float64"))
    options = parser.parse_args()
    try:
        problem = bal.read(options.file) if options.file else bal.synthetic()
        # The built extension has it as bundle_adjustment.bundle().
        solver = bundle(options.target, dtype=options.dtype)
        problem.load_into(solver)
        summary = solver.solve(
            cost_tolerance=1e-5, progress=lambda now: print(f"{now.iteration:3}  cost {now.cost:.2f}")
        )
    except (OSError, ValueError, RuntimeError) as error:
        sys.exit(str(error))
    costs = f"from {summary.initial_cost:.2f} to {summary.final_cost:.2f}"
    print(f"The cost went {costs} in {summary.iterations} iterations; stopped by {summary.reason}.")
    sys.exit(summary.reason == "nan")


if __name__ == "__main__":
    main()
