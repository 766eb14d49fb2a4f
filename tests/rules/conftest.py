import pytest

from tests.support.project import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    """An option that spares tests which link generators from each compiling the runtime."""
    return f"--cache-dir={tmp_path_factory.mktemp('cache')}"
