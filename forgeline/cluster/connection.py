"""A client of a Dask scheduler, with its faults put into the user's terms."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from distributed import Client, Future

from forgeline.cluster.worker import CONNECT_SECONDS, perform
from forgeline.contract.errors import ForgelineError

_ROSTER_LIFE = 1.0


class Member(NamedTuple):
    name: str
    slots: int
    resources: Mapping[str, float]


class Connection:
    def __init__(self, address: str) -> None:
        self.address = address
        # Dask logs each lost connection with a traceback; the errors here say the same in a line.
        for log in map(logging.getLogger, ("distributed", "distributed.client", "tornado", "tornado.application")):
            log.handlers, log.propagate = [logging.NullHandler()], False
        try:
            # It takes its TLS settings from Dask's own configuration.
            self._client: Any = Client(address, timeout=CONNECT_SECONDS, set_as_default=False, name="forgeline")
        except Exception as error:
            raise ForgelineError(
                f"cannot reach the cluster at {address}: {error}; start it with `dask scheduler`, or omit --cluster"
            ) from None
        self._lock = threading.Lock()
        self._roster: list[Member] = []
        self._asked = float("-inf")

    def members(self) -> list[Member]:
        with self._lock:
            if time.monotonic() - self._asked > _ROSTER_LIFE:
                self._roster, self._asked = self._ask_for_members(), time.monotonic()
            return self._roster

    def submit(self, request: bytes, resources: Collection[str]) -> Future:
        """The job and its result travel as bytes, so the scheduler never needs our classes to agree with its own."""
        try:
            future: Future = self._client.submit(perform, request, resources=dict.fromkeys(resources, 1), pure=False)
        except Exception:
            raise self.lost() from None
        return future

    def lost(self) -> ForgelineError:
        return ForgelineError(f"the cluster at {self.address} has gone; start it again, or omit --cluster")

    def close(self) -> None:
        self._client.close(timeout=CONNECT_SECONDS)

    def _ask_for_members(self) -> list[Member]:
        try:
            ask = self._client.scheduler.identity
            workers = self._client.sync(ask, n_workers=-1, callback_timeout=6 * CONNECT_SECONDS)["workers"]
        except Exception:
            raise self.lost() from None
        return [Member(str(each["name"]), each["nthreads"], each["resources"]) for _, each in sorted(workers.items())]
