"""What evaluating a generator tells the tuner, as plain data: its knobs, and how to make up its arguments."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Size = int | str  # A number, or arithmetic (+ - * // %, min, max) on named sizes: "n", "(n + 255) // 256".


class Knob(NamedTuple):
    """One choice. It is a whole param, or else one item of a param that is a list."""

    name: str
    item: int | None
    value: Any
    default: Any
    choices: Sequence[Any]  # What is worth trying. Empty if the value is fixed.
    is_ordered: bool  # Whether choices that are near each other are alike.

    @property
    def key(self) -> str:
        return self.name if self.item is None else f"{self.name}[{self.item}]"


class Example(NamedTuple):
    """How to make up one argument. What is left out comes from the estimates in the signature."""

    shape: Sequence[Size] | None = None  # In NumPy's order.
    value: Size | None = None  # Of a scalar.
    below: Size | None = None  # The elements are indices, from 0 up to this.
    # "forgeline.module:function", called as function(random, shape, *arguments) with a NumPy generator, gives it.
    maker: str = ""
    arguments: Sequence[Size] = ()


class Space(NamedTuple):
    knobs: Sequence[Knob] = ()
    starts: Sequence[Mapping[str, Any]] = ()  # Params that are likely to be fast, the likeliest first.
    examples: Mapping[str, Example] = {}
    sizes: Mapping[str, int] = {}  # The estimates of named sizes.

    @staticmethod
    def loads(text: bytes) -> Space:
        knobs, starts, examples, sizes = json.loads(text)
        return Space([Knob(*each) for each in knobs], starts, {k: Example(*v) for k, v in examples.items()}, sizes)
