"""A user's project in a temporary folder, built by the real `scons`."""

import os
import re
import signal
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]

HEADER = "import forgeline_rules\nfrom forgeline_rules import select\n\nenv = forgeline_rules.Environment()\n"

_STEP = re.compile(
    r"^(discover|evaluate|compile|wrap|cc|archive|link|generate|copy|test|package|cached) +(\S.*)$", re.M
)


@dataclass
class Run:
    status: int
    out: str
    err: str

    @property
    def steps(self):
        """Each step that ran, as in "compile //a:b [host]", in sorted order."""
        return sorted(f"{verb} {subject}" for verb, subject in _STEP.findall(self.out))

    def ran(self, verb):
        """The subjects of the steps with this verb, without the host's platform."""
        return [step.partition(" ")[2].removesuffix(" [host]") for step in self.steps if step.startswith(verb + " ")]


class Project:
    def __init__(self, root):
        self.root = Path(root)
        self.root.mkdir(parents=True, exist_ok=True)
        self.variables = {"SCONSFLAGS": "-j1"}  # The tests themselves run in parallel.

    def __truediv__(self, path):
        return self.root / path

    def write(self, files):
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return self

    def rules(self, text, /, **packages):
        """Write the SConstruct, whose rules start on line 5, and SConscripts, whose rules start on line 3."""
        reading = f"\nenv.Packages({', '.join(map(repr, packages))})\n" if packages else ""
        self.write({"SConstruct": HEADER + textwrap.dedent(text).lstrip("\n") + reading})
        for package, rules in packages.items():
            start = 'from forgeline_rules import select\nImport("env")\n'
            self.write({f"{package}/SConscript": start + textwrap.dedent(rules).lstrip("\n")})
        return self

    def edit(self, name, old, new):
        path = self.root / name
        assert old in path.read_text(), f"{name} does not hold {old!r}"
        path.write_text(path.read_text().replace(old, new))

    def environment(self):
        # Without bytecode, each of the hundreds of builds would compile Forgeline itself again.
        # Unbuffered output would hide what a user's build loses or reorders.
        dropped = ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED")
        return {key: value for key, value in os.environ.items() if key not in dropped} | self.variables

    def start(self, *command, folder="."):
        return subprocess.Popen(
            [str(word) for word in command],
            cwd=self.root / folder,
            env=self.environment(),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def start_scons(self, *arguments):
        return self.start(sys.executable, "-m", "SCons", "-Q", *arguments)

    def run(self, *command, status=0, folder="."):
        return finish(self.start(*command, folder=folder), status)

    def scons(self, *arguments, status=0, folder="."):
        return self.run(sys.executable, "-m", "SCons", "-Q", *arguments, status=status, folder=folder)

    def forgeline(self, *arguments, status=0, folder="."):
        return self.run(*FORGELINE, *arguments, status=status, folder=folder)

    def refusal(self, *arguments):
        """The message of a build that must fail, and show none of Forgeline's own frames."""
        message = self.scons(*arguments, status=2).err
        assert "forgeline_rules/" not in message and "forgeline/" not in message, message
        return message

    def outputs(self):
        """Every file under build/, by its path."""
        files = (path for path in sorted((self.root / "build").rglob("*")) if path.is_file())
        return {str(path.relative_to(self.root)): path.read_bytes() for path in files}

    def stamps(self, pattern):
        return {path: (path.stat().st_mtime_ns, path.stat().st_ino) for path in (self.root / "build").rglob(pattern)}

    def processes(self):
        """The live processes whose working directory is in the project."""
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            try:
                if (entry / "cwd").readlink().is_relative_to(self.root):
                    found.append(int(entry.name))
            except OSError:
                continue
        return found


FORGELINE = (sys.executable, "-P", "-c", "import sys, forgeline.cli; sys.exit(forgeline.cli.main())")


def files_shown(page):
    """The blocks of a page of the docs that start by naming a file."""
    return {name: text for text, name in re.findall(r"```\w+\n((?:#|//) (\S+)\n.*?)```", page, re.DOTALL)}


def finish(process, status=0):
    """Wait for a process, and check its exit status unless that is None."""
    try:
        out, err = process.communicate(timeout=600)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    assert status in (None, process.returncode), f"exit status {process.returncode}\n{out}\n{err}"
    return Run(process.returncode, out, err)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
