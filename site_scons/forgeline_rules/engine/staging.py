"""Where a step writes its outputs before they are renamed into place, and how files are deleted."""

from __future__ import annotations

import contextlib
import os
import shutil
import threading
from collections import Counter
from collections.abc import Iterator

from forgeline_rules.engine.steps import BUILD_FOLDER, STATE_FOLDER, Step

_PREFIX = ".staging-"


@contextlib.contextmanager
def scratch_for(step: Step) -> Iterator[str]:
    """An empty folder. Each thread keeps one, since removing a folder can take longer than a whole step.

    It lies beside the outputs: the build folder may be on a file system of its own, and a rename cannot cross that.
    """
    folder = os.path.join(step.key.partition(os.sep)[0], f"{_PREFIX}{threading.get_native_id()}")
    os.makedirs(folder, exist_ok=True)
    try:
        yield folder
    finally:
        for name in os.listdir(folder):
            remove(os.path.join(folder, name))


def staged_paths(step: Step, scratch: str) -> dict[str, str]:
    """Each output keeps its name, because some linkers write it into the file."""
    uses = Counter(map(os.path.basename, step.outputs.values()))
    staged = {}
    for number, (role, path) in enumerate(step.outputs.items()):
        name = os.path.basename(path)
        folder = scratch if uses[name] == 1 else os.path.join(scratch, f".{number}")
        os.makedirs(folder, exist_ok=True)
        staged[role] = os.path.join(folder, name)
    return staged


def clear_staging() -> None:
    for parent in (BUILD_FOLDER, STATE_FOLDER):
        for name in os.listdir(parent) if os.path.isdir(parent) else ():
            if name.startswith(_PREFIX):
                shutil.rmtree(os.path.join(parent, name), ignore_errors=True)


def remove(path: str) -> bool:
    """Delete a file or a whole folder, and tell whether there was one."""
    if not os.path.lexists(path):
        return False
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        os.unlink(path)
    return True


def remove_empty_folders(removed: str) -> None:
    with contextlib.suppress(OSError):
        os.removedirs(os.path.dirname(removed))
