"""What a job looked at while it ran, so that the build can tell later whether it would see the same again.

A read is a string, `<kind>:<subject>`, and observing it gives a short value. The worker that notes a read and the
build that checks it both call `observe`.
"""

from __future__ import annotations

import hashlib
import os
import stat
import time
from collections.abc import Callable

CONTENT = "content"  # a file's bytes
STATUS = "status"  # whether a path exists, what it is, and a file's size
LISTING = "listing"  # the names in a folder
VARIABLE = "variable"  # one environment variable
ENVIRONMENT = "environment"  # all of them

ABSENT = "absent"
FOLDER = "folder"
EDITED = "edited while it was being read"
_SPECIAL = "special"

# The build makes these beside the user's files; a listing that counted them would never settle.
_BUILD_LITTER = ("__pycache__", ".sconsign", ".forgeline")


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def text_digest(text: str) -> str:
    return digest(text.encode(errors="surrogateescape"))


def file_digest(path: str) -> str:
    """The digest of a regular file's bytes, or else a word for what is at the path."""
    status = _status(path)
    if not status.isdigit():
        return status
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError:
        return ABSENT


def digest_unless_edited(path: str, started: int) -> str:
    """For a file that can only be hashed after it was read: if it was saved since `started`, it must look changed."""
    value = file_digest(path)
    is_newer = value != ABSENT and started < os.stat(path).st_ctime_ns < time.time_ns()
    return EDITED if is_newer else value


def names_in(folder: str) -> list[str]:
    """The sorted names in a folder, less what building leaves there."""
    return sorted(name for name in os.listdir(folder) if not name.startswith(_BUILD_LITTER))


def _status(path: str) -> str:
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return ABSENT
    if stat.S_ISREG(found.st_mode):
        return str(found.st_size)
    return FOLDER if stat.S_ISDIR(found.st_mode) else _SPECIAL


def _listing(folder: str) -> str:
    try:
        return text_digest("\0".join(names_in(folder)))
    except (OSError, ValueError):
        return ABSENT


def _variable(name: str) -> str:
    # A digest, because the value may be a secret and this is written to disk.
    return text_digest(os.environ[name]) if name in os.environ else ABSENT


def _environment(_: str) -> str:
    return text_digest(repr(sorted(os.environ.items())))


_OBSERVERS: dict[str, Callable[[str], str]] = {
    CONTENT: file_digest,
    STATUS: _status,
    LISTING: _listing,
    VARIABLE: _variable,
    ENVIRONMENT: _environment,
}


def read_of(kind: str, subject: str = "") -> str:
    return f"{kind}:{subject}"


def split_read(read: str) -> tuple[str, str]:
    kind, _, subject = read.partition(":")
    return kind, subject


def observe(read: str) -> str:
    """What the read sees now. Relative paths start at the working directory."""
    kind, subject = split_read(read)
    return _OBSERVERS[kind](subject)
