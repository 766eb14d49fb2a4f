"""Run a function in a forked child, so that a crash or a hang is just another outcome."""

import os
import pickle
import re
import signal
import tempfile
import traceback
from dataclasses import dataclass
from pathlib import Path

TOO_SLOW = "took too long"
_DEADLOCK_SECONDS = 120


@dataclass(frozen=True)
class Failure:
    kind: str  # The same for failures that probably share a cause.
    detail: str = ""
    is_refusal: bool = False  # Whether it is an error meant for users, which an illegal program deserves.


def _generalize(message):
    """Without the place, names and numbers that differ from case to case."""
    line = re.sub(r"^(Error: )?(\S+:\d+: )?", "", message.strip().splitlines()[0] if message.strip() else "")
    return re.sub(r"[\w.$]*\d[\w.$]*|\b[xyc]\b", "_", line)[:90]


def _describe(error):
    if type(error).__name__ in ("HalideError", "ForgelineError"):
        return Failure(f"refused: {_generalize(str(error))}", str(error), is_refusal=True)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{Path(frame.filename).name}:{frame.name}"
    detail = "".join(traceback.format_exception(error, limit=-6))
    return Failure(f"{type(error).__name__} in {place}: {_generalize(str(error))[:50]}", detail)


def isolated(function, *arguments, cpu_seconds=30):
    """What the function returns, or a Failure."""
    with tempfile.TemporaryFile() as answer, tempfile.TemporaryFile() as log:
        child = os.fork()
        if child == 0:
            try:
                signal.alarm(_DEADLOCK_SECONDS)
                signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
                for stream in (1, 2):
                    os.dup2(log.fileno(), stream)
                try:
                    result = function(*arguments)
                except Exception as error:
                    result = _describe(error)
                pickle.dump(result, answer)
                answer.flush()
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status == 0:
            answer.seek(0)
            return pickle.load(answer)
        log.seek(0)
        ending = signal.Signals(-status).name if status < 0 else f"status {status}"
        kind = TOO_SLOW if status == -signal.SIGPROF else f"died with {ending}"
        return Failure(kind, log.read().decode(errors="replace")[-2000:])
