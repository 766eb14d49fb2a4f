"""`forgeline worker`: take compile and measure jobs from a Dask cluster, until Ctrl-C.

A worker runs whatever code the cluster sends it. Keep the cluster on a private network, or give Dask its TLS settings.
"""

from __future__ import annotations

import argparse
import functools

from forgeline.contract.errors import ForgelineError
from forgeline.contract.host import core_count
from forgeline.contract.remote import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("address", help="the scheduler's, as in tcp://10.0.0.1:8786")
    option("-j", "--jobs", type=int, default=core_count(), metavar="N", help="jobs at once (default: one a core)")
    option("--name", help="its name in messages (default: its address)")
    option("--host", metavar="HOST[:PORT]", help="listen here (default: on the interface that reaches the scheduler)")


def run(options: argparse.Namespace) -> None:
    if options.jobs < 1:
        raise ForgelineError(f"--jobs takes a number from 1, not {options.jobs}")
    require("distributed", "`forgeline worker`")
    from forgeline.cluster.worker import serve

    serve(options.address, options.jobs, options.name, options.host, functools.partial(print, flush=True))
