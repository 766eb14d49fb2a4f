"""Whose file is this: Python's, Forgeline's, an installed package's, or the user's?"""

from __future__ import annotations

import os
import site

_FORGELINE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_PACKAGES = tuple(folder + os.sep for folder in (*site.getsitepackages(), site.getusersitepackages()))


def is_installed(path: str) -> bool:
    return (path + os.sep).startswith(_PACKAGES)


def is_toolchain(path: str) -> bool:
    """Forgeline or Python itself. The build identifies these as a whole, not file by file."""
    path += os.sep
    return path.startswith(_FORGELINE) or (path.startswith(_STANDARD_LIBRARY) and not is_installed(path))


def is_users(path: str) -> bool:
    return not (path.startswith("<") or is_toolchain(path) or is_installed(path))


def relative_to(root: str, path: str) -> str:
    """An absolute path as the build names it: from the root if it lies below the root."""
    return os.curdir if path == root else path.removeprefix(root.rstrip(os.sep) + os.sep)
