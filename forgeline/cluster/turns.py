"""Keep measurements undisturbed, by locks that all of a user's workers on one machine share."""

from __future__ import annotations

import contextlib
import fcntl
import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager

from forgeline.contract.jobs import Job, MeasureJob
from forgeline.contract.resources import cache_dir
from forgeline.contract.target import Target


@contextlib.contextmanager
def _locked(name: str, mode: int) -> Iterator[None]:
    # Machines may share a home folder.
    with (cache_dir() / f"worker-{socket.gethostname()}-{name}.lock").open("a+") as file:
        fcntl.flock(file, mode)
        yield


@contextlib.contextmanager
def _processor(mode: int) -> Iterator[None]:
    with contextlib.ExitStack() as held:
        # Without the queue, compiles that overlap each other would keep a measurement waiting for ever.
        with _locked("queue", fcntl.LOCK_EX):
            held.enter_context(_locked("processor", mode))
        yield


@contextlib.contextmanager
def _gpu() -> Iterator[None]:
    with _locked("gpu", fcntl.LOCK_EX), _processor(fcntl.LOCK_SH):
        yield


def turn_for(job: Job) -> AbstractContextManager[None]:
    """A measurement on the processor has the machine to itself. One on the GPU lets compiles go on."""
    if not isinstance(job, MeasureJob):
        return _processor(fcntl.LOCK_SH)
    return _gpu() if Target.parse(job.target).has("cuda") else _processor(fcntl.LOCK_EX)
