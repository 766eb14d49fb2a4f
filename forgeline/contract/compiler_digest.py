"""Digests of the tools that are not run as programs: Forgeline's compiler and the libraries that it is built on."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

from forgeline.contract import reads, tools

# Its tests make no code, and share/ is the runtime, which the steps that compile it depend on.
_LEFT_OUT = ("__pycache__", "tests", "share")
_CODE = (".py", ".so", ".dylib", ".dll", ".ll", ".bc", ".html", ".css", ".js")
_CUDA_PACKAGES = ("nvidia_nvjitlink", "nvidia_nvvm", "nvidia_cuda_nvrtc", "numba")


def code_files(folder: str) -> Iterator[str]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.endswith(_CODE):
            yield entry.path
        elif entry.name not in _LEFT_OUT and entry.is_dir():
            yield from code_files(entry.path)


def compiler_folder() -> str:
    return os.path.dirname(os.path.dirname(os.path.abspath(reads.__file__)))


class CompilerDigest:
    """Each part is the same wherever it is installed, and is worked out only if it is asked for."""

    def __init__(self, digest_of_file: Callable[[str], str] = reads.file_digest) -> None:
        self._digest_of_file = digest_of_file

    @cached_property
    def forgeline(self) -> str:
        return self._of_folder(compiler_folder())

    @cached_property
    def llvmlite(self) -> str:
        spec = importlib.util.find_spec("llvmlite")  # Finds it without running it.
        return self._of_folder(os.path.dirname(spec.origin)) if spec and spec.origin else reads.ABSENT

    @cached_property
    def cuda_libraries(self) -> str:
        """By version, as the names of their folders give it; importlib.metadata takes too long to import."""
        names = (name for folder in sys.path if os.path.isdir(folder) for name in os.listdir(folder))
        versions = {name.removesuffix(".dist-info") for name in names if name.endswith(".dist-info")}
        return " ".join(sorted(version for version in versions if version.startswith(_CUDA_PACKAGES)))

    def _of_folder(self, folder: str) -> str:
        return reads.text_digest(repr([(path[len(folder) :], self._of_file(path)) for path in code_files(folder)]))

    def _of_file(self, path: str) -> str:
        # LLVM's library is so large that its digest is remembered for the user, not for each project.
        return tools.program_digest(Path(path)) if path.endswith((".so", ".dylib")) else self._digest_of_file(path)
