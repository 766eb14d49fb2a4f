"""Runs as any Python starts under a `Genrule` or a `PyTest`, and lists the user's files that it imports or reads.

That Python may be as old as 3.8, and may lack Forgeline, so this uses only the standard library.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import site
import sys
from importlib.machinery import SourceFileLoader
from types import CodeType

_HERE = os.path.dirname(__file__)
_INSTALLED = (os.path.dirname(os.__file__), *site.getsitepackages(), site.getusersitepackages())


def _is_users(path: str) -> bool:
    return not any(path.startswith(folder + os.sep) for folder in _INSTALLED)


def _list_reads(listing: str, root: str) -> None:
    """Each path is written as it is met, since a process may end without cleaning up."""
    noted = set()

    def audit(event: str, arguments: tuple[object, ...]) -> None:
        if event not in ("open", "import"):
            return
        given, flags = (arguments[0], arguments[2]) if event == "open" else (arguments[1], 0)
        if not isinstance(given, (str, bytes)) or (isinstance(flags, int) and flags & (os.O_WRONLY | os.O_RDWR)):
            return
        path = os.path.abspath(os.fsdecode(given))
        folder, name = os.path.split(path)
        if os.path.basename(folder) == "__pycache__":
            path = os.path.join(os.path.dirname(folder), name.partition(".")[0] + ".py")
        if path not in noted and (path.startswith(root + os.sep) or path.endswith((".py", ".so"))) and _is_users(path):
            noted.add(path)
            with contextlib.suppress(OSError), open(listing, "ab") as file:
                file.write(os.fsencode(path) + b"\0")

    sys.addaudithook(audit)


def _load_from_source(root: str) -> None:
    """A .pyc file misses an edit that keeps the size and the mtime."""
    cached_code = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
        path = os.path.abspath(loader.path)
        if path.startswith(root + os.sep) and _is_users(path):
            return loader.source_to_code(loader.get_data(loader.path), loader.path)
        return cached_code(loader, fullname)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]


def _run_the_hidden_module() -> None:
    """The system, or the user, may have a module of this name too."""
    sys.path[:] = [folder for folder in sys.path if folder != _HERE]
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        sys.modules[__name__] = this
        if error.name != __name__:
            raise


if "FL_READS_FILE" in os.environ and hasattr(sys, "addaudithook"):
    _list_reads(os.environ["FL_READS_FILE"], os.environ["FL_READS_ROOT"])
    _load_from_source(os.environ["FL_READS_ROOT"])
_run_the_hidden_module()
