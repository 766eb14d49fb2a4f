"""Labels (`//imaging:blur`), the patterns that match several (`//imaging/...`), and visibility."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable
from typing import NamedTuple

from forgeline.contract.errors import ForgelineError, suggestion

_ALL_NAMES = ("all", "*", "all-targets")
_PUBLIC, _PRIVATE = "//visibility:public", "//visibility:private"
_PACKAGE, _SUBPACKAGES = "__pkg__", "__subpackages__"


class Label(NamedTuple):
    package: str  # a folder below the root, or "" for the root
    name: str

    def __str__(self) -> str:
        return f"//{self.package}:{self.name}"


class Wildcard(NamedTuple):
    package: str
    recursive: bool

    def __str__(self) -> str:
        return "//" + posixpath.join(self.package, "...") if self.recursive else f"//{self.package}:all"

    def covers(self, package: str) -> bool:
        below = not self.package or package.startswith(self.package + "/")
        return package == self.package or (self.recursive and below)


Pattern = Label | Wildcard
EVERYTHING = Wildcard("", recursive=True)


def is_label(text: str) -> bool:
    return text.startswith(("//", ":"))


def parse_label(text: str, here: str) -> Label:
    """Read `//pkg:name`, `//pkg` (short for `//pkg:pkg`), or `:name` or `name` in the package `here`."""
    if text.startswith("//"):
        package, colon, name = text[2:].partition(":")
        label = Label(
            _checked_package(package.rstrip("/"), text), name if colon else posixpath.basename(package.rstrip("/"))
        )
    else:
        label = Label(here, text.removeprefix(":"))
    if not label.name or ":" in label.name:
        raise ForgelineError(f"'{text}' is not a label; write //package:name, or :name within a package")
    return label


def _checked_package(package: str, text: str) -> str:
    if package and not {"", ".", "..", "..."}.isdisjoint(package.split("/")):
        raise ForgelineError(
            f"'{text}' is not a label; a package is a plain path from the root, as in //imaging/filters"
        )
    return package


def parse_pattern(text: str, here: str) -> Pattern:
    """Read a label, `//pkg/...` (a package and those below it) or `//pkg:all` (one package)."""
    folder, _, name = text.removeprefix("//").partition(":")
    if text.startswith("//") and posixpath.basename(folder) == "..." and name in ("", *_ALL_NAMES):
        return Wildcard(_checked_package(posixpath.dirname(folder), text), recursive=True)
    label = parse_label(text, here)
    return Wildcard(label.package, recursive=False) if label.name in _ALL_NAMES else label


def check_name(name: object) -> str:
    """A rule's name becomes part of file names and of labels."""
    if not isinstance(name, str) or not name:
        raise ForgelineError(f"name must be a string that is not empty, not {name!r}")
    if name in _ALL_NAMES:
        raise ForgelineError(f"'{name}' cannot be a name, since :{name} means every target of a package")
    if name.startswith(".") or any(character in "/\\:" or not character.isprintable() for character in name):
        raise ForgelineError(f"the name {name!r} must not start with a dot, or hold /, \\ or :")
    return name


def audience(visibility: Iterable[str], owner: str) -> list[Wildcard]:
    """The packages that may depend on a target in the package `owner`."""
    allowed = [Wildcard(owner, recursive=False)]
    for text in visibility:
        if text == _PUBLIC:
            allowed.append(EVERYTHING)
        elif text != _PRIVATE:
            label = parse_label(text, owner)
            if label.name not in (_PACKAGE, _SUBPACKAGES):
                forms = [_PUBLIC, _PRIVATE, f"//{label.package}:{_PACKAGE}", f"//{label.package}:{_SUBPACKAGES}"]
                remedy = suggestion(text, forms) or f"; write one of {', '.join(forms)}"
                raise ForgelineError(f"'{text}' is not a visibility{remedy}")
            allowed.append(Wildcard(label.package, recursive=label.name == _SUBPACKAGES))
    return allowed
