"""Canonical names: the user's where there is one, and otherwise a stem, numbered by order of use in the pipeline."""

from __future__ import annotations

import re
from collections.abc import Iterable

from forgeline.lang.names import label_of, stem_of
from forgeline.lang.pipeline.model import OUTERMOST
from forgeline.lang.pipeline.variables import var_key


def _plain(label: str) -> str:
    return re.sub(r"[^\w$]|^$", "_", stem_of(label), flags=re.ASCII)


class Namespace:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._next_number = dict.fromkeys(taken, 1)

    def claim(self, wanted: str, separator: str = "$") -> str:
        name = wanted
        while name in self._next_number:
            name = f"{wanted}{separator}{self._next_number[wanted]}"
            self._next_number[wanted] += 1
        self._next_number[name] = 1
        return name

    def claim_label(self, label: str) -> str:
        return self.claim(_plain(label))


class VarNames:
    """One name for each variable across the whole pipeline, since levels and `compute_with` match loops by name."""

    def __init__(self, scalars: Iterable[str]) -> None:
        self._names = {OUTERMOST: OUTERMOST}
        self._space = Namespace([OUTERMOST, *scalars])

    def __call__(self, name: str) -> str:
        key = var_key(name)
        if key not in self._names:
            # The `$` keeps an automatic name clear of one that the user gives to a later variable.
            label = label_of(name)
            needs_mark = stem_of(label) != label and "$" not in label
            self._names[key] = self._space.claim(_plain(label) + "$" * needs_mark)
        return self._names[key]
