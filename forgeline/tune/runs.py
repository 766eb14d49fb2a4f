"""A whole run: the executor, interruption, and each library in turn."""

from __future__ import annotations

import contextlib
import itertools
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from forgeline.contract.errors import ForgelineError
from forgeline.contract.executors import Executor, LocalExecutor
from forgeline.contract.remote import cluster_executor
from forgeline.contract.target import Target
from forgeline.tune.hardware import measurable, runs_here
from forgeline.tune.library import Tuning
from forgeline.tune.plan import Plan, Request
from forgeline.tune.study import Crew

_GPU_MEASURERS = 4  # Starting a GPU's driver takes far longer than timing, so several processes do that at once.


def tune_all(plans: Sequence[Plan], request: Request, cluster: str | None = None) -> int:
    """`plans` has each library's variants together, best first. Returns how many libraries failed."""
    failures = 0
    with _stop_signal() as (stopped, stop), contextlib.ExitStack() as stack:
        local = stack.enter_context(contextlib.closing(LocalExecutor(str(request.root), stopped)))
        executor: Executor = local
        can_measure, builders = runs_here, request.jobs
        if cluster:
            executor = remote = stack.enter_context(
                contextlib.closing(cluster_executor(cluster, local, _warn, stopped))
            )
            can_measure, builders = remote.can_measure, max(remote.slots(), 1)
        pool = stack.enter_context(ThreadPoolExecutor(2 * builders + _GPU_MEASURERS))
        stack.callback(os.write, stop, b"!")  # Ends the jobs that the pool would otherwise wait for.
        for _, variants in itertools.groupby(plans, lambda plan: (plan.label, plan.platform)):
            plan = None
            try:
                plan = measurable(list(variants), can_measure, cluster)
                if cluster:
                    # The workers themselves keep compiling apart from a CPU's measurements.
                    crew = Crew(builders, builders, is_local=False)
                else:
                    local.keep_warm(builders)
                    crew = Crew(builders, _GPU_MEASURERS * Target.parse(plan.job.target).has("cuda"))
                Tuning(plan, request, executor, crew).run(pool)
            except ForgelineError as error:
                print(f"cannot tune {plan.label}: {error}" if plan else error, file=sys.stderr)
                failures += 1
            except KeyboardInterrupt:
                print(
                    "\ninterrupted; the tuned file is as it was, and the same command goes on from here",
                    file=sys.stderr,
                )
                raise
    return failures


def _warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


@contextlib.contextmanager
def _stop_signal() -> Iterator[tuple[int, int]]:
    """A pipe that tells the executor to abandon its jobs. Being asked to end is taken as Ctrl-C is."""
    ends = os.pipe()
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield ends
    finally:
        signal.signal(signal.SIGTERM, previous)
        for end in ends:
            os.close(end)
