"""The names inside live expressions, and the counters behind automatic names and random numbers.

The IR is plain data, so a live expression finds its Funcs, parameters and RDoms through its names: each is a unique
string that knows its owner. Freezing replaces them all by canonical names, in which no counter is left.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from forgeline.ir import expr as ir
from forgeline.ir.visit import find

Owner = TypeVar("Owner")

_serials = itertools.count()  # Never reset: interned nodes outlive a job, and equal text would mean an equal node.
_labels = itertools.count()
_process_streams = itertools.count()
_streams: ContextVar[Iterator[int]] = ContextVar("random_streams")


class Automatic(str):
    """A name that the user did not choose: `stem`, then a number."""

    stem: str


class Name(str):
    """`label` is what the user sees; `part` says which piece of `owner` is meant."""

    label: str
    owner: Any
    part: Any

    def __new__(cls, label: str, owner: object = None, part: object = None) -> Name:
        self = super().__new__(cls, f"{label}#{next(_serials)}")
        self.label, self.owner, self.part = label, owner, part
        return self


def automatic(stem: str) -> Automatic:
    return _automatic(f"{stem}{next(_labels)}", stem)


def _automatic(text: str, stem: str) -> Automatic:
    label = Automatic(text)
    label.stem = stem
    return label


def derived(template: str, *labels: str) -> str:
    """A label made from others, which is automatic if any of them is."""
    text = template.format(*labels)
    if any(isinstance(label, Automatic) for label in labels):
        return _automatic(text, template.format(*map(stem_of, labels)))
    return text


def label_of(name: str) -> str:
    return name.label if isinstance(name, Name) else name


def stem_of(label: str) -> str:
    return label.stem if isinstance(label, Automatic) else label


def identifier(label: str) -> str:
    """A C identifier."""
    return re.sub(r"\W|^(?=\d)|^$", "_", stem_of(label), flags=re.ASCII)


def sort_key(label: str) -> tuple[str, int, str]:
    """By name. Automatic labels go in the order of their making, even where their numbers gain a digit."""
    return stem_of(label), len(label), label


def owner_of(name: str) -> Any:
    return name.owner if isinstance(name, Name) else None


def shown(text: str) -> str:
    """`text` with each live name in it replaced by its label."""
    return re.sub(r"#\d+", "", text)


def owners(exprs: Iterable[ir.Expr], kind: type[Owner]) -> list[Owner]:
    """The owners of this class that the expressions mention, in order of first use."""
    found = (owner_of(node.data) for node in find(exprs, ir.Op.VAR, ir.Op.LOAD))
    return list(dict.fromkeys(owner for owner in found if isinstance(owner, kind)))


def next_random_stream() -> int:
    return next(_streams.get(_process_streams))


@contextmanager
def own_random_streams() -> Iterator[None]:
    """Number random streams from a fixed start, far from those that the user's modules took when imported."""
    token = _streams.set(itertools.count(1 << 24))
    try:
        yield
    finally:
        _streams.reset(token)


def reset_counters() -> None:
    global _labels, _process_streams
    _labels, _process_streams = itertools.count(), itertools.count()
