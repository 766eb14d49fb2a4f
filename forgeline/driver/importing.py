"""Load a rule's Python sources, and note every module they import and every place where one was looked for.

The user's modules are compiled from source, because a .pyc misses an edit that keeps the size and the mtime, and under
names relative to the root, so that no message or source position depends on where the project is.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib.util
import os
import sys
from collections.abc import Mapping, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from forgeline.contract import reads
from forgeline.contract.errors import ForgelineError
from forgeline.driver import origins
from forgeline.driver.tracking import Tracker

# Workers keep these imported, so a job may not see their files being read. A rule's source never takes their names.
_PRELOADED = ("forgeline", "llvmlite", "numpy")


@functools.cache
def prepare_numba() -> None:
    """Import numba-cuda so that it needs no GPU, and with none of the settings that it takes from the environment."""
    for name in [name for name in os.environ if name.startswith("NUMBA_")]:
        del os.environ[name]
    importlib.import_module("forgeline.lang.outside.numba_bridge").work_without_gpu()


class _AlreadyLoaded(Loader):
    """Gives a source a second name, so that `blur` and `imaging.blur` do not register everything twice."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._module

    def exec_module(self, module: ModuleType) -> None:
        pass


class Importer:
    def __init__(self, tracker: Tracker, sources: Sequence[str], folders: Sequence[str]) -> None:
        self._tracker = tracker
        self._project = list(dict.fromkeys(os.path.abspath(folder) for folder in (*folders, os.curdir)))
        self._installed = list(sys.path)
        self._asked_by_user: set[str] = set()
        self._names: dict[str, str] = {}
        for source in dict.fromkeys(map(os.path.abspath, sources)):
            stem = Path(source).stem
            taken = stem in sys.stdlib_module_names or stem in _PRELOADED or stem in self._names.values()
            self._names[source] = f"{stem}_source{len(self._names)}" if taken else stem
        self._loaded_as: dict[str, str] = {}

    @property
    def module_names(self) -> list[str]:
        """The names that the sources run under: their own, or the dotted one if another source imports them first."""
        from_root = (origins.relative_to(self._tracker.root, source) for source in self._names)
        return [*self._names.values(), *(path.removesuffix(".py").replace(os.sep, ".") for path in from_root)]

    def load(self) -> None:
        sys.dont_write_bytecode = True
        sys.argv = [*self._names][:1]
        sys.path[:0] = self._project
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        self._wrap_import_statement()
        self._wrap_source_loader()
        self._tracker.note(reads.VARIABLE, "PYTHONPATH")
        for source, name in self._names.items():
            if source not in self._loaded_as:
                loader = SourceFileLoader(name, source)
                spec = importlib.util.spec_from_file_location(name, source, loader=loader)
                assert spec
                self._loaded_as[source] = name
                sys.modules[name] = importlib.util.module_from_spec(spec)
                sys.modules[name].__package__ = self._package_of(source)
                loader.exec_module(sys.modules[name])

    def _package_of(self, source: str) -> str:
        """A source runs under a bare name, but its relative imports start where its folder is under the root."""
        folders = Path(origins.relative_to(self._tracker.root, source)).parent.parts
        return ".".join(folders) if all(map(str.isidentifier, folders)) else ""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """The import system's hook."""
        top = name.partition(".")[0]
        # A generator named select.py or copy.py must not be handed to NumPy, or to us, in place of Python's own.
        is_tools = top in _PRELOADED or (top in sys.stdlib_module_names and top not in self._asked_by_user)
        folders = list(path if path is not None else self._installed if is_tools else sys.path)
        with self._tracker.paused():
            spec = PathFinder.find_spec(name, folders, target)
        if is_tools:
            return spec
        self._note_search(name, [folder for folder in folders if spec is None or not origins.is_installed(folder)])
        if spec and spec.has_location and spec.origin:
            self._adopt(spec, os.path.abspath(spec.origin))
        return spec

    def _adopt(self, spec: ModuleSpec, file: str) -> None:
        self._tracker.note_path(reads.CONTENT, file)
        if self._loaded_as.get(file) in sys.modules:
            spec.loader = _AlreadyLoaded(sys.modules[self._loaded_as[file]])
        elif file in self._names:
            self._loaded_as[file] = spec.name

    def _note_search(self, name: str, folders: Sequence[str]) -> bool:
        """Note the places that would hold the module, since a file that appears there later changes the import."""
        found = False
        for folder in folders:
            base = os.path.join(folder, name.rpartition(".")[2])
            found |= os.path.isfile(base + ".py") | os.path.isfile(os.path.join(base, "__init__.py"))
        return found

    def _wrap_source_loader(self) -> None:
        """In the loader's class, so that it also covers a module that the user loads by its path."""
        cached_code = SourceFileLoader.get_code

        def get_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
            file = os.path.abspath(loader.path)
            if not origins.is_users(file):
                return cached_code(loader, fullname)
            shown = origins.relative_to(self._tracker.root, file)
            source = Path(file).read_bytes()
            if b"\0" in source:
                raise SyntaxError("the file holds null bytes; save it as UTF-8", (shown, 0, 0, None))
            return compile(source, shown, "exec", dont_inherit=True)

        SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]

    def _wrap_import_statement(self) -> None:
        """A module that the worker has already imported never reaches `find_spec`."""
        plain_import = builtins.__import__

        def noting_import(
            name: str, globals: Mapping[str, Any] | None = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> ModuleType:
            top = name.partition(".")[0]
            if (
                level == 0
                and top not in self._asked_by_user
                and origins.is_users((globals or {}).get("__file__") or "<")
            ):
                self._asked_by_user.add(top)
                self._prepare_for(top)
            return plain_import(name, globals, locals, fromlist, level)

        builtins.__import__ = noting_import

    def _prepare_for(self, top: str) -> None:
        if top == "numpy":
            with self._tracker.paused():
                spec = PathFinder.find_spec(top, self._installed)
            if spec and spec.origin:
                self._tracker.note_path(reads.CONTENT, os.path.join(os.path.dirname(spec.origin), "version.py"))
        elif top == "numba" and not self._note_search(top, self._project):
            with self._tracker.paused(), contextlib.suppress(ForgelineError):  # numba may be there without CUDA.
                prepare_numba()
            for package in filter(None, map(sys.modules.get, ("numba._version", "numba_cuda._version"))):
                self._tracker.note_path(reads.CONTENT, package.__file__)
        elif top in sys.stdlib_module_names:
            is_shadowed = self._note_search(top, self._project)
            if is_shadowed and getattr(sys.modules.get(top), "__file__", None):
                del sys.modules[top]
