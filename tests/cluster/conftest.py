"""Clusters that a test may harm, and the weights that its job gives when nothing goes wrong."""

import pytest

from tests.cluster.faults import JOB, ROWS, disarm, resize
from tests.cluster.fleet import Fleet
from tests.project import Project, blobs
from tidemill.cluster.dask.connection import connect
from tidemill.cluster.dask.embedded import EmbeddedCluster
from tidemill.config.cluster import ClusterConfig


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory, shared_cluster):
    project = Project(tmp_path_factory.mktemp("undisturbed"), shared_cluster.access)
    project.deliver("a.csv", blobs(ROWS, 0))
    outcome = project.train(JOB)
    assert outcome.recoveries == 0
    return outcome.weights_sha256


@pytest.fixture(scope="module")
def cluster():
    """Embedded workers, each of which is replaced if it dies."""
    with EmbeddedCluster(ClusterConfig(workers=3, device="cpu")) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    """Whatever the last test did, there are three sound workers."""
    with connect(ClusterConfig(), cluster.access) as client:
        resize(cluster, 3)
        client.run(disarm)
        yield client


@pytest.fixture
def job(tmp_path, cluster, client):
    project = Project(tmp_path / "job", cluster.access)
    project.deliver("a.csv", blobs(ROWS, 0))
    return project


@pytest.fixture
def fleet(tmp_path):
    with Fleet(tmp_path / "fleet") as fleet:
        yield fleet
