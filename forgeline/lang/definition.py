"""What evaluating a generator gives, and all that compiling it reads: a front end's data, and a target."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol

from forgeline.contract.errors import ForgelineError
from forgeline.contract.frozen import frozen
from forgeline.contract.knobs import Space
from forgeline.contract.reads import text_digest
from forgeline.contract.signature import Signature
from forgeline.contract.target import Target
from forgeline.ir.depth import deep_recursion
from forgeline.ir.outside import Outside
from forgeline.lang.outside.declared import Provider, always, declarations
from forgeline.lang.records import Reader, Writer

if TYPE_CHECKING:
    from forgeline.ir.module import Module, Sizes

_FORMAT = "forgeline-definition-1"
_FRAMES = 10_000  # Enough for statements that nest to the limit, and too few for `json` to overflow the C stack.


class Body(Protocol):
    """A front end's description of a function: a frozen dataclass that `records` can write."""

    @property
    def signature(self) -> Signature: ...

    def lower(self, name: str, target: Target) -> Module: ...


@frozen
class ShapeVariant:
    """What to run for arguments that are nearest to these sizes. With no body, that is the definition's own."""

    sizes: Sizes
    body: Body | None


class _Written(NamedTuple):
    text: str
    sites: str
    outside: tuple[Outside, ...]


@frozen
class Definition:
    body: Body
    target: Target
    params: Mapping[str, object] = field(default_factory=dict, compare=False)  # Their effect is in the body.
    # What the body's calls may name. Only those that it does name are compiled, and written with it.
    declared: Mapping[str, Provider] = field(default_factory=declarations, compare=False, repr=False)
    space: Space = field(default=Space(), compare=False, repr=False)  # What the tuner may change.
    shapes: tuple[ShapeVariant, ...] = ()

    @property
    def signature(self) -> Signature:
        return self.body.signature

    def lower(self, name: str) -> Module:
        module = self.body.lower(name, self.target)
        return replace(module, outside=(*module.outside, *self.outside), identity=self.identity)

    def lower_shapes(self, name: str) -> list[tuple[Sizes, Module | None]]:
        def lowered(number: int, body: Body) -> Module:
            module = body.lower(name, self.target)
            return replace(module, outside=(*module.outside, *self.outside), identity=f"s{number:02}{self.identity}")

        return [(each.sizes, lowered(at, each.body) if each.body else None) for at, each in enumerate(self.shapes)]

    @property
    def identity(self) -> str:
        """A digest of the canonical text."""
        return text_digest(self._written.text)

    @property
    def outside(self) -> tuple[Outside, ...]:
        """The functions of other compilers that it calls."""
        return self._written.outside

    def dumps(self) -> tuple[str, str]:
        """The canonical text, and the source positions that go with it."""
        return self._written.text, self._written.sites

    @cached_property
    @deep_recursion(_FRAMES)
    def _written(self) -> _Written:
        writer = Writer()
        body, shapes = writer.write(self.body), writer.write(self.shapes)
        outside = tuple(self.declared[name](self.target) for name in sorted(writer.called & self.declared.keys()))
        document = {"format": _FORMAT, "target": str(self.target), "exprs": writer.table, "body": body}
        if shapes:
            document["shapes"] = shapes
        if outside:
            document["outside"] = writer.write(outside)
        return _Written(json.dumps(document, separators=(",", ":")) + "\n", json.dumps(writer.sites) + "\n", outside)

    @staticmethod
    @deep_recursion(_FRAMES)
    def loads(text: str, sites: str = "") -> Definition:
        try:
            document = json.loads(text)
            if document["format"] != _FORMAT:
                raise ValueError(f"its format is {document['format']!r}, not {_FORMAT!r}")
            reader = Reader(document["exprs"], json.loads(sites or "[]"))
            body, shapes = reader.read(document["body"]), reader.read(document.get("shapes", []))
            declared = {each.name: always(each) for each in reader.read(document.get("outside", []))}
            if not hasattr(body, "signature"):
                raise ValueError("it describes no function")
            return Definition(body, Target.parse(document["target"]), declared=declared, shapes=shapes)
        except (ValueError, TypeError, AttributeError, LookupError, OverflowError, RecursionError) as error:
            raise ForgelineError(f"the definition is damaged, or from another version of Forgeline: {error}") from None
