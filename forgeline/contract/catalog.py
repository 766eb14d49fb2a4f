"""Find a platform by name: a file in the project's toolchains/ or in ours, or a target string."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from forgeline.contract.errors import ForgelineError, Site, blame, suggestion
from forgeline.contract.features import ARCHITECTURES, BITS, CUDA_CAPABILITIES, FEATURES, SYSTEMS, features_named
from forgeline.contract.platforms import ZIG, Command, Platform, check_supported, check_variants
from forgeline.contract.resources import toolchains_dir
from forgeline.contract.target import Target
from forgeline.contract.toml_file import TomlFile, read_toml

_ALL = "all"
_LIBCS = ("auto", "glibc", "musl")
_CXX_FOR = {"cc": "c++", "gcc": "g++", "clang": "clang++"}


class Catalog:
    """The platforms that one project can name. A project's file hides ours of the same name, and may extend it."""

    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        """With no root, only the built-in platforms are known."""
        self._root = Path(root or ".").absolute()
        self._folders = [self._root / "toolchains", toolchains_dir()] if root else [toolchains_dir()]
        self._platforms: dict[str, Platform] = {}

    @cached_property
    def _files(self) -> dict[str, list[Path]]:
        files: dict[str, list[Path]] = {}
        for folder in dict.fromkeys(folder.resolve() for folder in self._folders):
            for path in sorted(folder.glob("[!.]*.toml")):
                files.setdefault(path.stem, []).append(path)
        return files

    @property
    def names(self) -> list[str]:
        return sorted(self._files)

    def get(self, name: str) -> Platform:
        """Return a named platform, one followed by more features (`host-cuda-profile`), or a target string's."""
        if name not in self._platforms:
            self._platforms[name] = self._find(name, ())
        return self._platforms[name]

    def get_all(self, names: str) -> list[Platform]:
        """Return the platforms of a comma-separated list, each once. `all` stands for every one that has a file."""
        listed = [name.strip() for name in names.split(",") if name.strip()]
        if not listed:
            raise ForgelineError(f"no platform is named; choose among {', '.join(self.names)}")
        if _ALL in listed and _ALL not in self._files:
            listed = [each for name in listed for each in (self.names if name == _ALL else [name])]
        return [self.get(name) for name in dict.fromkeys(listed)]

    def for_target(self, target: Target) -> Platform:
        """Return a platform that builds for exactly this target: with the system's compiler if it is of this kind."""
        check_supported(target)
        platform = Platform(str(target), target, root=self._root)
        if platform.is_native:
            return _with_system_tools(platform)
        built_in = Catalog()
        relatives = (other for other in map(built_in.get, built_in.names) if other.target.is_same_kind(target))
        return replace(platform, emulator=next((other.emulator for other in relatives), ()))

    def split_name(self, text: str) -> tuple[str, list[str]]:
        """Split text into the longest platform name that starts it ("" if none does) and the remaining words."""
        words = text.split("-")
        length = next((n for n in range(len(words), 0, -1) if "-".join(words[:n]) in self._files), 0)
        return "-".join(words[:length]), words[length:]

    def _find(self, name: str, reading: tuple[Path, ...]) -> Platform:
        base, words = self.split_name(name)
        if not base:
            return self._from_target_string(name, words)
        platform = self._read(base, reading)
        if not words:
            return platform
        for word in words:
            if features_named(word) is None:
                remedy = suggestion(word, FEATURES) or suggestion(name, self.names)
                raise ForgelineError(f"unknown platform '{name}': '{word}' is not a feature{remedy}")
        return replace(platform, name=name, target=platform.target.with_features(*words))

    def _from_target_string(self, name: str, words: list[str]) -> Platform:
        if not (set(words) & set(ARCHITECTURES) and set(words) & {*BITS, *SYSTEMS}):
            remedy = suggestion(name, self.names) or (
                f"; choose among {', '.join(self.names)}, give a target string such as arm-64-linux, "
                f"or write toolchains/{name}.toml"
            )
            raise ForgelineError(f"unknown platform '{name}'{remedy}")
        return replace(self.for_target(Target.parse(name)), name=name)

    def _read(self, name: str, reading: tuple[Path, ...]) -> Platform:
        path = next((path for path in self._files[name] if path not in reading), None)
        if path is None:
            raise ForgelineError(f"platforms extend each other: {' -> '.join([*(p.stem for p in reading), name])}")
        root = self._root.resolve()
        file = read_toml(path, str(path.relative_to(root) if path.is_relative_to(root) else path))
        settings = _settings(file)
        if "extends" in settings:
            with blame(file.site("extends")):
                parent = self._find(settings.pop("extends"), (*reading, path))
        elif "target" in settings:
            parent = Platform(name, settings["target"], root=self._root)
            parent = _with_system_tools(parent) if file.table["target"].startswith("host") else parent
        else:
            raise ForgelineError(
                'a platform needs a target, as in target = "arm-64-linux", or extends', Site(file.name)
            )
        if "cc" in settings:
            settings = _companions(settings["cc"], parent) | settings
        platform = replace(parent, name=name, lineage=(name, *parent.lineage), files=(path, *parent.files), **settings)
        with blame(file.site("variants" if "variants" in settings else "target")):
            check_variants([platform.target.with_features(*variant) for variant in platform.variants])
        return platform


def _with_system_tools(platform: Platform) -> Platform:
    compiler = next((name for name in _CXX_FOR if shutil.which(name)), None)
    if compiler is None:
        return platform
    return replace(platform, cc=(compiler,), cxx=(_CXX_FOR[compiler],), ar=("ar",))


def _companions(cc: Command, parent: Platform) -> dict[str, Any]:
    """The C++ compiler and archiver that go with a C compiler, for a file that names only that."""
    if cc[0] == ZIG:
        return {"cxx": (ZIG, "c++", *cc[2:]), "ar": (ZIG, "ar")}
    for index, word in enumerate(cc):
        if match := re.fullmatch(r"(|.*[-/])(gcc|clang|cc)(-[\d.]+)?", word):
            prefix, family, version = match.groups("")
            cxx = (*cc[:index], prefix + _CXX_FOR[family] + version, *cc[index + 1 :])
            return {"cxx": cxx, "ar": (prefix + "ar",) if family == "gcc" else parent.ar}
    return {"cxx": cc}


def _settings(file: TomlFile) -> dict[str, Any]:
    settings = {}
    for key, value in file.table.items():
        with blame(file.site(key)):
            if key not in _READERS:
                remedy = suggestion(key, _READERS) or f"; the keys are {', '.join(_READERS)}"
                raise ForgelineError(f"a platform has no key '{key}'{remedy}")
            settings[key] = _READERS[key](key, value)
    return settings


def _text(key: str, value: object) -> str:
    if not isinstance(value, str):
        raise ForgelineError(f"{key} must be a string in quotes, not {value!r}")
    return value


def _words(key: str, value: object) -> Command:
    if not isinstance(value, list) or not all(isinstance(word, str) for word in value):
        example = ", ".join(f'"{word}"' for word in str(value).split()) if isinstance(value, str) else '"…"'
        raise ForgelineError(f"{key} must be an array of strings, as in {key} = [{example}]")
    return tuple(value)


def _tool(key: str, value: object) -> Command:
    command = _words(key, value)
    if not command or not command[0]:
        raise ForgelineError(f"{key} must name a program; leave the key out for the default")
    return command


def _target(key: str, value: object) -> Target:
    first, *words = _text(key, value).split("-")
    # The GPUs of this machine are looked at only if the platform is built, and lose to `cuda_archs`.
    target = Target.parse(first).with_features(*words) if first == "host" else Target.parse(_text(key, value))
    check_supported(target)
    return target


def _variants(key: str, value: object) -> tuple[frozenset[str], ...]:
    return tuple(frozenset(filter(None, variant.split("-"))) for variant in _words(key, value) or ("",))


def _cuda_archs(key: str, value: object) -> tuple[int, ...]:
    known = {f"sm_{number}": number for number in CUDA_CAPABILITIES}
    for name in _words(key, value):
        if name not in known:
            raise ForgelineError(f"unknown CUDA architecture '{name}'; choose among {', '.join(known)}")
    return tuple(sorted({known[name] for name in _words(key, value)}))


def _libc(key: str, value: object) -> str:
    if value not in _LIBCS:
        raise ForgelineError(f"libc must be one of {', '.join(_LIBCS)}, not {value!r}{suggestion(str(value), _LIBCS)}")
    return _text(key, value)


_READERS: dict[str, Callable[[str, object], object]] = {
    "extends": _text,
    "target": _target,
    "variants": _variants,
    "cuda_archs": _cuda_archs,
    "cc": _tool,
    "cxx": _tool,
    "ar": _tool,
    "libc": _libc,
    "copts": _words,
    "linkopts": _words,
    "runner": _words,
    "emulator": _words,
}
