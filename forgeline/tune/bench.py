"""One case on the hardware: the default's time, a candidate's, and a contest between several."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Sequence
from typing import Any

from forgeline.contract.errors import ForgelineError
from forgeline.contract.jobs import MeasureJob
from forgeline.contract.measuring import Inputs
from forgeline.contract.signature import Signature
from forgeline.contract.target import Target
from forgeline.tune.comparison import tolerance_for
from forgeline.tune.plan import Request
from forgeline.tune.workshop import SYMBOL, Built, Dropped, Workshop, samples_of

_GPU_SECONDS, _CPU_SECONDS = 0.03, 0.08  # Spent timing one candidate.
_DEFAULTS_CALL_LIMIT = 60.0
_LEAST_CALL_LIMIT, _CALL_LIMIT_IN_DEFAULTS = 2.0, 20
_HOPELESS = 2.5  # Times the best so far.
_HOPELESS_SECONDS = 50e-6  # One call alone also waits for the GPU, or for threads to wake.
_LONGEST_YARDSTICK = 0.15
_CONTEST_ROUNDS, _STRETCHES = 10, 16
_ROUT, _ROUT_ROUNDS = 1.5, 2  # A lead by this factor in every round needs no more rounds than these.
_LEAST_GAIN = 1.02
_LUCK = 0.03  # How often one that is no faster may pass the sign test.


class Bench:
    def __init__(
        self, workshop: Workshop, default: Built, signature: Signature, target: str, inputs: Inputs, request: Request
    ) -> None:
        self._workshop, self._proxy = workshop, b""
        is_gpu = Target.parse(target).has("cuda")
        tolerance = tolerance_for(default.evaluated.definition)
        if request.tolerance is not None:
            tolerance = tolerance._replace(relative=request.tolerance, rounds_floats=request.tolerance > 0)
        seconds, limit = _GPU_SECONDS if is_gpu else _CPU_SECONDS, request.call_limit or _DEFAULTS_CALL_LIMIT
        self._job = MeasureJob(target, signature, SYMBOL, default.object, [], inputs, tolerance, seconds, limit)
        measurement, self.default_seconds = self._measure_default()
        if inputs.is_signed and not measurement["is_finite"]:  # It takes a root or a logarithm, say.
            self._job = self._job._replace(inputs=inputs._replace(is_signed=False))
            measurement, self.default_seconds = self._measure_default()
        self.hardware: str = measurement["hardware"]
        self.gpu_arch: int | None = measurement["gpu_arch"]
        self.extents = {name: [span[1] for span in region] for name, region in measurement["regions"].items()}
        self._job = self._job._replace(
            inputs=self._job.inputs._replace(regions=measurement["regions"]),
            call_limit=request.call_limit or max(_LEAST_CALL_LIMIT, _CALL_LIMIT_IN_DEFAULTS * self.default_seconds),
        )
        # A CPU's speed drifts with its other work, so a short call is timed in turns with the default, as a ratio.
        self._has_yardstick = not is_gpu and self.default_seconds < _LONGEST_YARDSTICK

    def _measure_default(self) -> tuple[dict[str, Any], float]:
        try:
            start = time.monotonic()
            measurement = self._workshop.measure(self._job._replace(candidates=[self._job.reference]))
            self.job_seconds = time.monotonic() - start
            return measurement, min(samples_of(measurement["runs"][0]))
        except Dropped as dropped:
            remedy = {
                "wrong": "gives another output each time, so candidates cannot be checked without a wider --tolerance",
                "hung": "is too slow to tune without smaller inputs or a longer --call-limit",
            }.get(dropped.outcome, "fails on these arguments; give others, as shapes, ranges or files")
            raise ForgelineError(f"the default configuration {remedy}: {dropped.note}") from None

    def seconds_of(self, candidate: Built, best: float) -> float:
        job = self._job._replace(
            candidates=[candidate.object],
            hopeless=_HOPELESS * best + _HOPELESS_SECONDS,
            times_reference=self._has_yardstick,
        )
        own, *yardstick = self._measure_by_proxy(job)
        seconds = min(samples_of(own))
        if yardstick and yardstick[0].get("samples"):
            return seconds / min(samples_of(yardstick[0])) * self.default_seconds
        if (
            own["is_exact"]
            and self.default_seconds > _LONGEST_YARDSTICK
            and seconds < min(best, self.default_seconds / 2)
        ):
            self._proxy = candidate.object
        return seconds

    def _measure_by_proxy(self, job: MeasureJob) -> list[dict[str, Any]]:
        """A slow default would be most of each trial, so a fast candidate with the very same output stands in."""
        runs: list[dict[str, Any]] = self._workshop.measure(job._replace(reference=self._proxy or job.reference))[
            "runs"
        ]
        if self._proxy and runs[0].get("wrong"):
            self._proxy = b""
            return self._measure_by_proxy(job)
        return runs

    def contest(self, entrants: Sequence[Built], seconds: float, times: Sequence[float]) -> list[dict[str, Any]]:
        """Time them in turns, for enough rounds to tell them apart, given their `times` so far. Returns their runs."""
        is_rout = all(each > _ROUT**2 * times[0] for each in times[1:])
        seconds = max(seconds, (_ROUT_ROUNDS - 0.5 if is_rout else _CONTEST_ROUNDS) * sum(times))
        job = self._job._replace(candidates=[each.object for each in entrants], seconds=seconds)
        runs: list[dict[str, Any]] = self._workshop.measure(job)["runs"]
        return runs


def steady(samples: Sequence[float]) -> list[float]:
    """The least of each stretch of a contest's rounds. Noise only ever adds time."""
    length = max(len(samples) // _STRETCHES, 1)
    return [min(samples[start : start + length]) for start in range(0, len(samples) - length + 1, length)]


def speedup(samples: Sequence[float], over: Sequence[float]) -> float:
    """From the steady times of two runs of one contest."""
    return statistics.median(theirs / ours for ours, theirs in zip(samples, over, strict=False))


def is_really_faster(samples: Sequence[float], than: Sequence[float]) -> bool:
    """By a margin worth having, and in more rounds than luck would give it."""
    if _ROUT * max(samples) < min(than):
        return True
    wins = [ours < theirs for ours, theirs in zip(samples, than, strict=False)]
    luck = sum(math.comb(len(wins), count) for count in range(sum(wins), len(wins) + 1)) / 2 ** len(wins)
    return luck < _LUCK and speedup(samples, than) > _LEAST_GAIN
