"""A real Dask scheduler and `forgeline worker` processes, on loopback."""

import json
import os
import signal
import sys

from tests.support.project import FORGELINE, Project, finish, wait_until


class Cluster:
    def __init__(self, folder, protocol="tcp", variables=()):
        self._home = Project(folder)
        self._home.variables |= dict(variables)
        self._processes = []
        described = self._home / "scheduler.json"
        self.scheduler = self._start(
            *(sys.executable, "-m", "distributed.cli.dask_scheduler", f"--protocol={protocol}", "--host=127.0.0.1"),
            *("--port=0", "--no-dashboard", "--dashboard-address=127.0.0.1:0", f"--scheduler-file={described}"),
            DASK_LOGGING__DISTRIBUTED="error",
        )
        wait_until(lambda: described.exists() and described.read_text().rstrip().endswith("}"))
        self.address = json.loads(described.read_text())["address"]

    def workers(self, *names, **variables):
        """Start them, each with one slot, and wait until all have joined."""
        command = (*FORGELINE, "worker", self.address, "--jobs=1", "--host=127.0.0.1")
        started = [self._start(*command, f"--name={name}", **variables) for name in names]
        for worker in started:
            assert worker.stdout.readline().startswith("Serving"), finish(worker, None)
        return started

    def _start(self, *command, **variables):
        usual = self._home.variables
        self._home.variables = usual | variables
        self._processes.append(self._home.start(*command))
        self._home.variables = usual
        return self._processes[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
