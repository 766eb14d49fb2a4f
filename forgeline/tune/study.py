"""The search for one case: propose, build, measure and record, until the time or the space runs out."""

from __future__ import annotations

import math
import statistics
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from forgeline.contract.knobs import Knob
from forgeline.tune.bench import Bench
from forgeline.tune.search import Search, Values
from forgeline.tune.trials import Log, Trial
from forgeline.tune.workshop import Built, Dropped, Evaluated, OutOfTime, Workshop

_LEAST_BUILD_LIMIT, _BUILD_LIMIT_IN_DEFAULTS = 10.0, 5
_FEWEST_TRIALS = 4  # However small the budget.


class Crew(NamedTuple):
    """How much may go on at once."""

    builders: int
    measurers: int  # 0 if a measurement must have this machine to itself.
    is_local: bool = True


class _Candidate(NamedTuple):
    asked: Values
    knobs: Sequence[Knob]
    built: Built | Dropped


class Study:
    def __init__(
        self, workshop: Workshop, bench: Bench, default: Built, fixed: Collection[str], search: Search, log: Log
    ) -> None:
        self.workshop, self.bench, self.default, self.search = workshop, bench, default, search
        self._fixed, self._log = fixed, log
        self._build_limit = max(_LEAST_BUILD_LIMIT, _BUILD_LIMIT_IN_DEFAULTS * workshop.compile_seconds[0])
        self._lock = threading.Lock()
        self._measuring: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._by_code: dict[str, Trial] = {}
        self._measure_seconds: list[float] = []
        self._deadline = math.inf
        self._started = 0
        self.trials: list[Trial] = []
        self.on_trial: Callable[[Trial], None] = lambda trial: None
        self.is_exhausted = False
        knobs = self._knobs(default.evaluated)
        search.add_knobs(knobs)
        for trial, new_knobs in log.read():
            search.add_knobs(new_knobs)
            self._remember(trial)
        self.resumed = len(self.trials)
        if not self.trials:
            self.record(Trial({}, _values(knobs), "measured", bench.default_seconds, code=default.code))
        bench.default_seconds = self.trials[0].seconds or bench.default_seconds  # The unit of the earlier trials.

    @property
    def ranking(self) -> list[Trial]:
        """The sound trials that have different code, the fastest first."""
        with self._lock:
            return sorted((each for each in self._by_code.values() if each.seconds), key=lambda each: each.seconds or 0)

    def evaluate(self, values: Values) -> Evaluated:
        return self.workshop.evaluate(values, self._build_limit)

    def build(self, values: Values) -> Built:
        return self.workshop.compile(self.evaluate(values), self._build_limit)

    def values_of(self, built: Built) -> Values:
        return _values(built.evaluated.searched(self._fixed))

    def _knobs(self, evaluated: Evaluated) -> list[Knob]:
        """All blocks that are longer than every axis of the data do the same work."""
        longest = max((extent for extents in self.bench.extents.values() for extent in extents), default=math.inf)
        return [
            knob._replace(choices=[size for size in knob.choices if size < 2 * longest or size == knob.value])
            if knob.name == "block_sizes"
            else knob
            for knob in evaluated.searched(self._fixed)
        ]

    def trial_of(self, built: Built, dropped: Dropped) -> Trial:
        values = self.values_of(built)
        return Trial(values, values, dropped.outcome, None, dropped.note, built.code)

    def record(self, trial: Trial, knobs: Sequence[Knob] = ()) -> None:
        self._log.add(trial, self.search.add_knobs(knobs))
        self._remember(trial)
        self.on_trial(trial)

    def _remember(self, trial: Trial) -> None:
        self.trials.append(trial)
        self.search.tell(trial.asked, trial.values, trial.seconds)
        if trial.code and trial.outcome != "same":
            with self._lock:
                self._by_code[trial.code] = trial

    def run(self, pool: ThreadPoolExecutor, crew: Crew, deadline: float) -> None:
        self._deadline = deadline
        if crew.measurers:
            self._run_overlapped(pool, crew)
        else:
            self._run_in_phases(pool, crew.builders)

    def _run_in_phases(self, pool: ThreadPoolExecutor, builders: int) -> None:
        """Nothing else happens while a candidate is measured, not even the search's own arithmetic."""
        cores = threading.Semaphore(builders)

        def build(asked: Values, deadline: float | None) -> _Candidate | None:
            with cores:
                return self._build(asked, deadline)

        while proposals := self._propose(max(builders, _FEWEST_TRIALS)):
            building = [pool.submit(build, *proposal) for proposal in proposals]
            candidates = [each.result() for each in building]
            for candidate, (_, deadline) in zip(candidates, proposals, strict=True):
                if candidate and (trial := self._try(candidate, deadline)):
                    self.record(trial, candidate.knobs)

    def _run_overlapped(self, pool: ThreadPoolExecutor, crew: Crew) -> None:
        cores, machines = threading.Semaphore(crew.builders), threading.Semaphore(crew.measurers)

        def whole(asked: Values, deadline: float | None) -> tuple[Trial, Sequence[Knob]] | None:
            with cores:
                candidate = self._build(asked, deadline)
            if candidate is None:
                return None
            with machines:
                trial = self._try(candidate, deadline)
            return (trial, candidate.knobs) if trial else None

        running: set[Future[tuple[Trial, Sequence[Knob]] | None]] = set()
        while True:
            running |= {pool.submit(whole, *each) for each in self._propose(self._in_flight(crew) - len(running))}
            if not running:
                return
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for finished in filter(None, [each.result() for each in done]):
                self.record(*finished)

    def _in_flight(self, crew: Crew) -> int:
        """Enough to keep the hardware busy. More would only queue, chosen with less knowledge than later ones."""
        if not self._measure_seconds:
            return crew.builders
        ratio = statistics.mean(self.workshop.compile_seconds) / statistics.median(self._measure_seconds)
        return crew.measurers + min(crew.builders, math.ceil(crew.measurers * ratio) + 1)

    def _propose(self, count: int) -> list[tuple[Values, float | None]]:
        """Each with the time by which it must be done."""
        has_time = time.monotonic() + statistics.median(self.workshop.compile_seconds) < self._deadline
        count = count if has_time else min(count, _FEWEST_TRIALS - self._started)
        if count <= 0:
            return []
        proposals = self.search.propose(count)
        self.is_exhausted = not proposals
        numbers = range(self._started, self._started + len(proposals))
        self._started = numbers.stop
        return [
            (each, None if at < _FEWEST_TRIALS else self._deadline) for at, each in zip(numbers, proposals, strict=True)
        ]

    def _build(self, asked: Values, deadline: float | None) -> _Candidate | None:
        knobs: Sequence[Knob] = ()
        try:
            evaluated = self.workshop.evaluate(asked, self._build_limit, deadline)
            knobs = self._knobs(evaluated)
            if evaluated.interface != self.default.evaluated.interface:
                raise Dropped("unfit", "it changes the function's arguments or results")
            return _Candidate(asked, knobs, self.workshop.compile(evaluated, self._build_limit, deadline))
        except Dropped as dropped:
            return _Candidate(asked, knobs, dropped)
        except OutOfTime:
            return None

    def _try(self, candidate: _Candidate, deadline: float | None) -> Trial | None:
        asked, values, built = candidate.asked, _values(candidate.knobs) or candidate.asked, candidate.built
        if isinstance(built, Dropped):
            return Trial(asked, values, built.outcome, None, built.note)
        with self._lock:
            turn = self._measuring[built.code]
        with turn:
            if earlier := self._by_code.get(built.code):
                return Trial(asked, values, "same", earlier.seconds, code=built.code)
            start = time.monotonic()
            if deadline and start > deadline:
                return None
            try:
                best = next((each.seconds for each in self.ranking), None) or self.bench.default_seconds
                trial = Trial(asked, values, "measured", self.bench.seconds_of(built, best), code=built.code)
                self._measure_seconds.append(time.monotonic() - start)
            except Dropped as dropped:
                trial = Trial(asked, values, dropped.outcome, None, dropped.note, built.code)
            with self._lock:
                self._by_code[built.code] = trial
        return trial


def _values(knobs: Sequence[Knob]) -> Values:
    return {knob.key: knob.value for knob in knobs}
