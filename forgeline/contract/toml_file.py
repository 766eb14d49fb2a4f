"""Read a TOML file as editors save it, and remember the line of each key, which `tomllib` does not."""

from __future__ import annotations

import codecs
import re
import tomllib
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from forgeline.contract.errors import ForgelineError, Site
from forgeline.contract.frozen import frozen

KeyPath = tuple[str, ...]

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_ENCODINGS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)

# Strings and comments are matched whole, so that the brackets and newlines inside them are passed over.
_TOKEN = re.compile(r'''"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|#[^\n]*|[][{}\n]''', re.S)
_NESTING = {"[": 1, "{": 1, "]": -1, "}": -1}

_SHOWN_COLUMNS = 100
_REMEDIES = {
    "Invalid value": 'a value is a number, true, false, a "quoted string" or an [array]',
    "Cannot overwrite a value": 'set each key once; to set both a and a.b, write "a.b" in quotes',
    "Expected '=' after a key": "write key = value",
    "Expected newline or end of document": "put one key on a line, quote text, and write decimals with a point",
    "Cannot declare": "merge the two tables",
    "Unescaped": "write a path with / or in 'single quotes'",
}


@frozen
class TomlFile:
    name: str
    table: dict[str, Any]
    lines: dict[KeyPath, int]

    def site(self, *keys: str) -> Site:
        """Where a key is set, or else the nearest table around it."""
        return Site(
            self.name, next((self.lines[keys[:n]] for n in range(len(keys), 0, -1) if keys[:n] in self.lines), 0)
        )


def read_toml(path: Path, name: str) -> TomlFile:
    """Read the file at `path`, which messages call `name`."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ForgelineError(f"cannot read the file: {error.strerror}", Site(name)) from None
    text = _decode(content, name).replace("\r\n", "\n").replace("\r", "\n")
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise _malformed(str(error), text, name) from None
    except (RecursionError, ValueError):
        raise ForgelineError("a value is too long or too deeply nested to read", Site(name)) from None
    return TomlFile(name, table, _key_lines(text))


def _decode(content: bytes, name: str) -> str:
    encoding = next((encoding for marks, encoding in _ENCODINGS if content.startswith(marks)), "utf-8-sig")
    remedy = "save it as UTF-8, or as UTF-16 with a byte-order mark"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ForgelineError(f"the file is not valid {error.encoding.upper()}; {remedy}", Site(name, line)) from None
    if "\0" in text:
        raise ForgelineError(f"the file holds NUL bytes; {remedy}", Site(name))
    return text


def _malformed(report: str, text: str, name: str) -> ForgelineError:
    cause, _, place = report.rpartition(" (at ")
    position = re.match(r"line (\d+), column (\d+)", place)
    line = int(position[1]) if position else text.rstrip().count("\n") + 1
    remedy = next((f"; {remedy}" for start, remedy in _REMEDIES.items() if cause.startswith(start)), "")
    source = text.split("\n")[line - 1]
    culprit = source[int(position[2]) - 1 :][:1] if position else ""
    if not culprit.isascii():
        # A no-break space or a curly quote, pasted from a web page, looks right on the screen.
        remedy = (
            f"; the line has a {unicodedata.name(culprit, repr(culprit)).lower()} outside plain quotes, so retype it"
        )
    message = f"malformed TOML: {cause[:1].lower()}{cause[1:]}{remedy}\n    {source.strip()[:_SHOWN_COLUMNS]}"
    return ForgelineError(message, Site(name, line))


def _key_lines(text: str) -> dict[KeyPath, int]:
    lines: dict[KeyPath, int] = {}
    table: KeyPath = ()
    for line, statement in _statements(text):
        keys = _leading_keys(tomllib.loads(statement))
        if statement.startswith("["):
            table, keys = keys, ()
        path = table + keys
        for length in range(1, len(path) + 1):
            lines.setdefault(path[:length], line)
    return lines


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Split valid TOML into table headers and assignments, each with its first line."""
    depth, start, line = 0, 0, 1
    for token in _TOKEN.finditer(text + "\n"):
        depth += _NESTING.get(token[0], 0)
        if token[0] == "\n" and depth == 0:
            statement = text[start : token.start()].strip()
            if statement and not statement.startswith("#"):
                yield line, statement
            line += text.count("\n", start, token.end())
            start = token.end()


def _leading_keys(value: object) -> KeyPath:
    keys: list[str] = []
    while isinstance(value, dict) and len(value) == 1:
        [(key, value)] = value.items()
        keys.append(key)
    return tuple(keys)
