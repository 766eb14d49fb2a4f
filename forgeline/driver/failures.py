"""Word a job's failure for the user: their file and line, their frames, and none of ours."""

from __future__ import annotations

import os
import re
import signal
import traceback

from forgeline.contract.errors import ForgelineError, Site
from forgeline.contract.jobs import CommandJob, Job, MeasureJob, SourceJob
from forgeline.driver import origins

_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in ', re.MULTILINE)
_FRAMES_SHOWN = 20


def describe_exception(error: BaseException, fallback: Site | None = None) -> str:
    """`fallback` is the place to name for an error of ours that arose outside the user's code."""
    frames = _shown_frames(error)
    users = [frame for frame in frames if origins.is_users(frame.filename)]
    site = Site(users[-1].filename, users[-1].lineno or 0) if users else None
    if isinstance(error, ForgelineError):
        placed = error.site if error.site and origins.is_users(error.site.file) else None
        return str(ForgelineError(error.message, placed or site or fallback or error.site))
    if isinstance(error, SyntaxError) and error.filename:
        line = f"\n    {error.text.strip()}" if error.text else ""
        return f"{Site(error.filename, error.lineno or 0)}: {type(error).__name__}: {error.msg}{line}"
    if isinstance(error, SystemExit):
        return str(ForgelineError(f"the generator called exit({error.code!r}); it must return or raise", site))
    summary = "".join(traceback.format_exception_only(error)).strip()
    if site:
        stack = "".join(traceback.format_list(frames[-_FRAMES_SHOWN:]))
        return f"{site}: {summary}\nTraceback (most recent call last):\n{stack.rstrip()}"
    if isinstance(error, OSError | MemoryError):
        return summary
    return "internal error in Forgeline; please report it:\n" + "".join(traceback.format_exception(error)).rstrip()


def _shown_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if not (frame.filename.startswith("<") or origins.is_toolchain(frame.filename))]


def describe_death(job: Job, status: int | None, timeout: float | None, dumped_stack: str) -> str:
    """For a job that gave no answer. `status` is an exit code, minus a signal, or None after the time limit."""
    runs_user_code = isinstance(job, SourceJob)
    if isinstance(job, CommandJob):
        subject = os.path.basename(job.argv[0])
    elif isinstance(job, MeasureJob):
        subject = "the compiled code"
    else:
        subject = "the generator" if runs_user_code else "the compiler"
    if status is None:
        fate = f"was stopped after {timeout:g} s; if it needs longer, raise --step-timeout"
    elif status < 0:
        fate = f"was killed by signal {-status} ({signal.strsignal(-status)})"
    else:
        fate = f"exited with status {status}"
    # The dump lists the innermost frame first.
    sites = [Site(file, int(line)) for file, line in _DUMPED_FRAME.findall(dumped_stack) if origins.is_users(file)]
    return str(ForgelineError(f"{subject} {fate}", sites[0] if sites else None))
