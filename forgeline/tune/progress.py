"""What a run says as it goes: a line for each gain and each loss, and on a terminal a status line that is redrawn."""

from __future__ import annotations

import os
import shutil
import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from forgeline.tune.trials import Trial

_SECONDS_BETWEEN_LINES = 5.0
_DROPS_SHOWN = 3  # Of each kind, but for wrong ones. The report has them all.
_LONGEST_NOTE = 200


def duration(seconds: float) -> str:
    unit, size = next(
        ((unit, size) for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= size), ("ns", 1e-9)
    )
    return f"{float(f'{seconds / size:.3g}'):g} {unit}"


def changes(values: Mapping[str, Any], default: Mapping[str, Any]) -> str:
    differing = (f"{key}={shown(value)}" for key, value in values.items() if default.get(key) != value)
    return " ".join(differing) or "the default"


def shown(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value).replace(" ", "")


def tally(trials: Sequence[Trial]) -> str:
    counts = Counter(trial.outcome for trial in trials)
    kinds = (f"{count} {'with the same code' if kind == 'same' else kind}" for kind, count in counts.items())
    return f"{len(trials)} trial{'s' * (len(trials) != 1)}: {', '.join(kinds)}"


class Progress:
    def __init__(self, budget: float) -> None:
        self._budget = budget
        self._start = self._last_line = time.monotonic()
        self._is_terminal = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
        self._drops: Counter[str] = Counter()

    def say(self, text: str, *, loudly: bool = False) -> None:
        stream = sys.stderr if loudly else sys.stdout
        self._write("\r\033[K" * self._is_terminal)
        print(
            text.encode(stream.encoding or "utf-8", "replace").decode(stream.encoding or "utf-8"),
            file=stream,
            flush=True,
        )
        self._last_line = time.monotonic()

    def trial(self, trials: Sequence[Trial]) -> None:
        """Tell of the last. The first is the default's."""
        trial, default = trials[-1], trials[0]
        clock = f"[{time.monotonic() - self._start:4.0f}/{self._budget:.0f} s]"
        what = changes(trial.values, default.values)
        earlier = min((each.seconds for each in trials[:-1] if each.seconds), default=0.0)
        best = min(filter(None, [earlier, trial.seconds]), default=0.0)
        so_far = f"best {duration(best)}, {(default.seconds or best) / best:.2f}× the default" if best else ""
        if trial.outcome == "wrong":
            self.say(f"{clock} WRONG OUTPUT from {what}, which is dropped: {trial.note}", loudly=True)
        elif trial.note:
            self._drops[trial.outcome] += 1
            if self._drops[trial.outcome] <= _DROPS_SHOWN:
                self.say(f"{clock} dropped {what} ({trial.outcome}): {trial.note.splitlines()[0][:_LONGEST_NOTE]}")
        elif trial.seconds and trial.seconds < earlier:
            self.say(f"{clock} trial {len(trials)}: {so_far}: {what}")
        status = f"{clock} {len(trials)} trials, {so_far}"
        if self._is_terminal:
            self._write(
                f"\r\033[K{status.replace('×', 'x').replace('µ', 'u')[: shutil.get_terminal_size().columns - 1]}"
            )
        elif time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self.say(status)

    @staticmethod
    def _write(text: str) -> None:
        sys.stdout.write(text)
        sys.stdout.flush()
