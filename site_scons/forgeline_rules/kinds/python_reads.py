"""Run a command, and learn which of the user's files any Python that it starts imports or reads."""

from __future__ import annotations

import os
import time
from pathlib import Path

from forgeline.contract import reads
from forgeline.contract.jobs import CommandJob, Result
from forgeline_rules.engine.steps import BUILD_FOLDER, STATE_FOLDER, Setting, Step

_HOOK = os.path.join(os.path.dirname(__file__), "python_hook")


def run_noting_reads(job: CommandJob, step: Step, setting: Setting, timeout: float | None) -> Result:
    root, listing = os.getcwd(), Path(setting.scratch, ".reads").absolute()
    variables = {
        "PYTHONPATH": os.pathsep.join(filter(None, [_HOOK, os.environ.get("PYTHONPATH")])),
        "FL_READS_FILE": str(listing),
        "FL_READS_ROOT": root,
    }
    started = time.time_ns()
    result = setting.executor.run(job._replace(variables={**job.variables, **variables}), timeout)
    listed = os.fsdecode(listing.read_bytes()).split("\0")[:-1] if listing.exists() else []
    passing = (STATE_FOLDER + os.sep, setting.scratch + os.sep)
    seen = {}
    for path in sorted({path.removeprefix(root + os.sep) for path in listed} - {*step.inputs, *step.outputs.values()}):
        if not path.startswith(passing):
            # The command itself may have written any other file, and would then never be up to date.
            is_module = path.endswith(".py") and not path.startswith(BUILD_FOLDER + os.sep)
            digest = reads.digest_unless_edited(path, started) if is_module else reads.file_digest(path)
            seen[reads.read_of(reads.CONTENT, path)] = digest
    return result._replace(reads=seen)
