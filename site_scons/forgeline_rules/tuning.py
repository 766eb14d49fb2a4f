"""`scons tune`, and the plans that it and `forgeline tune` hand to the tuner."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from collections.abc import Sequence
from typing import Any, NoReturn

import SCons.SConsign
import SCons.Script

from forgeline.contract.compiler_digest import compiler_folder
from forgeline.contract.errors import ForgelineError
from forgeline.contract.host import core_count
from forgeline.contract.tuned import SUFFIX
from forgeline_rules.context import Context
from forgeline_rules.engine.steps import STATE_FOLDER
from forgeline_rules.kinds.c_steps import add_link
from forgeline_rules.kinds.cc import shared_files
from forgeline_rules.labels import EVERYTHING, Pattern, is_label, parse_pattern
from forgeline_rules.query import generator_libraries
from forgeline_rules.session import Session

# The tuner must be the same Forgeline as this process has, however this one found it.
_START_TUNER = """
import sys
sys.path.insert(0, sys.argv.pop(1))
from forgeline.cli import main
del sys.path[0]
sys.exit(main())
"""


def plans(session: Session, *patterns: Pattern) -> dict[str, Any]:
    """One for each variant of each library. See `forgeline.tune.plan`."""
    named = (library for pattern in patterns for library in generator_libraries(session, pattern))
    libraries = {(rule.label, platform.name): (rule, platform, function) for rule, platform, function in named}.values()
    producers = session.analysis.graph.producers
    steps = [producers[variant.definition] for _, _, function in libraries for variant in function.variants]
    for failure in session.build_inputs(steps).values():
        raise ForgelineError(failure)
    answers = []
    for rule, platform, function in libraries:
        context = Context(session.analysis, rule, platform)
        shared = _linked_deps(session, context)
        answers += [
            {
                "label": str(rule.label),
                "platform": platform.name,
                "name": function.name,
                "job": variant.job._replace(tuned=None),
                "fixed": [key for key, setting in variant.settings.items() if not setting.site.file.endswith(SUFFIX)],
                "incumbent": variant.table.shapes if variant.table else [],
                "tuned_file": os.path.join(context.package, context.name + SUFFIX),
                "report_file": context.output(f"{context.name}.tuning.html"),
                "state_folder": os.path.join(STATE_FOLDER, "tuning", context.package, context.name),
                "libraries": shared,
            }
            for variant in function.variants
            if variant.job
        ]
    return {"plans": answers}


def _linked_deps(session: Session, context: Context) -> list[str]:
    """Shared libraries that hold the C functions which a generator may call, each after those that it needs."""
    deps = context.libraries()
    if not (deps and context.platform.is_native):
        return []
    linked = add_link(context, context.platform, "shared_library", [], deps)
    for failure in session.bring_up_to_date([session.analysis.graph.producers[linked]]).values():
        raise ForgelineError(failure)
    return [*reversed(shared_files(deps)), linked]


def become_tuner(session: Session, words: Sequence[str]) -> NoReturn:
    """Tuning is long and uses no SCons, so it takes over this process, and with it Ctrl-C. Builds may run meanwhile."""
    project = session.project
    if other := next((word for word in words if not is_label(word)), None):
        raise ForgelineError(f"scons tune takes labels, such as //imaging:blur or //imaging/..., and not '{other}'")
    if any(SCons.Script.GetOption(name) for name in ("no_exec", "question", "clean")):
        raise ForgelineError("scons tune does not go with -n, -q or -c")
    patterns = [parse_pattern(word, project.launch_package) for word in words] or [EVERYTHING]
    try:
        answer = plans(session, *patterns)
    finally:
        session.close()
    SCons.SConsign.write()
    with tempfile.TemporaryFile("w+") as file:
        json.dump({"root": project.root, **answer}, file)
        file.seek(0)
        os.set_inheritable(file.fileno(), True)
        options = project.options
        arguments = [
            *("tune", " ".join(map(str, patterns)), f"--plans=/dev/fd/{file.fileno()}"),
            *(f"--platform={options.platforms}", f"--budget={options.budget}"),
            f"--jobs={min(SCons.Script.GetOption('num_jobs'), core_count())}",
            *([f"--cluster={options.cluster}"] if options.cluster else []),
            *(f"{name}={value}" for name, value in SCons.Script.ARGLIST),
        ]
        sys.stdout.flush()
        os.chdir(SCons.Script.GetLaunchDir())
        os.execv(
            sys.executable, [sys.executable, "-P", "-c", _START_TUNER, os.path.dirname(compiler_folder()), *arguments]
        )
