"""The `forgeline` command. Only the subcommand that is named gets imported."""

from __future__ import annotations

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence

from forgeline.contract.errors import ForgelineError, suggestion
from forgeline.contract.resources import runtime_dir

_COMMANDS = {
    "init": "start a project",
    "list": "show the generators, aliases, params and signatures in Python files",
    "passes": "show the time and the IR of each step of compiling a library",
    "query": "answer deps(L), rdeps(L) or params(L) for a label L",
    "run": "run a library on images, arrays or random input, and time it",
    "tune": "search for the fastest values of a library's tunables, and write them to its tuned file",
    "watch": "rebuild whenever a file is saved",
    "worker": "take compile and measure jobs from a Dask cluster",
}
_KILLED_BY = 128  # A shell adds the signal's number to this.


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = _parser()
    # Whatever follows the command's name is the command's own.
    first = parser.parse_args(arguments[:1])
    name = first.command
    if name is None:
        print(_version() if first.version else runtime_dir())
        return 0
    if name not in _COMMANDS:
        parser.error(f"there is no command '{name}'{suggestion(name, _COMMANDS)}")
    command = importlib.import_module(f"forgeline.commands.{name}")
    parser = argparse.ArgumentParser(
        f"forgeline {name}", description=command.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    command.add_arguments(parser)
    options = parser.parse_intermixed_args(arguments[1:])
    try:
        status: int = command.run(options) or 0
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has left. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _KILLED_BY + signal.SIGPIPE
    except (ForgelineError, OSError, MemoryError) as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _KILLED_BY + signal.SIGINT
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "forgeline",
        description="Forgeline's tools. To build a project, run scons in it.",
        epilog="commands:\n" + "\n".join(f"  {name:<8}{summary}" for name, summary in _COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("command", nargs="?", help="one of those below; forgeline COMMAND -h says more")
    choice.add_argument("--version", action="store_true", help="show the version")
    choice.add_argument("--include-dir", action="store_true", help="show the folder that holds forgeline_runtime.h")
    return parser


def _version() -> str:
    from importlib.metadata import version  # Too slow to import for every command.

    return f"forgeline {version('forgeline')}"
