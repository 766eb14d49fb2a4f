"""Run one job of a build in this process, as `scons --explain` spells it: for a debugger or a profiler.

    python -m forgeline.driver.repeat CompileJob name='"blur"' definition@='"blur.definition"' --output=object=blur.o

A field is `name=JSON`, or `name@=JSON` for the text of the file or files that the JSON names.
"""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import get_args

from forgeline.contract.jobs import CommandJob, Job
from forgeline.contract.resources import write_atomically
from forgeline.driver.perform import perform

_KINDS = {kind.__name__: kind for kind in get_args(Job) if kind is not CommandJob}


def _field(word: str) -> tuple[str, object]:
    name, _, text = word.partition("=")
    value = json.loads(text)
    if not name.endswith("@"):
        return name, value
    texts = [Path(path).read_bytes().decode() for path in ([value] if isinstance(value, str) else value)]
    return name[:-1], texts[0] if isinstance(value, str) else texts


def main() -> None:
    parser = argparse.ArgumentParser(description="Run one job of a build, from the project's root.")
    parser.add_argument("kind", choices=list(_KINDS))
    parser.add_argument("fields", nargs="*", metavar="name=JSON")
    parser.add_argument("--output", action="append", default=[], metavar="ROLE=PATH")
    options = parser.parse_intermixed_args()
    try:
        job = _KINDS[options.kind](**dict(map(_field, options.fields)))
    except (OSError, TypeError, ValueError) as error:
        parser.error(str(error))
    result = perform(job)
    if result.error:
        sys.exit(result.error)
    for role, _, path in (output.partition("=") for output in options.output):
        write_atomically(Path(path), result.files[role])


if __name__ == "__main__":
    main()
