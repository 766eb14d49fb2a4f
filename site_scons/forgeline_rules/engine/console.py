"""One line a step: with a count and colour on a terminal, plain in a log."""

from __future__ import annotations

import os
import sys
import threading
from typing import TextIO

from forgeline_rules.engine.steps import Step

_VERB_WIDTH = 8
_BOLD, _DIM, _RED, _GREEN, _YELLOW = "1", "2", "31", "32", "33"


class Console:
    def __init__(self, *, silent: bool = False) -> None:
        self._silent = silent
        self._lock = threading.Lock()
        self._said: set[str] = set()
        self.total = 0  # the steps that this build covers
        self._reached = 0

    def skipped(self) -> None:
        with self._lock:
            self._reached += 1

    def step(self, verb: str, step: Step, notes: list[str]) -> None:
        with self._lock:
            self._reached += 1
            total = max(self.total, self._reached)
            count = f"[{self._reached:{len(str(total))}}/{total}] " if _is_terminal(sys.stdout) else ""
        if not self._silent:
            line = (
                f"{_paint(count, _DIM, sys.stdout)}{_paint(verb.ljust(_VERB_WIDTH), _BOLD, sys.stdout)} {step.subject}"
            )
            self._write(sys.stdout, "\n".join([line, *(f"    {note}" for note in notes)]))

    def output(self, step: Step, log: str) -> None:
        """What a step printed, in one piece, so that parallel steps do not interleave."""
        if log.strip() and self._is_new(step.owner.label + log):
            self._write(sys.stdout, f"From {step.subject}:\n{log.rstrip()}")

    def say(self, text: str, *, good: bool | None = None) -> None:
        if not self._silent:
            self._write(sys.stdout, text if good is None else _paint(text, _GREEN if good else _RED, sys.stdout))

    def warn(self, message: str) -> None:
        if self._is_new(message):
            self._write(sys.stderr, f"{_paint('warning:', _YELLOW, sys.stderr)} {message}")

    def error(self, message: str) -> None:
        """One fault fails a step on each platform and variant, but is told once."""
        if self._is_new(message):
            self._write(sys.stderr, message.rstrip())

    def _is_new(self, text: str) -> bool:
        with self._lock:
            is_new = text not in self._said
            self._said.add(text)
        return is_new

    def _write(self, stream: TextIO, text: str) -> None:
        encoding = getattr(stream, "encoding", None) or "utf-8"
        with self._lock:
            stream.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")
            stream.flush()


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def _paint(text: str, code: str, stream: TextIO) -> str:
    return f"\033[{code}m{text}\033[0m" if text and _is_terminal(stream) and not os.environ.get("NO_COLOR") else text
