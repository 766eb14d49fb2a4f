"""`CcTest` and `PyTest`. Running a test is a step whose output is its JUnit report, so a pass is not repeated."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from forgeline.contract import tools
from forgeline.contract.compiler_digest import compiler_folder
from forgeline.contract.data import DATA_VARIABLE
from forgeline.contract.errors import ForgelineError
from forgeline.contract.jobs import CommandJob, Result
from forgeline.contract.resources import write_atomically
from forgeline_rules import attributes, junit
from forgeline_rules.actions import blamed, shell_line
from forgeline_rules.context import Context, platform_folder
from forgeline_rules.engine.explain import COMMAND
from forgeline_rules.engine.steps import Setting, Step
from forgeline_rules.kinds.cc import PROGRAM_ATTRIBUTES, analyse_program
from forgeline_rules.kinds.expansion import expand
from forgeline_rules.kinds.python_reads import run_noting_reads
from forgeline_rules.model import Kind, Provided

_TIMEOUT = 600.0
_PYTHON_MAIN = os.path.join(os.path.dirname(__file__), "python_test_main.py")


class _RunTest:
    def __init__(self, job: CommandJob, cannot_run: str = "") -> None:
        self._job = job
        self._cannot_run = cannot_run

    def run(self, step: Step, setting: Setting) -> Result:
        if self._cannot_run:
            return Result({"report": junit.report(step, Result(), 0, skipped=self._cannot_run)})
        scratch = Path(setting.scratch).absolute()
        own_report, temporary = scratch / ".report", scratch / ".tmp"
        temporary.mkdir()
        variables = {**self._job.variables, "XML_OUTPUT_FILE": str(own_report), "TEST_TMPDIR": str(temporary)}
        started = time.monotonic()
        result = run_noting_reads(CommandJob(self._job.argv, variables), step, setting, setting.timeout or _TIMEOUT)
        if result.was_interrupted:
            return result
        report = junit.checked(own_report, failed=bool(result.error))
        report = report or junit.report(step, result, time.monotonic() - started)
        if result.error:
            write_atomically(Path(step.key), report)  # No record vouches for it, so the test runs again.
            return blamed(result, step)
        return Result({"report": report}, result.reads)

    def command(self, step: Step) -> str:
        return self._cannot_run or shell_line(self._job.variables, self._job.argv)


def _add_run(
    context: Context, argv: Sequence[str], inputs: Sequence[str], variables: Mapping[str, str], cannot_run: str = ""
) -> str:
    locations = context.locations("srcs", "data")
    arguments = [expand(word, {}, locations, " ".join) for word in context.get("args")]
    job = CommandJob([*argv, *arguments], {DATA_VARIABLE: json.dumps(locations), **variables})
    action = _RunTest(job, cannot_run)
    report = context.output(f"{context.name}.xml")
    facts = {COMMAND: cannot_run or " ".join(job.argv)}
    context.analysis.graph.add(Step("test", context.owner, action, {"report": report}, inputs, facts))
    return report


def _analyse_c(context: Context) -> Provided:
    built = analyse_program(context)
    runner, cannot_run = [], ""
    try:
        runner = tools.runner(context.platform)
    except ForgelineError as error:
        cannot_run = error.message
    # Windows finds a DLL on a path; elsewhere the program itself says where its shared libraries are.
    folders = [os.path.abspath(os.path.dirname(path)) for path in built.needed_to_run if path.endswith(".dll")]
    variables = {"WINEPATH": ";".join(folders)} if folders else {}
    report = _add_run(context, [*runner, *built.files], [*built.files, *built.needed_to_run], variables, cannot_run)
    return built._replace(test_report=report)


def _analyse_python(context: Context) -> Provided:
    if not context.platform.is_native:
        context.unsuitable(
            f"a PyTest runs in this machine's Python, which cannot load code for {context.platform.name}"
        )
    sources = [path for path in context.files("srcs") if path.endswith(".py")]
    if not sources:
        raise ForgelineError(f"srcs of {context.rule.label} has no .py file")
    deps = context.targets("deps")
    built = [path for dep in deps for path in (*dep.files, *dep.needed_to_run)]
    folders = [
        *(os.path.dirname(path) or os.curdir for path in (*sources, *(dep.files[0] for dep in deps if dep.files))),
        platform_folder(context.platform),
        os.curdir,
    ]
    plan = {"name": context.name, "sources": sources, "folders": list(dict.fromkeys(folders))}
    plan["built"] = platform_folder(context.platform)
    # Last, so that a test can import `forgeline` from wherever the build did.
    plan["fallback"] = os.path.dirname(compiler_folder())
    inputs = list(dict.fromkeys([*context.needed_to_run("srcs", "data"), *built]))
    report = _add_run(context, [sys.executable, "-P", "-B", _PYTHON_MAIN, json.dumps(plan)], inputs, {})
    return Provided(context.rule, inputs, test_report=report)


CC_TEST = Kind("CcTest", {**PROGRAM_ATTRIBUTES, "args": attributes.WORDS}, _analyse_c, is_test=True)

PY_TEST = Kind(
    "PyTest",
    {
        "srcs": attributes.required(attributes.FILES),
        "deps": attributes.LABELS,
        "data": attributes.FILES,
        "args": attributes.WORDS,
        **attributes.COMMON,
    },
    _analyse_python,
    is_test=True,
)
