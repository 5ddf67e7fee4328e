"""A project folder that trains in this process, and one that trains on real Dask workers that the tests share."""

import signal

import pytest

from tests.project import Project
from tidemill.config.cluster import ClusterConfig

# A shell starts background jobs with Ctrl-C ignored, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """No test finds the developer's own `tidemill up`, Prefect server or bucket."""
    with pytest.MonkeyPatch.context() as patch:
        home = tmp_path_factory.mktemp("home")
        patch.setenv("TIDEMILL_HOME", str(home / "tidemill"))
        patch.setenv("PREFECT_HOME", str(home / "prefect"))
        patch.setenv("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
        patch.setenv("DO_NOT_TRACK", "1")
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        patch.delenv("PREFECT_API_URL", raising=False)
        yield


@pytest.fixture(scope="session")
def shared_cluster():
    from tidemill.cluster.dask.embedded import EmbeddedCluster

    with EmbeddedCluster(ClusterConfig(workers=2, device="cpu")) as cluster:
        yield cluster


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def on_dask(tmp_path, shared_cluster):
    return Project(tmp_path / "on-dask", shared_cluster.access)
