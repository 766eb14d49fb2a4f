"""A Dask worker that hands its jobs to the same worker processes as a local build does."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import pickle
import signal
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

from distributed import Reschedule, Worker, WorkerPlugin, get_worker

from forgeline.cluster import resources
from forgeline.cluster.turns import turn_for
from forgeline.contract.compiler_digest import CompilerDigest, code_files, compiler_folder
from forgeline.contract.errors import ForgelineError
from forgeline.contract.executors import LocalExecutor
from forgeline.contract.polling import Poller

CONNECT_SECONDS = 5
_SECONDS_TO_FIND_THE_SCHEDULER = 15  # It may have been started at the same moment.


class _Jobs(WorkerPlugin):  # type: ignore[misc]
    name = "forgeline"

    def __init__(self, executor: LocalExecutor, leave: Callable[[str], None]) -> None:
        self._executor = executor
        self._leave = leave
        self._compiler = Poller(code_files(compiler_folder()))
        self._is_outdated = False

    def run(self, request: bytes) -> bytes:
        job, timeout = pickle.loads(request)
        with turn_for(job):
            result = self._executor.run(job, timeout)
        # The digest that was advertised no longer names the code that the job may have imported.
        if self._compiler.changed() or self._is_outdated:
            self._is_outdated = True
            self._leave("Forgeline's files have changed; start the worker again")
            raise Reschedule
        if result.was_interrupted:
            raise Reschedule
        return pickle.dumps(result)


def perform(request: bytes) -> bytes:
    """The task that a client submits."""
    jobs = get_worker().plugins[_Jobs.name]
    assert isinstance(jobs, _Jobs)
    return jobs.run(request)


def serve(address: str, slots: int, name: str | None, host: str | None, say: Callable[[str], None]) -> None:
    """Take jobs until a signal comes or the scheduler goes."""
    logging.getLogger("distributed").setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory(prefix="forgeline-worker-") as folder:
        asyncio.run(_serve(address, slots, {"name": name, "host": host, "local_directory": folder}, say))


@contextlib.contextmanager
def _abandoning(folder: str) -> Iterator[LocalExecutor]:
    """An executor whose running jobs are ended on the way out. The scheduler gives them to another worker."""
    interrupted, interrupt = os.pipe()
    executor = LocalExecutor(folder, interrupted)
    try:
        yield executor
    finally:
        os.close(interrupt)
        executor.close()


async def _serve(address: str, slots: int, settings: dict[str, Any], say: Callable[[str], None]) -> None:
    loop = asyncio.get_running_loop()
    ended: asyncio.Future[str] = loop.create_future()

    def end(fault: str = "") -> None:
        if not ended.done():
            ended.set_result(fault)

    def leave(fault: str) -> None:
        loop.call_soon_threadsafe(end, fault)

    with _abandoning(settings["local_directory"]) as executor:
        executor.keep_warm(slots)
        jobs, offered = _Jobs(executor, leave), resources.offered(CompilerDigest(), slots)
        try:
            worker = await Worker(
                address,
                nthreads=slots,
                resources=offered,
                plugins=(jobs,),
                dashboard_address="127.0.0.1:0",  # Its status pages would be open to every network.
                memory_limit=0,  # The jobs' memory is in other processes.
                death_timeout=_SECONDS_TO_FIND_THE_SCHEDULER,
                **settings,
            )
        except Exception as error:
            reason = error.__cause__ or error
            raise ForgelineError(
                f"cannot join the cluster at {address}: {reason}; start it with `dask scheduler`"
            ) from None
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, end)
        hardware = [each for each in offered if each.startswith((resources.MODEL, resources.GPU))]
        say(f"Serving {address} as {worker.name}, {slots} at a time: {', '.join(hardware)}")
        closed = asyncio.ensure_future(worker.finished())
        closed.add_done_callback(lambda _: end(f"the cluster at {address} has gone"))
        fault = await ended
        await worker.close(executor_wait=False)
    if fault:
        raise ForgelineError(fault)
