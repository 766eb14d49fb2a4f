"""The ways in which a step does its work: a job for the compiler, a toolchain command, or a copy."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from forgeline.contract import tools
from forgeline.contract.jobs import CommandJob, Job, Result
from forgeline.contract.platforms import Platform
from forgeline_rules.engine.explain import COMMAND, TOOL
from forgeline_rules.engine.steps import Setting, Step

COMPILER_TIMEOUT = 1800.0

_STARTS_WITH_PLACE = re.compile(r"(--param|[^:\n]+\.\w+|[^:\n]+:\d+): ")

# These change what a C toolchain does without showing in its command.
_TOOLCHAIN_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_RUN_PATH", "SDKROOT")


class RunJob:
    """Hands a job to the executor. `from_files` names the job's fields that are filled from files, when it runs."""

    def __init__(self, job: Job, timeout: float, **from_files: str | Sequence[str]) -> None:
        self._job = job
        self._timeout = timeout
        self._from_files = from_files

    def run(self, step: Step, setting: Setting) -> Result:
        contents: dict[str, Any] = {
            field: _text(paths) if isinstance(paths, str) else [_text(path) for path in paths]
            for field, paths in self._from_files.items()
        }
        result = setting.executor.run(self._job._replace(**contents), setting.timeout or self._timeout)
        if result.error and not result.was_interrupted and not _STARTS_WITH_PLACE.match(result.error):
            return result._replace(error=f"{step.owner.site}: {result.error}")
        return result

    def command(self, step: Step) -> str:
        fields = {field: value for field, value in self._job._asdict().items() if field not in self._from_files}
        words = [
            *(f"{field}={json.dumps(value, ensure_ascii=False)}" for field, value in fields.items()),
            *(f"{field}@={json.dumps(paths, ensure_ascii=False)}" for field, paths in self._from_files.items()),
            *(f"--output={role}={path}" for role, path in step.outputs.items()),
        ]
        return shlex.join([sys.executable, "-m", "forgeline.driver.repeat", type(self._job).__name__, *words])


def _text(path: str) -> str:
    return Path(path).read_bytes().decode()


class RunTool:
    """Runs a command of a platform's toolchain, in which the step's outputs are words of their own."""

    def __init__(self, platform: Platform, tool: Sequence[str], argv: Sequence[str]) -> None:
        self.platform = platform
        self._tool = tool
        self._argv = argv

    def facts(self) -> dict[str, str]:
        variables = {name: os.environ[name] for name in _TOOLCHAIN_VARIABLES if name in os.environ}
        identity = tools.identity(self.platform, self._tool)
        return {COMMAND: " ".join(map(shlex.quote, self._argv)), TOOL + " ".join(self._tool): identity, **variables}

    def argv(self) -> list[str]:
        return tools.resolve(self.platform, self._argv)

    def run(self, step: Step, setting: Setting) -> Result:
        return self._run_with(step, setting, [])

    def command(self, step: Step) -> str:
        return shlex.join(self.argv())

    def _run_with(self, step: Step, setting: Setting, more: Sequence[str]) -> Result:
        staged = {path: setting.staged[role] for role, path in step.outputs.items()}
        job = CommandJob([*(staged.get(word, word) for word in self.argv()), *more], {})
        result = setting.executor.run(job, setting.timeout)
        return blamed(result, step)


class Copy:
    """Copies each of a step's inputs to the output in the same position."""

    def run(self, step: Step, setting: Setting) -> Result:
        for source, destination in zip(step.inputs, setting.staged.values(), strict=True):
            copy = shutil.copytree if os.path.isdir(source) else shutil.copy
            copy(source, destination)
        return Result()

    def command(self, step: Step) -> str:
        pairs = zip(step.inputs, step.outputs.values(), strict=True)
        return " && ".join(shlex.join(["cp", "-R", source, destination]) for source, destination in pairs)


def blamed(result: Result, step: Step) -> Result:
    """Give a failed command the place of the rule that it ran for."""
    if not result.error or result.was_interrupted:
        return result
    place = f"{step.owner.site}: " if step.owner.site else ""
    return result._replace(error=f"{place}{step.subject}: {result.error}")


def shell_line(variables: Mapping[str, str], argv: Sequence[str]) -> str:
    return " ".join([*(f"{name}={shlex.quote(value)}" for name, value in variables.items()), shlex.join(argv)])


def scons_line(step: Step) -> str:
    """The command that repeats a step which runs inside the build itself."""
    return shlex.join(["scons", f"--platforms={step.owner.platform}", step.key])
