"""What the build rules tell the tuner about one library, and what the user asks of the run."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from forgeline.contract.errors import Site
from forgeline.contract.jobs import EvaluateJob
from forgeline.contract.tuned import Shape


class Plan(NamedTuple):
    """For one variant of one platform. Paths start at the project's root."""

    label: str
    platform: str
    name: str
    job: EvaluateJob  # With the user's params, and nothing that the tuner wrote.
    fixed: Collection[str]  # The params that the user sets.
    incumbent: Sequence[Shape]  # What a build uses now.
    tuned_file: str
    report_file: str
    state_folder: str
    libraries: Sequence[bytes] = ()  # Its deps, linked.

    @staticmethod
    def of(answer: Mapping[str, Any], root: Path) -> Plan:
        job = EvaluateJob(*answer["job"])
        libraries = [(root / path).read_bytes() for path in answer["libraries"]]
        return Plan(**{**answer, "job": job._replace(rule_site=Site(*job.rule_site)), "libraries": libraries})


class Request(NamedTuple):
    root: Path
    budget: float  # Seconds, for one library.
    words: Sequence[str] = ()
    folder: Path = Path()  # Where the files that the words name start from.
    shares_words: bool = False  # Whether the words are for several libraries, so that each skips those that it lacks.
    jobs: int = 1
    tolerance: float | None = None
    call_limit: float | None = None
    fresh: bool = False
    seed: int = 0
