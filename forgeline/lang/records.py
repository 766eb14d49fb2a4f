"""Trees of dataclasses and expressions as canonical JSON.

Expressions go in a table, operands first, so that shared parts are written once and depth costs no stack. Fields
that have their default are left out. Fields named `site` go in a list of their own, so that moving code around in a
file changes nothing else.
"""

from __future__ import annotations

import base64
import dataclasses
import enum
import importlib
import struct
from collections.abc import Callable, Iterable
from typing import Any

from forgeline.contract.errors import Site
from forgeline.ir import expr as ir
from forgeline.ir.stmt import Dim
from forgeline.ir.types import Type
from forgeline.ir.visit import postorder

_PACKAGE = "forgeline."
_SITE_FIELD = "site"


def _class_name(value: object) -> str:
    return f"{type(value).__module__.removeprefix(_PACKAGE)}.{type(value).__name__}"


class Writer:
    def __init__(self) -> None:
        self.table: list[list[Any]] = []
        self.sites: list[Site | None] = []
        self._rows: dict[ir.Expr, int] = {}
        self._by_class: dict[type, Callable[[Any], Any]] = {
            tuple: lambda items: [self.write(item) for item in items],
            Dim: lambda dim: {"dim": self.write(tuple(dim))},
            float: lambda number: {"float": struct.pack(">d", number).hex()},
            bytes: lambda data: {"bytes": base64.b64encode(data).decode()},
            Type: lambda type_: {"type": type_.name},
            ir.Expr: lambda expr: {"expr": self._row(expr)},
        }

    @property
    def called(self) -> set[str]:
        """The functions that the expressions written so far call."""
        return {expr.data[0] for expr in self._rows if expr.op is ir.Op.CALL}

    def write(self, value: Any) -> Any:
        if value is None or (isinstance(value, int | str) and not isinstance(value, enum.Enum)):
            return value
        if type(value) in self._by_class:
            return self._by_class[type(value)](value)
        if isinstance(value, enum.Enum):
            return {_class_name(value): value.name}
        return {_class_name(value): self._fields(value)}

    def _fields(self, record: Any) -> dict[str, Any]:
        if hasattr(record, _SITE_FIELD):
            self.sites.append(record.site)
        return {
            field.name: self.write(value)
            for field in dataclasses.fields(record)
            if field.name != _SITE_FIELD and not _is_same(value := getattr(record, field.name), field.default)
        }

    def _row(self, root: ir.Expr) -> int:
        for expr in postorder(root, lambda expr: expr not in self._rows):
            self._rows[expr] = len(self.table)
            self.table.append([expr.op.name, expr.type.name, self.write(expr.data), *map(self._rows.get, expr.args)])
        return self._rows[root]


def _is_same(value: object, default: object) -> bool:
    return type(value) is type(default) and value == default


class Reader:
    """Raises ValueError, TypeError or LookupError for anything that a `Writer` did not write."""

    def __init__(self, table: Iterable[list[Any]], sites: Iterable[Any] = ()) -> None:
        self._sites = iter(sites)
        self._exprs: list[ir.Expr] = []
        self._by_tag: dict[str, Callable[[Any], Any]] = {
            "float": lambda digits: struct.unpack(">d", int(digits, 16).to_bytes(8))[0],
            "dim": lambda fields: Dim(*self.read(fields)),
            "bytes": base64.b64decode,
            "type": Type.parse,
            "expr": self._exprs.__getitem__,
        }
        for op, type_name, data, *rows in table:
            operands = tuple([self._exprs[row] for row in rows])
            self._exprs.append(ir.node(ir.Op[op], Type.parse(type_name), operands, self.read(data)))

    def read(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple([self.read(item) for item in value])
        if not isinstance(value, dict):
            return value
        [(tag, content)] = value.items()
        if tag in self._by_tag:
            return self._by_tag[tag](content)
        record_class = _find_class(tag)
        if issubclass(record_class, enum.Enum):
            return record_class[content]
        fields = {}
        if _SITE_FIELD in record_class.__dataclass_fields__:
            place = next(self._sites, None)
            fields[_SITE_FIELD] = place and Site(*place)
        return record_class(**fields, **{name: self.read(item) for name, item in dict(content).items()})


def _find_class(name: str) -> Any:
    """Only plain data can be named, so that reading a file runs nothing that it chose."""
    module, _, attribute = name.rpartition(".")
    found = None
    if module.split(".")[0] in ("contract", "ir", "lang"):
        try:
            found = getattr(importlib.import_module(_PACKAGE + module), attribute, None)
        except ImportError:
            found = None
    if not isinstance(found, type) or not (dataclasses.is_dataclass(found) or issubclass(found, enum.Enum)):
        raise ValueError(f"{name!r} is not a kind of record")
    return found
