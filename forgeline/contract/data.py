"""Where a generator or a test finds the files that its rule names in `srcs` and `data`."""

from __future__ import annotations

import json
import os

from forgeline.contract.errors import ForgelineError, suggestion

# The build passes the table in the environment, so that it also reaches a test's own subprocesses.
DATA_VARIABLE = "FL_DATA"


def data_path(label: str | os.PathLike[str]) -> str:
    """Return the path, from the project's root, of a file or target that the rule names in `srcs` or `data`."""
    if DATA_VARIABLE not in os.environ:
        raise ForgelineError(f"data_path('{label}') works only in a generator or test that a build rule runs")
    known: dict[str, list[str]] = json.loads(os.environ[DATA_VARIABLE])
    name = os.fspath(label)
    if name not in known:
        remedy = suggestion(name, known) or "; add it to the rule's data"
        raise ForgelineError(f"'{name}' is not in the rule's srcs or data{remedy}")
    if len(known[name]) != 1:
        raise ForgelineError(f"'{name}' stands for {len(known[name])} files; name one of: {', '.join(known[name])}")
    return known[name][0]
