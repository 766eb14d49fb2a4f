"""The tuner's view of a generator in generators/, made without SCons."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.workloads import ROOT
from forgeline.contract.errors import Site
from forgeline.contract.jobs import EvaluateJob
from forgeline.lang.definition import Definition
from forgeline.tune.bench import Bench
from forgeline.tune.cases import make_cases
from forgeline.tune.plan import Plan, Request
from forgeline.tune.workshop import Built, Workshop

BUILD_LIMIT = 120.0


def plan_for(source: str, generator: str, target: str, scratch: Path) -> Plan:
    """`source` starts at generators/. What a run writes goes in `scratch`."""
    path = Path("generators", source)
    job = EvaluateJob([str(path)], [str(path.parent)], {}, generator, target, {}, {}, Site(str(path)))
    tuned, report, state = (str(scratch / f"{generator}{ending}") for ending in (".tuned.toml", ".html", ".trials"))
    return Plan(generator, target, generator, job, (), (), tuned, report, state)


def default_of(workshop: Workshop) -> Built:
    return workshop.compile(workshop.evaluate({}, BUILD_LIMIT), BUILD_LIMIT)


def bench_for(workshop: Workshop, default: Built, target: str, words: Sequence[str]) -> Bench:
    signature = Definition.loads(default.evaluated.definition).signature
    [case] = make_cases(words, signature, default.evaluated.space, ROOT, ROOT)
    return Bench(workshop, default, signature, target, case.inputs, Request(ROOT, 0))
