"""What a benchmark hands to `benchmarks.report`, which names a file for it in the environment."""

import json
import os
from pathlib import Path
from typing import NamedTuple

VARIABLE = "FORGELINE_FIGURES"
GPU = 0  # In place of a count of threads.


class Work(NamedTuple):
    """The least that any version of a workload must do."""

    bytes: int  # Each input read once, and each output written once.
    operations: float = 0  # On floats. A multiply-add is two.
    on_tensor_cores: bool = False


class Aim(NamedTuple):
    """The speeds, beside the peer's, that a group should reach. 0 sets none."""

    each: float = 0
    mean: float = 0


class Figure(NamedTuple):
    group: str
    workload: str
    seconds: float
    peer: str
    peer_seconds: float
    aim: Aim
    threads: int = 1
    work: Work | None = None
    # The report adds these.
    hardware: str = ""
    limit: str = ""  # "memory" or "arithmetic".
    limit_seconds: float = 0

    @property
    def speed(self) -> float:
        return self.peer_seconds / self.seconds

    def line(self) -> str:
        fields = {name: float(f"{v:.4g}") if isinstance(v, float) else v for name, v in self._asdict().items()}
        return json.dumps(fields, ensure_ascii=False) + "\n"


def record(figure: Figure) -> None:
    """Only for a workload whose output was right."""
    if path := os.environ.get(VARIABLE):
        with open(path, "a", encoding="utf-8") as file:
            file.write(figure.line())


def read(path: Path) -> list[Figure]:
    lines = map(json.loads, path.read_text(encoding="utf-8").splitlines()) if path.exists() else ()
    return [
        Figure(**each | {"aim": Aim(*each["aim"]), "work": Work(*each["work"]) if each["work"] else None})
        for each in lines
    ]


def threads_in_words(threads: int) -> str:
    return "one thread" if threads == 1 else "all threads"
