"""Turning values into code, and code into times, through an executor. Any thread may call it."""

from __future__ import annotations

import json
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from forgeline.abi.mangle import IDENTITY_DIGITS
from forgeline.contract.errors import ForgelineError
from forgeline.contract.executors import Executor
from forgeline.contract.jobs import CompileJob, Job, MeasureJob, Result
from forgeline.contract.knobs import Knob, Space
from forgeline.contract.reads import digest, text_digest
from forgeline.tune.plan import Plan
from forgeline.tune.trials import Outcome

SYMBOL = "fl_tuned_function"
_CLUSTER = "--cluster: "
_DEVICE_FAULTS = (-14, -17, -23, -29, -101)  # See forgeline_runtime.h.


class Dropped(Exception):
    def __init__(self, outcome: Outcome, note: str) -> None:
        super().__init__(note)
        self.outcome, self.note = outcome, note


class OutOfTime(Exception):
    """The budget ended before the job did, which says nothing about the candidate."""


class Evaluated(NamedTuple):
    definition: str
    sites: str
    space: Space
    interface: str
    params: Mapping[str, Any]
    reads: Mapping[str, str]

    def searched(self, fixed: Collection[str]) -> list[Knob]:
        return [knob for knob in self.space.knobs if knob.choices and knob.name not in fixed]


class Built(NamedTuple):
    evaluated: Evaluated
    object: bytes
    code: str  # Equal for two that have the same instructions.


class Workshop:
    def __init__(self, plan: Plan, executor: Executor) -> None:
        self._plan, self._executor = plan, executor
        self._lock = threading.Lock()
        self._compiling: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._objects: dict[str, bytes | Dropped] = {}
        self.compile_seconds: list[float] = []

    def evaluate(self, values: Mapping[str, Any], limit: float, deadline: float | None = None) -> Evaluated:
        allowed = {key: value for key, value in values.items() if key.partition("[")[0] not in self._plan.fixed}
        result = self._run(self._plan.job._replace(suggested=allowed), limit, deadline)
        space, interface = Space.loads(result.files["space"]), result.files["interface"].decode()
        params = {name: each["value"] for name, each in json.loads(result.files["params"]).items()}
        texts = result.files["definition"].decode(), result.files["sites"].decode()
        return Evaluated(*texts, space, interface, params, result.reads)

    def compile(self, evaluated: Evaluated, limit: float, deadline: float | None = None) -> Built:
        identity = text_digest(evaluated.definition)
        with self._lock:
            turn = self._compiling[identity]
        with turn:
            if identity not in self._objects:
                job = CompileJob(evaluated.definition, evaluated.sites, self._plan.name, SYMBOL, "", ["object"])
                start = time.monotonic()
                try:
                    self._objects[identity] = self._run(job, limit, deadline).files["object"]
                    self.compile_seconds.append(time.monotonic() - start)
                except Dropped as dropped:
                    self._objects[identity] = dropped
        if isinstance(made := self._objects[identity], Dropped):
            raise made
        # Internal symbols carry the definition's digest, which differs even where the code does not.
        return Built(evaluated, made, digest(made.replace(identity[:IDENTITY_DIGITS].encode(), b"")))

    def measure(self, job: MeasureJob) -> dict[str, Any]:
        """The job keeps its own time, since its wait for the machine is no fault of the candidate's."""
        try:
            measurement: dict[str, Any] = json.loads(
                self._run(job._replace(libraries=self._plan.libraries), None, None).files["measurement"]
            )
        except Dropped as dropped:
            if f"signal {signal.SIGALRM:d} " in dropped.note:
                raise Dropped("hung", f"a call took more than {job.call_limit:.3g} s") from None
            raise
        return measurement

    def _run(self, job: Job, limit: float | None, deadline: float | None) -> Result:
        left = None if deadline is None else deadline - time.monotonic()
        if left is not None and left <= 0:
            raise OutOfTime
        result = self._executor.run(job, min(limit, left) if limit and left else limit)
        if not result.error:
            return result
        if result.was_interrupted:
            raise KeyboardInterrupt
        if result.error.startswith(_CLUSTER):
            raise ForgelineError(result.error)
        if " was stopped after " in result.error:
            if limit and left and left < limit:
                raise OutOfTime
            raise Dropped("hung", result.error.partition(";")[0])
        has_died = any(words in result.error for words in ("killed by signal", "exited with status", "internal error"))
        raise Dropped("crashed" if has_died else "unfit", result.error)


def samples_of(run: Mapping[str, Any]) -> Sequence[float]:
    """The times of one run of a measurement, if it was sound."""
    if "error" in run:
        is_fault = run["code"] in _DEVICE_FAULTS and "the GPU allows" not in run["error"]
        raise Dropped("faulted" if is_fault else "unfit", run["error"])
    if run["wrong"]:
        raise Dropped("wrong", run["wrong"])
    samples: Sequence[float] = run["samples"]
    return samples
