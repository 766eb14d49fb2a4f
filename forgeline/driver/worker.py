"""A worker process: reads jobs from its input, runs each in a fork of itself, and answers on its output.

The worker never runs user code, so it stays clean, and it outlives a job that hangs, exits or crashes. Each fork leads
a process group, so that whatever a job starts ends with it.
"""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import importlib
import math
import os
import pickle
import select
import signal
import sys
import tempfile
import time
from typing import IO, NoReturn

from forgeline.contract.collector import rare_collections
from forgeline.contract.jobs import CommandJob, Job, Result
from forgeline.driver import failures, perform

# Importing these leaves no state that one job could pass to the next.
_KEPT_IMPORTED = ("forgeline", "llvmlite", "numpy")
_LOG_LIMIT = 1 << 20
_SECONDS_TO_DUMP_STACK = 0.2
_COMMAND_NOT_STARTED = 127


def serve(*, warm: bool) -> NoReturn:
    _restore_environment()
    _Worker().serve(perform.all_modules() if warm else [])


def _restore_environment() -> None:
    """The fixed hash seed has done its work by now; jobs must see the variables that the build will check."""
    outer_seed = os.environ.pop("FL_OUTER_HASH_SEED")
    del os.environ["PYTHONHASHSEED"]
    if outer_seed:
        os.environ["PYTHONHASHSEED"] = outer_seed


class _Pipe(contextlib.AbstractContextManager["_Pipe"]):
    """Carries a job's answer. Unlike a file, it works on a full disk, so the build is the one to report that."""

    def __init__(self) -> None:
        self.reader, writer = os.pipe()
        os.set_blocking(self.reader, False)
        self.writer = os.fdopen(writer, "wb")
        self.received = bytearray()

    def drain(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while True:
                self.received += os.read(self.reader, 1 << 20)

    def __exit__(self, *_: object) -> None:
        os.close(self.reader)
        self.writer.close()


class _Worker:
    def __init__(self) -> None:
        self._requests = os.fdopen(os.dup(0), "rb")
        self._replies = os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._child_ended, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def serve(self, likely: list[str]) -> NoReturn:
        """Imports the `likely` modules until the first job arrives."""
        for module in likely:
            if not select.select([self._requests.fileno()], [], [], 0)[0]:
                _import_ahead([module])
        wanted: list[str] = []
        with contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
            while True:
                job, timeout = pickle.load(self._requests)
                _import_ahead([*wanted, *perform.modules_for(job)])
                try:
                    result, wanted = self._run(job, timeout)
                except OSError as error:
                    result = Result(error=f"cannot run the job: {error}")
                pickle.dump(result, self._replies)
                self._replies.flush()
        os._exit(0)

    def _run(self, job: Job, timeout: float | None) -> tuple[Result, list[str]]:
        """Returns the result, and the modules that the job had to import and the next would rather find ready."""
        with tempfile.TemporaryFile() as log, tempfile.TemporaryFile() as stack, _Pipe() as answer:
            child = os.fork()
            if child == 0:
                try:
                    self._become_job(log, stack, timeout)
                    _answer(job, answer.writer)
                finally:
                    os._exit(1)
            try:
                status = self._wait(child, timeout, answer)
                if status is None and not isinstance(job, CommandJob):
                    os.kill(child, signal.SIGUSR1)
                    time.sleep(_SECONDS_TO_DUMP_STACK)
            finally:
                _end_group(child)
            printed = _tail(log)
            if status == 0 and isinstance(job, CommandJob):
                return Result(log=printed), []
            if status == 0 and answer.received:
                result, imported = pickle.loads(answer.received)
                return result._replace(log=printed), imported
            return Result(log=printed, error=failures.describe_death(job, status, timeout, _tail(stack))), []

    def _become_job(self, log: IO[bytes], stack: IO[bytes], timeout: float | None) -> None:
        os.setpgid(0, 0)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._requests.close()
        self._replies.close()
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
        faulthandler.enable(stack)
        faulthandler.register(signal.SIGUSR1, stack)
        if timeout:
            signal.alarm(2 * math.ceil(timeout) + 5)  # Ends a hung job even if this worker is killed first.

    def _wait(self, child: int, timeout: float | None, answer: _Pipe) -> int | None:
        """The child's exit code, or None if its time ran out."""
        deadline = time.monotonic() + timeout if timeout else None
        while True:
            ended, status = os.waitpid(child, os.WNOHANG)
            answer.drain()
            if ended:
                return os.waitstatus_to_exitcode(status)
            left = None if deadline is None else max(deadline - time.monotonic(), 0)
            ready, _, _ = select.select([self._requests.fileno(), self._child_ended, answer.reader], [], [], left)
            if not ready:
                return None
            if self._requests.fileno() in ready:
                raise EOFError("the build has ended")
            if self._child_ended in ready:
                os.read(self._child_ended, 512)


@rare_collections()
def _import_ahead(modules: list[str]) -> None:
    for module in modules:
        # The job that needs a broken module meets the same fault again, and reports it.
        with contextlib.suppress(Exception):
            importlib.import_module(module)
    gc.freeze()  # Otherwise each fork's collector copies every page that holds an object.


def _answer(job: Job, answer: IO[bytes]) -> NoReturn:
    if isinstance(job, CommandJob):
        _execute(job)
    already_imported = set(sys.modules)
    result = perform.perform(job)
    imported = [name for name in sys.modules if name not in already_imported]
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # The job may have closed or replaced it.
            stream.flush()
    pickle.dump((result, [name for name in imported if name.partition(".")[0] in _KEPT_IMPORTED]), answer)
    answer.flush()
    os._exit(0)


def _execute(job: CommandJob) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(job.argv[0], list(job.argv), {**os.environ, **job.variables})
    except OSError as error:
        os.write(2, f"cannot run {job.argv[0]}: {error.strerror}\n".encode(errors="replace"))
        os._exit(_COMMAND_NOT_STARTED)


def _end_group(child: int) -> None:
    with contextlib.suppress(ChildProcessError):
        if os.waitpid(child, os.WNOHANG) == (0, 0):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child, signal.SIGKILL)


def _tail(file: IO[bytes]) -> str:
    skipped = max(file.seek(0, os.SEEK_END) - _LOG_LIMIT, 0)
    file.seek(skipped)
    text = file.read(_LOG_LIMIT).decode(errors="replace")
    return f"[{skipped} bytes left out]\n{text}" if skipped else text
