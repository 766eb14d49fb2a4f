"""Make two builds in one folder wait for each other."""

from __future__ import annotations

import errno
import fcntl
import os
from collections.abc import Callable
from pathlib import Path
from typing import IO

from forgeline.contract.errors import ForgelineError
from forgeline_rules.engine.steps import STATE_FOLDER


def lock_project(root: str, say: Callable[[str], None]) -> IO[bytes]:
    """The lock lasts until the file is closed. The system releases it however the process ends."""
    state = Path(root, STATE_FOLDER)
    try:
        state.mkdir(exist_ok=True)
        if not (state / ".gitignore").exists():
            (state / ".gitignore").write_text("*\n")
        lock = (state / "lock").open("ab")
    except OSError as error:
        remedy = "If the sources are read-only, link them into a new folder (ln -s SOURCES/* .) and build there"
        remedy = "Make room on that disk" if error.errno in (errno.ENOSPC, errno.EDQUOT) else remedy
        raise ForgelineError(f"cannot keep the build's state in {state}: {error.strerror}. {remedy}") from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        say(f"Waiting for another build in {os.path.abspath(root)} to finish ...")
        fcntl.flock(lock, fcntl.LOCK_EX)
    return lock
