"""Find the programs that a platform's commands name, and tell when one of them has changed.

Commands hold no path of this machine, so that they can be hashed; `resolve` adds the paths just before one runs.
"""

from __future__ import annotations

import hashlib
import importlib.util
import os
import shutil
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from forgeline.contract.errors import ForgelineError, Site
from forgeline.contract.platforms import ZIG, Platform
from forgeline.contract.resources import toolchains_dir
from forgeline.contract.user_cache import cached_bytes

ZIG_HEADERS = "{zig_headers}"
PROJECT_ROOT = "{root}"
_WASI_RUNNER = "wasi-run"

_INSTALL_CROSS = "install Forgeline's cross extra (pip install 'forgeline[cross]')"
_REMEDIES = {ZIG: _INSTALL_CROSS, _WASI_RUNNER: _INSTALL_CROSS, "qemu": "install qemu-user", "wine": "install wine"}


def resolve(platform: Platform, command: Sequence[str]) -> list[str]:
    """Return the argv to run, from the project's root. A missing tool is an error that says how to get it."""
    program = _require(platform, command[0])
    arguments = [word.replace(PROJECT_ROOT, str(platform.root)) for word in command[1:]]
    if command[0] == ZIG:
        headers = str(Path(program[0]).resolve().parent / "lib" / "libc" / "include")
        arguments = [word.replace(ZIG_HEADERS, headers) for word in arguments]
    return [*program, *arguments]


def identity(platform: Platform, tool: Sequence[str]) -> str:
    """A digest of the programs in `platform.cc`, `.cxx` or `.ar`, the same wherever they are installed."""
    return _identity(platform.root, tuple(tool), _require(platform, tool[0])[0])


def runner(platform: Platform) -> list[str]:
    """The words to put before one of the platform's programs to run it here. An error if that is impossible."""
    command = platform.runner or (() if platform.is_native else platform.emulator)
    if not command and not platform.is_native:
        raise ForgelineError(f"programs for {platform.name} cannot run on this machine; give the platform a runner")
    return resolve(platform, command) if command else []


def run(platform: Platform, command: Sequence[str], folder: Path) -> None:
    """Run a command outside a build, in a folder of its own."""
    import subprocess

    done = subprocess.run(resolve(platform, command), cwd=folder, capture_output=True, check=False)
    if done.returncode:
        report = (done.stdout + done.stderr).decode(errors="replace")
        raise ForgelineError(f"'{' '.join(command)}' failed for {platform.name}:\n{report}")


def _require(platform: Platform, name: str) -> tuple[str, ...]:
    program = _locate(platform.root, name)
    if program is None:
        remedy = _REMEDIES.get(name) or _REMEDIES.get(name.partition("-")[0]) or "install it, or name another"
        own_files = [path for path in platform.files if path.parent != toolchains_dir().resolve()]
        site = Site(os.path.relpath(own_files[0], platform.root.resolve())) if own_files else None
        raise ForgelineError(f"platform {platform.name} needs '{name}', which was not found; {remedy}", site)
    return program


@cache
def _locate(root: Path, name: str) -> tuple[str, ...] | None:
    if name == _WASI_RUNNER:
        script = Path(__file__).with_name("wasi_run.py")
        if importlib.util.find_spec("wasmtime"):
            return (sys.executable, "-P", str(script))
        program = shutil.which("wasmtime")
        return (program, "run", "--dir=.", "-Sinherit-env") if program else None
    # Asking for the package's folder, unlike importing it, runs nothing.
    package = importlib.util.find_spec("ziglang") if name == ZIG else None
    if package and package.origin:
        return (str(Path(package.origin).with_name("zig.exe" if os.name == "nt" else "zig")),)
    program = shutil.which(root / name if os.path.dirname(name) else name)
    return (str(program),) if program else None


@cache
def _identity(root: Path, tool: tuple[str, ...], program: str) -> str:
    # A wrapper, as in ["ccache", "gcc"] or ["sh", "tools/cc.sh"], is followed by the program that matters.
    later = [] if tool[0] == ZIG else [word for word in tool[1:] if not word.startswith("-")]
    candidates = [program, *(shutil.which(word) or str(root / word) for word in later)]
    digests = [program_digest(Path(path).resolve()) for path in candidates if os.path.isfile(path)]
    return hashlib.sha256(" ".join(digests).encode()).hexdigest()


def program_digest(program: Path) -> str:
    """Hash a program's content, once for each state of its file: zig is 150 MB. Any write changes the ctime."""
    status = program.stat()
    state = repr((str(program), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))

    def hash_it() -> bytes:
        with program.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest().encode()

    return cached_bytes(f"programs/{hashlib.sha256(state.encode()).hexdigest()[:32]}", hash_it).decode()
