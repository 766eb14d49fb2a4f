"""The kinds of value that a rule's attribute can hold, and how each is checked."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable
from typing import Any, NamedTuple

import SCons.Node.Alias
import SCons.Node.FS

from forgeline.contract.errors import ForgelineError
from forgeline_rules.labels import Label, is_label, parse_label
from forgeline_rules.selection import leaves


class Reference(NamedTuple):
    """An item of `srcs`, `data` or `deps`: a label, or else a path from the root."""

    written: str
    target: Label | str


class Attribute(NamedTuple):
    read: Callable[[str, object, str], Any]  # (attribute's name, value, package) -> the checked value
    default: object = None
    required: bool = False
    on_host: bool = False  # the targets that it names are built for the host, whatever the platform


def _wrong(name: str, expected: str, value: object) -> ForgelineError:
    return ForgelineError(f"{name} must be {expected}, not {value!r}")


def read_text(name: str, value: object, package: str) -> str:
    if not isinstance(value, str):
        raise _wrong(name, "a string", value)
    return value


def read_texts(name: str, value: object, package: str) -> list[str]:
    items = list(leaves(value))
    if not all(isinstance(item, str) for item in items):
        raise _wrong(name, "a list of strings", value)
    return list(map(str, items))


def read_words(name: str, value: object, package: str) -> list[str]:
    """Arguments of a program: a list, or one string to split as a shell would."""
    try:
        return shlex.split(value) if isinstance(value, str) else read_texts(name, value, package)
    except ValueError as error:
        raise ForgelineError(f"{name} cannot be split into words ({error}); give a list") from None


def read_table(name: str, value: object, package: str) -> dict[str, object]:
    if not isinstance(value, dict):
        raise _wrong(name, "a dict", value)
    return value


def read_files(name: str, value: object, package: str) -> list[Reference]:
    return list(dict.fromkeys(_file_reference(name, item, package) for item in leaves(value)))


def read_labels(name: str, value: object, package: str) -> list[Reference]:
    items = list(leaves(value))
    for item in items:
        if not isinstance(item, str | SCons.Node.Alias.Alias):
            raise _wrong(name, "a list of labels", str(item) if isinstance(item, SCons.Node.FS.Base) else item)
    return [Reference(text, parse_label(text, package)) for text in dict.fromkeys(map(str, items))]


def _file_reference(name: str, item: object, package: str) -> Reference:
    if isinstance(item, SCons.Node.FS.Base):
        node = item if item.has_builder() and not isinstance(item, SCons.Node.FS.Dir) else item.srcnode()
        path = node.get_internal_path()
        return Reference(path.removeprefix(package + os.sep), path)
    if not isinstance(item, str | os.PathLike | SCons.Node.Alias.Alias):
        raise _wrong(name, "a list of files, labels and SCons nodes", item)
    text = str(item)
    if is_label(text):
        return Reference(text, parse_label(text, package))
    path = text[1:].lstrip("/") if text.startswith("#") else os.path.join(package, text)
    return Reference(text, os.path.normpath(path))


TEXT = Attribute(read_text, "")
TEXTS = Attribute(read_texts, ())
WORDS = Attribute(read_words, ())
TABLE = Attribute(read_table, {})
FILES = Attribute(read_files, ())
LABELS = Attribute(read_labels, ())

COMMON = {"visibility": Attribute(read_texts, ("//visibility:public",)), "tags": TEXTS, "compatible_with": TEXTS}


def required(attribute: Attribute) -> Attribute:
    return attribute._replace(required=True)
