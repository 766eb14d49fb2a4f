"""Tuning one library for one piece of hardware, from its plan to its tuned file and its report."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from forgeline.contract.compiler_digest import CompilerDigest
from forgeline.contract.errors import ForgelineError
from forgeline.contract.executors import Executor
from forgeline.contract.reads import digest
from forgeline.contract.resources import write_atomically
from forgeline.contract.signature import Signature
from forgeline.contract.target import Target
from forgeline.contract.tuned import selector_for
from forgeline.driver.tuned import tuning_digest
from forgeline.lang.definition import Definition
from forgeline.run.runtime_library import library_path
from forgeline.tune import cases, report, tuned_file
from forgeline.tune.bench import Bench
from forgeline.tune.cases import Case
from forgeline.tune.finals import Verdict, decide, simplest
from forgeline.tune.hardware import tuned_arch
from forgeline.tune.plan import Plan, Request
from forgeline.tune.progress import Progress, changes, duration, tally
from forgeline.tune.search import Search, Values
from forgeline.tune.study import Crew, Study
from forgeline.tune.trials import Log
from forgeline.tune.workshop import Built, Dropped, Evaluated, Workshop

_EVALUATE_LIMIT, _COMPILE_LIMIT = 60.0, 1800.0
_SHARE_FOR_CONTESTS = 0.1
_JOBS_FOR_FINALS = 3.5  # What the finals cost beyond their timing, in measurements of one candidate.
_LEAST_CONTEST_SECONDS, _MOST_CONTEST_SECONDS = 0.3, 10.0
_GPU_CONTEST_SECONDS = 0.6  # A GPU's times hardly vary.


class Tuning:
    def __init__(self, plan: Plan, request: Request, executor: Executor, crew: Crew) -> None:
        self._plan, self._request, self._crew = plan, request, crew
        self._target = Target.parse(plan.job.target)
        self._workshop = Workshop(plan, executor)
        self._progress = Progress(request.budget)
        self._deadline = time.monotonic() + request.budget
        self.sections: list[report.Section] = []

    def run(self, pool: ThreadPoolExecutor) -> None:
        """`pool` has a thread for each of the crew."""
        plan, say = self._plan, self._progress.say
        try:
            evaluated = self._workshop.evaluate({}, _EVALUATE_LIMIT)
            knobs = [knob for knob in evaluated.searched(plan.fixed) if len(knob.choices) > 1]
            if not knobs:
                cause = "its params fix every knob" if evaluated.space.knobs else "it has no tunables or autoscheduler"
                say(f"{plan.label} [{plan.platform}]: nothing to tune, since {cause}")
                return
            signature = Definition.loads(evaluated.definition).signature
            chosen = self._cases(signature, evaluated)
            say(f"{plan.label} [{plan.platform}]: tuning {', '.join(dict.fromkeys(knob.name for knob in knobs))}")
            if self._crew.measurers:
                self._build_ahead(pool, evaluated)
            default = self._workshop.compile(evaluated, _COMPILE_LIMIT)
        except Dropped as dropped:
            raise ForgelineError(dropped.note) from None
        if self._crew.is_local:
            start = time.monotonic()
            library_path()  # It is built once in a machine's life, and not out of the budget.
            self._deadline += time.monotonic() - start
        benches = [
            Bench(self._workshop, default, signature, plan.job.target, each.inputs, self._request) for each in chosen
        ]
        selector = selector_for(self._target, tuned_arch(self._target, benches[0].gpu_arch))
        tuned_file.check_replaceable(self._request.root, plan.tuned_file, selector, [knob.name for knob in knobs])
        _check_distinct(chosen, benches)
        try:
            for at, (case, bench) in enumerate(zip(chosen, benches, strict=True)):
                self._tune(case, bench, default, pool, (self._deadline - time.monotonic()) / (len(chosen) - at))
            self._write(selector, chosen, benches)
        finally:
            if self.sections:
                page = report.page(plan.label, plan.platform, benches[0].hardware, self.sections)
                write_atomically(self._request.root / plan.report_file, page.encode(errors="replace"))
                say(f"report: {plan.report_file}")

    def _build_ahead(self, pool: ThreadPoolExecutor, default: Evaluated) -> None:
        """The first guesses compile while the default is compiled and measured."""

        def build(values: Values) -> None:
            with contextlib.suppress(Dropped):
                self._workshop.compile(self._workshop.evaluate(values, _EVALUATE_LIMIT), _EVALUATE_LIMIT)

        for values in default.space.starts[: self._crew.builders - 1]:
            pool.submit(build, values)

    def _cases(self, signature: Signature, evaluated: Evaluated) -> list[Case]:
        """With no words, those of the table that is being replaced."""
        request, space = self._request, evaluated.space
        known = cases.known_names(signature, space)
        words = [word for word in request.words if not request.shares_words or word.partition("=")[0] in known]
        if words or request.fresh or not any(shape["given"] for shape in self._plan.incumbent):
            return cases.make_cases(words, signature, space, request.root, request.folder)
        try:
            recorded = (shape["given"] for shape in self._plan.incumbent)
            return [case for each in recorded for case in cases.make_cases(each, signature, space, *[request.root] * 2)]
        except ForgelineError as error:
            remedy = "give shapes, or --fresh for the estimates"
            raise ForgelineError(f"the shapes in {self._plan.tuned_file} no longer serve ({error}); {remedy}") from None

    def _tune(self, case: Case, bench: Bench, default: Built, pool: ThreadPoolExecutor, seconds: float) -> None:
        say, end = self._progress.say, time.monotonic() + seconds
        log = Log(
            self._request.root / self._plan.state_folder / self._key(case, bench, default), fresh=self._request.fresh
        )
        study = Study(self._workshop, bench, default, self._plan.fixed, Search(self._request.seed), log)
        study.on_trial = lambda _: self._progress.trial(study.trials)
        incumbent = self._incumbent(bench)
        others = [section.winner for section in self.sections[::-1] if section.winner is not None]
        study.search.start_from([*filter(None, [incumbent, *others]), *default.evaluated.space.starts])
        title = cases.describe(case, bench.extents)
        self.sections.append(section := report.Section(title, study.trials, study.search.knobs))
        resumed = f"; resuming after {study.resumed} trials" if study.resumed else ""
        say(f"{title} on {bench.hardware}: the default takes {duration(bench.default_seconds)}{resumed}")

        most = _GPU_CONTEST_SECONDS if self._target.has("cuda") else _MOST_CONTEST_SECONDS
        contest = min(max(_SHARE_FOR_CONTESTS * seconds, _LEAST_CONTEST_SECONDS), most)
        study.run(pool, self._crew, end - min(contest + _JOBS_FOR_FINALS * bench.job_seconds, seconds / 2))
        verdict = decide(study, incumbent, pool, contest)
        section.verdict = verdict = verdict._replace(winner=simplest(study, verdict.winner, pool))
        section.winner = study.values_of(verdict.winner)

        say(tally(study.trials) + "; nothing is left to try" * study.is_exhausted)
        what, gain = changes(section.winner, study.trials[0].values), verdict.default_seconds / verdict.seconds
        speed = f"{duration(verdict.seconds)}, {gain:.2f}× the default"
        say(f"chose {what}: {speed}" if verdict.is_new else f"nothing was clearly faster, so {what} stays: {speed}")
        if wrong := sum(trial.outcome == "wrong" for trial in study.trials):
            causes = "a tunable that changes the result, a race, or a fault in the compiler"
            say(f"warning: WRONG OUTPUT from {wrong} of the candidates for {self._plan.label}: {causes}", loudly=True)

    def _incumbent(self, bench: Bench) -> Values | None:
        shapes = self._plan.incumbent
        same = [shape for shape in shapes if shape["extents"] == bench.extents]
        return next((shape["params"] for shape in (*same, *shapes)), None)

    def _key(self, case: Case, bench: Bench, default: Built) -> str:
        """Trials are reused only if all that decided their outcomes is the same."""
        request, evaluated, compiler = self._request, default.evaluated, CompilerDigest()
        sources = sorted(item for item in evaluated.reads.items() if item[0].endswith(".py"))
        facts = (evaluated.definition, sources, self._plan.job.params, case.inputs, bench.hardware)
        return digest(repr((facts, request.tolerance, request.call_limit, compiler.forgeline)).encode())[:24] + ".jsonl"

    def _write(self, selector: str, chosen: Sequence[Case], benches: Sequence[Bench]) -> None:
        verdicts = [section.verdict for section in self.sections if section.verdict]
        shapes = [
            {
                "given": case.given,
                "extents": bench.extents,
                "scalars": _integers(case),
                "seconds": float(f"{verdict.seconds:.4g}"),
                "default_seconds": float(f"{verdict.default_seconds:.4g}"),
                "trials": len(section.trials),
                "params": self._params(verdict),
            }
            for case, bench, verdict, section in zip(chosen, benches, verdicts, self.sections, strict=True)
        ]
        definitions = [Definition.loads(verdict.winner.evaluated.definition) for verdict in verdicts]
        record = {
            "target": self._plan.job.target,
            "hardware": benches[0].hardware,
            "definition": tuning_digest(definitions),
        }
        tuned_file.write_table(self._request.root, self._plan.tuned_file, selector, record, shapes)
        self._progress.say(f"wrote [target.{selector}] in {self._plan.tuned_file}")

    def _params(self, verdict: Verdict) -> dict[str, Any]:
        """The autoscheduler has dozens of knobs, most of which stay as its model chose."""
        evaluated = verdict.winner.evaluated
        knobs = evaluated.searched(self._plan.fixed)
        kept = (knob for knob in knobs if knob.value != knob.default or not knob.name.startswith("autoscheduler."))
        return {knob.name: evaluated.params[knob.name] for knob in kept}


def _integers(case: Case) -> Mapping[str, int]:
    return {name: value for name, value in case.inputs.scalars.items() if type(value) is int and abs(value) < 2**63}


def _check_distinct(chosen: Sequence[Case], benches: Sequence[Bench]) -> None:
    seen: dict[str, Case] = {}
    for case, bench in zip(chosen, benches, strict=True):
        if (other := seen.setdefault(repr((bench.extents, _integers(case))), case)) is not case:
            both = f"'{' '.join(other.given)}' and '{' '.join(case.given)}'"
            raise ForgelineError(f"{both} have the same sizes, so the library could not choose between them")
