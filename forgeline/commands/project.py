"""Ask the project's own `scons` for what only its build files know."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forgeline.contract.errors import ForgelineError
from forgeline.contract.host import host_target
from forgeline.contract.knobs import Space
from forgeline.contract.target import Target

if TYPE_CHECKING:
    from forgeline.lang.definition import Definition

BUILD_FILES = ("SConstruct", "Sconstruct", "sconstruct", "SConstruct.py", "Sconstruct.py", "sconstruct.py")


def find_root() -> Path:
    here = Path.cwd()
    for folder in (here, *here.parents):
        if any((folder / name).is_file() for name in BUILD_FILES):
            return folder
    raise ForgelineError(f"there is no SConstruct in {here} or above it; `forgeline init` starts a project")


def scons_command(*arguments: str) -> list[str]:
    """Runs from any folder of the project, and builds the same targets from each."""
    climb = [] if find_root() == Path.cwd() else ["-D"]
    return [sys.executable, "-P", "-m", "SCons", "-Q", *climb, *arguments]


def ask(query: str, platforms: str, params: Sequence[str] = ()) -> dict[str, Any]:
    """`params` are the values of `--param` options."""
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer.json")
        options = [f"--query={query}", f"--answer-file={answer}", f"--platforms={platforms}"]
        command = scons_command("--silent", *options, *(f"--param={param}" for param in params))
        done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=False)
        messages = done.stderr.decode(errors="replace")
        if done.returncode or not answer.exists():
            raise ForgelineError(messages.strip() or "the SConstruct does not use forgeline_rules")
        sys.stderr.write(messages)
        answered: dict[str, Any] = json.loads(answer.read_bytes())
    return answered


def name_of(label: str) -> str:
    return label.rpartition(":")[2].rpartition("/")[2]


def definition_of(label: str, platform: str = "host", params: Sequence[str] = ()) -> Definition:
    """Evaluate one library as the build would, with `name=value` words on top. Gives the best variant for here."""
    from forgeline.lang.definition import Definition

    libraries = ask(f"params({label})", platform, [f"{label}:{param}" for param in params])["libraries"]
    if len({library["label"] for library in libraries}) != 1:
        raise ForgelineError(f"{label} does not name one library; give a label such as //imaging:blur")
    here = host_target().cpu_features
    best = next((each for each in libraries if Target.parse(each["target"]).cpu_features <= here), libraries[-1])
    definition = find_root() / best["definition"]
    loaded = Definition.loads(definition.read_bytes().decode(), definition.with_suffix(".sites").read_bytes().decode())
    return replace(loaded, space=Space.loads(definition.with_suffix(".space").read_bytes()))
