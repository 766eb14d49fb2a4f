"""The ways in which a run ends."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from forgeline.ir.stmt import Fault


class InterpreterError(Exception):
    """The IR did something that compiled code would get away with, or crash on."""


class UndefinedValueError(InterpreterError):
    """A value that was never written decided an address or a branch, or reached an argument."""


class CallFailed(Exception):
    """A check in the IR failed: compiled code would return an error."""

    def __init__(self, fault: Fault, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.fault = fault
        self.code = code


class Event(NamedTuple):
    event: str
    func: str
    coordinates: tuple[int, ...]
    value: Any


@dataclass
class Outcome:
    """What a run did, besides writing to its arguments."""

    printed: str = ""
    events: list[Event] = field(default_factory=list)
    proposed: dict[str, tuple[tuple[int, ...], ...]] = field(default_factory=dict)  # (min, extent, stride) by dimension
    device_faults: list[Fault] = field(default_factory=list)
