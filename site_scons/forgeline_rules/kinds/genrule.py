"""`Genrule`: files made by a shell command.

The command runs once, into build/_generated/, whatever the platforms; each platform's folder gets a copy. So its
srcs and tools are the host's, and only a `select()` that changes the command makes it run again.
"""

from __future__ import annotations

import json
import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence

from forgeline.contract import reads
from forgeline.contract.data import DATA_VARIABLE
from forgeline.contract.errors import ForgelineError
from forgeline.contract.jobs import CommandJob, Result
from forgeline_rules import attributes
from forgeline_rules.actions import Copy, blamed, shell_line
from forgeline_rules.context import Context
from forgeline_rules.engine.explain import COMMAND
from forgeline_rules.engine.staging import remove
from forgeline_rules.engine.steps import BUILD_FOLDER, Setting, Step
from forgeline_rules.kinds.expansion import expand
from forgeline_rules.kinds.python_reads import run_noting_reads
from forgeline_rules.model import Kind, Library, Provided
from forgeline_rules.selection import has_select

_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".inc")


class _Shell:
    """Writes straight to the outputs, not to staged paths, since a command may put its output's path in the output."""

    def __init__(self, script: str, variables: Mapping[str, str]) -> None:
        shell = ["bash", "-e", "-o", "pipefail"] if shutil.which("bash") else ["sh", "-e"]
        self._job = CommandJob([*shell, "-c", script], variables)

    def run(self, step: Step, setting: Setting) -> Result:
        for path in step.outputs.values():
            remove(path)
            os.makedirs(os.path.dirname(path), exist_ok=True)
        result = run_noting_reads(self._job, step, setting, setting.timeout)
        missing = [name for name, path in step.outputs.items() if not os.path.exists(path)]
        if missing and not result.error:
            result = result._replace(error=f"cmd did not make {missing[0]}; write to $@ or $(OUTS)")
        for name, path in () if result.error else step.outputs.items():
            os.replace(path, setting.staged[name])
        return blamed(result, step)

    def command(self, step: Step) -> str:
        return shell_line(self._job.variables, self._job.argv)


def _analyse(context: Context) -> Provided:
    outs = [_checked_out(out) for out in context.get("outs")]
    if not outs:
        raise ForgelineError(f"outs of {context.rule.label} is empty; name the files that cmd makes")
    written = [context.get(name) for name in ("cmd", "outs", "srcs", "tools")]
    is_selected = any(has_select(context.rule.attributes.get(name)) for name in ("cmd", "outs", "srcs", "tools"))
    choice = f"_{reads.text_digest(repr(written))[:8]}" if is_selected else ""
    folder = f"{BUILD_FOLDER}/_generated{choice}/{context.package}".rstrip("/")
    made = {out: f"{folder}/{out}" for out in outs}
    locations = {
        **context.locations("srcs", "tools"),
        **{name: [path] for out, path in made.items() for name in (out, f":{out}")},
    }
    variables = _variables(context.files("srcs"), [*made.values()], context.files("tools"), folder)
    runnable = {name: [_runnable(path) for path in paths] for name, paths in locations.items()}
    script = expand(context.get("cmd"), variables, runnable, shlex.join)
    action = _Shell(script, {DATA_VARIABLE: json.dumps(context.locations("srcs", "tools"))})
    inputs = context.needed_to_run("srcs", "tools")
    step = Step("generate", context.owner._replace(platform=""), action, made, inputs, {COMMAND: script})
    context.analysis.graph.add_shared(step)
    copies = {out: context.output(out) for out in outs}
    context.analysis.graph.add(Step("copy", context.owner, Copy(), copies, [*made.values()]))
    headers = [path for path in copies.values() if path.endswith(_HEADERS)]
    return Provided(context.rule, [*copies.values()], Library(context.rule.label, (), headers) if headers else None)


def _checked_out(out: str) -> str:
    if os.path.isabs(out) or os.path.normpath(out).split(os.sep)[0] in (os.pardir, os.curdir):
        raise ForgelineError(f"outs names '{out}'; an output must be a relative path that stays within the package")
    return os.path.normpath(out)


def _runnable(path: str) -> str:
    """A shell looks for a bare name on the PATH."""
    return path if os.sep in path or not os.access(path, os.X_OK) else os.path.join(os.curdir, path)


def _variables(srcs: Sequence[str], outs: Sequence[str], tools: Sequence[str], folder: str) -> dict[str, Sequence[str]]:
    """Bazel's names and SCons's."""
    tools = [_runnable(tool) for tool in tools]
    return {
        **dict.fromkeys(("SRCS", "SOURCES", "^"), srcs),
        **dict.fromkeys(("<", "SOURCE"), srcs[:1]),
        **dict.fromkeys(("OUTS", "TARGETS"), outs),
        **dict.fromkeys(("@", "TARGET"), outs[:1]),
        "@D": [os.path.dirname(outs[0]) if len(outs) == 1 else folder],
        "RULEDIR": [folder],
        "TOOLS": tools,
        "TOOL": tools[:1],
        "PYTHON": [sys.executable],
    }


GENRULE = Kind(
    "Genrule",
    {
        "srcs": attributes.FILES._replace(on_host=True),
        "tools": attributes.FILES._replace(on_host=True),
        "outs": attributes.required(attributes.TEXTS),
        "cmd": attributes.required(attributes.TEXT),
        **attributes.COMMON,
    },
    _analyse,
)
