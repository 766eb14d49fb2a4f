"""The one way into `forgeline.cluster`. Its libraries are an extra, and take a second to import."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from forgeline.contract.errors import ForgelineError

if TYPE_CHECKING:
    from forgeline.cluster.executor import ClusterExecutor
    from forgeline.contract.executors import Executor
    from forgeline.contract.stores import Store


def require(package: str, user: str) -> None:
    if not importlib.util.find_spec(package):
        raise ForgelineError(f"{user} needs {package}; install it with: pip install 'forgeline[cluster]'")


def cluster_executor(
    address: str, local: Executor, warn: Callable[[str], None], interrupt: int | None = None
) -> ClusterExecutor:
    """Sends the jobs that can travel to a cluster, and the rest to `local`. It connects at the first such job."""
    require("distributed", "--cluster")
    from forgeline.cluster.executor import ClusterExecutor

    return ClusterExecutor(address, local, warn, interrupt)


def is_url(place: str) -> bool:
    return re.match(r"(\w+::)*[A-Za-z][\w+.-]*://", place) is not None


def remote_store(url: str) -> Store:
    require("fsspec", "a URL in --cache-dir")
    from forgeline.cluster.store import RemoteStore

    return RemoteStore(url)
