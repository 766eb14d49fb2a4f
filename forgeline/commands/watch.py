"""`forgeline watch`: build, and build again whenever a file is saved.

One `scons` stays running and does the watching. This command starts it again when the build files change, and waits
for a fix when they cannot be read.
"""

from __future__ import annotations

import argparse
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from forgeline.commands.project import BUILD_FILES, find_root, scons_command
from forgeline.contract.errors import ForgelineError
from forgeline.contract.polling import READ_AGAIN_STATUS, Poller

_INTERRUPTED_STATUS = 130


def add_arguments(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("targets", nargs="*", help="labels, patterns, test or any other target of scons (default: as scons)")
    option("--platforms", default="host", metavar="A,B", help="build for these platforms (default: host)")
    option("--param", action="append", default=[], metavar="//pkg:name:key=value", help="set a generator's param")
    option("--explain", action="store_true", help="say why each step runs")
    option("--cache-dir", metavar="DIR|URL", help="reuse and store compiled files here")
    option("--cluster", metavar="ADDRESS", help="compile on the Dask cluster at this address")
    option("--step-timeout", metavar="SECONDS", help="stop a step after this long")
    option("-j", "--jobs", metavar="N", help="run this many steps at once (default: one for each core)")


def run(options: argparse.Namespace) -> int:
    passed = {
        name: getattr(options, name.replace("-", "_"))
        for name in ("platforms", "cache-dir", "cluster", "step-timeout", "jobs")
    }
    command = scons_command(
        "--watch",
        *(f"--{name}={value}" for name, value in passed.items() if value),
        *(f"--param={param}" for param in options.param),
        *(["--explain"] if options.explain else []),
        *options.targets,
    )
    # A shell starts a background job with SIGINT ignored. The build would inherit that, and could not be stopped.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        while True:
            started = time.time_ns()
            status = _run_to_end(command)
            if status == 0:
                raise ForgelineError("the SConstruct does not use forgeline_rules")
            if status != READ_AGAIN_STATUS:
                poller = Poller()
                poller.add(_possible_build_files(find_root()), read_since=started)
                print("Failed. Watching for changes ...", flush=True)
                poller.wait()
    except KeyboardInterrupt:
        return _INTERRUPTED_STATUS


def _run_to_end(command: list[str]) -> int:
    # In a session of its own, so that it gets one interrupt, from here, and not a second from the terminal.
    build = subprocess.Popen(command, start_new_session=True)
    try:
        return build.wait()
    except KeyboardInterrupt:
        build.send_signal(signal.SIGINT)
        build.wait()
        raise


def _possible_build_files(root: Path) -> Iterator[str]:
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "__")) and name != "build"]
        is_environment = "pyvenv.cfg" in names
        if is_environment:
            subfolders.clear()
        wanted = (name for name in names if name.endswith(("SConscript", ".py", ".toml", *BUILD_FILES)))
        yield from (os.path.join(folder, name) for name in wanted)
        if folder != str(root):  # A failing scons still writes to the root.
            yield folder
