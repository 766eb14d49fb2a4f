"""A step makes some files from others. The graph is the set of steps, joined by the paths that they share.

Paths start at the project's root, which is the working directory whenever a step is checked or run.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from forgeline.contract.errors import ForgelineError, Site
from forgeline.contract.executors import Executor
from forgeline.contract.jobs import Result

BUILD_FOLDER = "build"
STATE_FOLDER = ".forgeline"


class Setting(NamedTuple):
    """What an action is given to work with."""

    executor: Executor
    scratch: str  # a folder for its own use, emptied afterwards
    staged: Mapping[str, str]  # where to write each output; the runner moves them into place
    timeout: float | None  # the user's own limit, if they gave one
    say: Callable[[str], None]  # tells the user something at once, before the step ends


class Action(Protocol):
    def run(self, step: Step, setting: Setting) -> Result:
        """Write the staged outputs, or return them as the result's files."""

    def command(self, step: Step) -> str:
        """A shell command that does the same alone, from the project's root."""


class Owner(NamedTuple):
    """The target that a step belongs to. Steps that serve many, such as the runtime's, have no label."""

    label: str
    platform: str
    site: Site | None = None


class Step(NamedTuple):
    verb: str
    owner: Owner
    action: Action
    outputs: Mapping[str, str]  # role -> path
    inputs: Sequence[str] = ()
    facts: Mapping[str, str] = {}  # all else that decides the outputs, under names that the user knows
    origins: Mapping[str, str] = {}  # the file that sets a fact, for explanations
    detail: str = ""
    cacheable: bool = False

    @property
    def key(self) -> str:
        return next(iter(self.outputs.values()))

    @property
    def subject(self) -> str:
        name = " ".join(part for part in (self.owner.label, self.detail) if part)
        return f"{name} [{self.owner.platform}]" if self.owner.platform else name


class Graph:
    def __init__(self) -> None:
        self.producers: dict[str, Step] = {}

    def add(self, step: Step) -> Step:
        for path in step.outputs.values():
            if other := self.producers.get(path):
                raise ForgelineError(
                    f"{step.owner.label} would write {path}, as {other.owner.label} ({other.owner.site}) does; "
                    "rename one of them",
                    step.owner.site,
                )
        self.producers.update(dict.fromkeys(step.outputs.values(), step))
        return step

    def add_shared(self, step: Step) -> Step:
        """Add a step that several targets ask for, unless it is there already."""
        return self.producers.get(step.key) or self.add(step)

    def steps(self) -> list[Step]:
        return [step for path, step in self.producers.items() if path == step.key]
