"""Skip a test unless this machine has the tools that it needs."""

import shutil

import pytest

from forgeline.contract import tools
from forgeline.contract.catalog import Catalog
from forgeline.contract.errors import ForgelineError

QUIET_BROWSER = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync", "--no-proxy-server"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def program(*names):
    """The path of the first of these programs that is installed."""
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"needs {' or '.join(names)}")


def buildable(name, root=None):
    platform = Catalog(root).get(name)
    try:
        tools.identity(platform, platform.cc)
    except ForgelineError as error:
        pytest.skip(str(error))
    return platform


def runner(name, root=None):
    """The words that run one of the platform's programs."""
    try:
        return tools.runner(buildable(name, root))
    except ForgelineError as error:
        pytest.skip(str(error))
