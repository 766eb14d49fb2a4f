"""What the reader of calls needs of a decorated function."""

from __future__ import annotations

import abc
from collections.abc import Mapping

from forgeline.contract.signature import Signature
from forgeline.lang.definition import Body
from forgeline.lang.script.annotations import ValueType
from forgeline.lang.script.code import Callees
from forgeline.lang.script.source import Source


class Compiled(abc.ABC):
    """`params` has a value for each param, and an `ir.Type` as `<name>.type` for each array."""

    _source: Source
    _inline: bool

    @abc.abstractmethod
    def _interface(self, params: Mapping[str, object]) -> tuple[Signature, ValueType | None]:
        """The signature of `_body_apart`, and its result's type."""

    @abc.abstractmethod
    def _body_apart(self, params: Mapping[str, object], callees: Callees) -> Body:
        """The function as others call it without inlining. Its last argument counts the calls that are under way."""
