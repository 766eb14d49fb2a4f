"""Run compile and measure jobs on a Dask cluster, and all others on this machine.

Dask itself reruns the jobs of a worker that is lost. It would also wait for ever for a worker that suits a job, so the
roster is checked before a job is sent and while it waits.
"""

from __future__ import annotations

import contextlib
import pickle
import select
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING

from forgeline.cluster import resources
from forgeline.cluster.backlog import Backlog
from forgeline.contract.compiler_digest import CompilerDigest
from forgeline.contract.errors import ForgelineError
from forgeline.contract.executors import Executor
from forgeline.contract.jobs import INTERRUPTED, CompileJob, Job, MeasureJob, Result
from forgeline.contract.target import Target

if TYPE_CHECKING:
    from distributed import Future

    from forgeline.cluster.connection import Connection

_POLL_SECONDS = 0.25
_SECONDS_TO_JOIN = 5.0
_WORKERS_NAMED = 3
_JOBS_FOR_A_SLOT = 2  # The second is there when the first ends.


class ClusterExecutor:
    def __init__(self, address: str, local: Executor, warn: Callable[[str], None], interrupt: int | None) -> None:
        self._address = address
        self._local = local
        self._warn = warn
        self._interrupts = [] if interrupt is None else [interrupt]
        self._digest = CompilerDigest()
        self._lock = threading.RLock()
        self._connection: Connection | ForgelineError | None = None
        self._chosen: dict[Target, frozenset[str]] = {}
        self._unserved_since: dict[frozenset[str], float] = {}
        self._refused: set[str] = set()
        self._backlogs: defaultdict[frozenset[str], Backlog] = defaultdict(Backlog)

    def run(self, job: Job, timeout: float | None = None) -> Result:
        # A dispatcher or an extension's glue takes less time to make than to send.
        if not isinstance(job, CompileJob | MeasureJob):
            return self._local.run(job, timeout)
        try:
            return self._send(job, timeout)
        except ForgelineError as error:
            return Result(error=f"--cluster: {error}")

    def slots(self) -> int:
        """How many compile jobs can run at once."""
        return self._slots_with(resources.to_compile(self._digest, cuda=False))

    def can_measure(self, target: Target) -> bool:
        return self._hardware_for(target) is not None

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None and not isinstance(connection, ForgelineError):
            with contextlib.suppress(OSError):
                connection.close()
        self._local.close()

    def _connected(self) -> Connection:
        """Tried once, so that an unreachable cluster costs one wait and not one a job."""
        with self._lock:
            if self._connection is None:
                from forgeline.cluster.connection import Connection

                try:
                    self._connection = Connection(self._address)
                except ForgelineError as error:
                    self._connection = error
            if isinstance(self._connection, ForgelineError):
                raise self._connection
            return self._connection

    def _slots_with(self, needed: frozenset[str]) -> int:
        return sum(member.slots for member in self._connected().members() if needed <= member.resources.keys())

    def _send(self, job: CompileJob | MeasureJob, timeout: float | None) -> Result:
        target = Target.parse(job.target)
        with self._lock:
            if isinstance(job, CompileJob):
                needed = resources.to_compile(self._digest, cuda=target.has("cuda"))
                self._warn_of_refused(needed)
            else:
                needed = self._hardware_for(target) or resources.to_measure(self._digest, target)[0]
            backlog = self._backlogs[needed]

        def is_wanted() -> bool:
            if select.select(self._interrupts, [], [], 0)[0]:
                return False
            self._check_served(needed)
            backlog.set_room(_JOBS_FOR_A_SLOT * self._slots_with(needed))
            return True

        with backlog.turn(len(job.definition) if isinstance(job, CompileJob) else 0):
            if not is_wanted():
                return INTERRUPTED
            future, done = self._connected().submit(pickle.dumps((job, timeout)), needed), threading.Event()
            try:
                future.add_done_callback(lambda _: done.set())
                while not done.wait(_POLL_SECONDS):
                    if not is_wanted():
                        return INTERRUPTED
                return self._result_of(future)
            finally:
                future.release()

    def _result_of(self, future: Future) -> Result:
        try:
            result: Result = pickle.loads(future.result())
        except BaseException as error:  # A cancelled future's error is no Exception.
            if future.cancelled():
                raise self._connected().lost() from None
            raise ForgelineError(f"the job could not be run: {error}") from None
        return result

    def _hardware_for(self, target: Target) -> frozenset[str] | None:
        """Times from two models of machine cannot be compared, so a target keeps to one: that with the most workers."""
        with self._lock:
            if target not in self._chosen:
                suitable = Counter(
                    needed | {name}
                    for needed in resources.to_measure(self._digest, target)
                    for member in self._connected().members()
                    for name in member.resources
                    if name.startswith(resources.MODEL) and needed <= member.resources.keys()
                )
                if not suitable:
                    return None
                self._chosen[target] = suitable.most_common(1)[0][0]
            return self._chosen[target]

    def _warn_of_refused(self, needed: frozenset[str]) -> None:
        for member in self._connected().members():
            if not needed <= member.resources.keys() and member.name not in self._refused:
                self._refused.add(member.name)
                self._warn(f"the worker {member.name} is refused: it {resources.lacking(needed, member.resources)}")

    def _check_served(self, needed: frozenset[str]) -> None:
        members = self._connected().members()
        if any(needed <= member.resources.keys() for member in members):
            self._unserved_since.pop(needed, None)
        elif time.monotonic() - self._unserved_since.setdefault(needed, time.monotonic()) > _SECONDS_TO_JOIN:
            reasons = [f"{each.name} {resources.lacking(needed, each.resources)}" for each in members[:_WORKERS_NAMED]]
            raise ForgelineError(
                f"no worker at {self._address} can take the job ({'; '.join(reasons) or 'it has no workers'}); "
                f"run `forgeline worker {self._address}` on a machine that can, with this same Forgeline"
            )
