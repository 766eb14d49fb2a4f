"""What evaluating a generator gives, and all that compiling it reads: a front end's data, and a target."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from forgeline.contract.errors import ForgelineError
from forgeline.contract.signature import Signature
from forgeline.contract.target import Target
from forgeline.lang.records import Reader, Writer

if TYPE_CHECKING:
    from forgeline.ir.module import Module

_FORMAT = "forgeline-definition-1"


class Body(Protocol):
    """A front end's description of a function: a frozen dataclass that `records` can write."""

    @property
    def signature(self) -> Signature: ...

    def lower(self, name: str, target: Target) -> Module: ...


@dataclass(frozen=True)
class Definition:
    body: Body
    target: Target
    params: Mapping[str, object] = field(default_factory=dict, compare=False)  # Their effect is in the body.

    @property
    def signature(self) -> Signature:
        return self.body.signature

    def lower(self, name: str) -> Module:
        return self.body.lower(name, self.target)

    def dumps(self) -> tuple[str, str]:
        """The canonical text, and the source positions that go with it."""
        writer = Writer()
        body = writer.write(self.body)
        document = {"format": _FORMAT, "target": str(self.target), "exprs": writer.table, "body": body}
        return json.dumps(document, separators=(",", ":")) + "\n", json.dumps(writer.sites) + "\n"

    @staticmethod
    def loads(text: str, sites: str = "") -> Definition:
        try:
            document = json.loads(text)
            if document["format"] != _FORMAT:
                raise ValueError(f"its format is {document['format']!r}, not {_FORMAT!r}")
            body = Reader(document["exprs"], json.loads(sites or "[]")).read(document["body"])
            if not hasattr(body, "signature"):
                raise ValueError("it describes no function")
            return Definition(body, Target.parse(document["target"]))
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
            raise ForgelineError(f"the definition is damaged, or from another version of Forgeline: {error}") from None
