"""Where Forgeline's own files are, in a checkout or an installed wheel, and where it may cache things."""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


def _shipped(name: str) -> Path:
    installed = _PACKAGE / "share" / name
    return installed if installed.is_dir() else _PACKAGE.parent / name


def runtime_dir() -> Path:
    """The C runtime's sources and headers."""
    return _shipped("runtime")


def wasm_loader() -> Path:
    """The JavaScript that, copied beside `<name>.wasm` as `<name>.mjs`, loads it."""
    return runtime_dir() / "wasm" / "loader.mjs"


def toolchains_dir() -> Path:
    """The files of the built-in platforms."""
    return _shipped("toolchains")


def cache_dir() -> Path:
    """A writable folder for things that can be made again: `FL_CACHE_DIR`, or forgeline/ in the user's cache."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(os.environ.get("FL_CACHE_DIR") or os.path.join(user_cache, "forgeline")).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return scratch_dir()
    return folder if os.access(folder, os.W_OK) else scratch_dir()


@cache
def scratch_dir() -> Path:
    """A private folder for this process alone: a shared name under /tmp would let others plant libraries in it."""
    import atexit
    import shutil
    import tempfile

    folder = Path(tempfile.mkdtemp(prefix="forgeline-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def write_atomically(path: Path, content: bytes, *, executable: bool = False) -> None:
    """Replace a file so that a reader, or a run after a kill, sees the old content or the new and nothing between."""
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")
    try:
        with open(
            staged, "xb", opener=lambda name, flags: os.open(name, flags, 0o777 if executable else 0o666)
        ) as file:
            file.write(content)
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)
