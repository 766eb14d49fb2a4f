"""Where jobs run: the interface that the build uses, and worker processes on this machine."""

from __future__ import annotations

import contextlib
import os
import pickle
import select
import subprocess
import sys
import threading
from typing import Protocol

from forgeline.contract.jobs import INTERRUPTED, Job, Result

# The worker must import the same Forgeline as this process, however this one found it.
_START_WORKER = """
import sys
sys.path.insert(0, sys.argv[1])
import forgeline
del sys.path[0]
from forgeline.driver.worker import serve
serve(warm=sys.argv[2] == "warm")
"""


class Executor(Protocol):
    def run(self, job: Job, timeout: float | None = None) -> Result:
        """Run a job to its end. Called from many threads at once. A job's failure is a result, never an exception."""

    def close(self) -> None:
        """Release whatever runs the jobs."""


class _Worker:
    def __init__(self, root: str, *, warm: bool) -> None:
        installed_in = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
        # In a session of its own, so that Ctrl-C reaches only the build, which then ends workers in good order.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", _START_WORKER, installed_in, "warm" if warm else "cold"],
            cwd=root,
            env={**os.environ, "PYTHONHASHSEED": "0", "FL_OUTER_HASH_SEED": os.environ.get("PYTHONHASHSEED", "")},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert self.process.stdin and self.process.stdout
        self.requests, self.replies = self.process.stdin, self.process.stdout

    def stop(self) -> None:
        """A worker ends, and ends its job, when its input closes. That also covers a build that is killed."""
        with contextlib.suppress(BrokenPipeError):
            self.requests.close()
        self.replies.close()
        self.process.wait()


class LocalExecutor:
    """Runs each job in a fresh fork of a worker that keeps the compiler imported. Workers start on demand."""

    def __init__(self, root: str, interrupt: int | None = None, most_jobs: int | None = None) -> None:
        """Jobs are abandoned once the file descriptor `interrupt` becomes readable. Those past `most_jobs` wait."""
        self._turns = threading.Semaphore(most_jobs) if most_jobs else contextlib.nullcontext()
        self._root = root
        self._interrupts = [] if interrupt is None else [interrupt]
        self._idle: list[_Worker] = []
        self._lock = threading.Lock()

    def keep_warm(self, count: int) -> None:
        """Have this many workers import the compiler ahead of their first job."""
        self._idle = [worker for worker in self._idle if worker.process.poll() is None]
        self._idle += [_Worker(self._root, warm=True) for _ in range(count - len(self._idle))]

    def run(self, job: Job, timeout: float | None = None) -> Result:
        with self._turns:
            return INTERRUPTED if select.select(self._interrupts, [], [], 0)[0] else self._run(job, timeout)

    def _run(self, job: Job, timeout: float | None) -> Result:
        with self._lock:
            worker = self._idle.pop() if self._idle else _Worker(self._root, warm=False)
        try:
            pickle.dump((job, timeout), worker.requests)
            worker.requests.flush()
            ready, _, _ = select.select([worker.replies.fileno(), *self._interrupts], [], [])
            if worker.replies.fileno() not in ready:
                worker.stop()
                return INTERRUPTED
            result: Result = pickle.load(worker.replies)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            worker.stop()
            return Result(error=f"the worker process ended unexpectedly, with status {worker.process.returncode}")
        with self._lock:
            self._idle.append(worker)
        return result

    def close(self) -> None:
        while self._idle:
            self._idle.pop().stop()
