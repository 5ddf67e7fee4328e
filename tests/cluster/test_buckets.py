"""A store and sample files in a real MinIO."""

import re
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import tidemill
from tests.cluster.faults import JOB, ROWS
from tests.cluster.fleet import BUCKET, CREDENTIALS, Fleet
from tests.project import Project, blobs, csv
from tidemill.cluster.dask.embedded import EmbeddedCluster
from tidemill.config.cluster import ClusterConfig
from tidemill.errors import DamageError, PassingError
from tidemill.pipeline.lifecycle import rollback
from tidemill.pipeline.pruning import prune
from tidemill.store import open_store
from tidemill.store.log import Log


@pytest.fixture(scope="module")
def access(tmp_path_factory):
    """To workers that know where MinIO is, as this process does."""
    with Fleet(tmp_path_factory.mktemp("minio")) as fleet, pytest.MonkeyPatch.context() as patch:
        for name, value in fleet.minio().items():
            patch.setenv(name, value)
        with EmbeddedCluster(ClusterConfig(workers=2, device="cpu")) as cluster:
            yield cluster.access


@pytest.fixture
def remote(tmp_path, access):
    """A project with nothing on disk but its config."""
    project, root = Project(tmp_path, access), f"s3://{BUCKET}/{uuid.uuid4().hex}"
    config = project.config_path.read_text().replace("incoming", f"{root}/incoming/")
    project.config_path.write_text(f'store = "{root}/store"\n{config}')
    project.store, project.bucket = open_store(f"{root}/store"), open_store(f"{root}/incoming")
    return project


def test_the_life_of_versions_in_a_bucket_is_as_in_a_folder(remote, undisturbed):
    remote.bucket.put("a.csv", csv(blobs(ROWS, 0)).encode())
    assert remote.train(JOB).weights_sha256 == undisturbed
    remote.bucket.put("copy.csv", csv(blobs(ROWS, 0)).encode())
    assert remote.train(JOB).outcome == "nothing-new"
    remote.bucket.put("a.csv", csv(blobs(ROWS, 0) + blobs(300, 1)).encode())
    second = remote.train(JOB)
    assert (second.version, second.parent, second.new_rows) == (2, 1, 300)

    rollback(remote.ledger(), 1)
    assert list(prune(remote.ledger(), keep=0)) == [remote.ledger().versions[2].snapshot]
    rows = blobs(5, 2)
    predicted = tidemill.load(remote.store.location).predict([row[:2] for row in rows])
    assert predicted.tolist() == [row[2] for row in rows]
    stored = b"".join(remote.store.get(each.key) for each in remote.store.list(""))
    assert not any(secret.encode() in stored for secret in CREDENTIALS.values())

    (weights, _) = remote.store.list(f"{remote.ledger().versions[1].snapshot}/weights.0.bias")
    remote.store.delete([weights.key])
    with pytest.raises(DamageError, match=re.escape(remote.store.path(weights.key))):
        tidemill.load(remote.store.location)


def test_of_many_writers_of_one_log_entry_exactly_one_wins(remote):
    with ThreadPoolExecutor(8) as threads:
        for number in range(10):
            logs = [Log(remote.store) for _ in range(8)]
            assert [len(log.read_new()) for log in logs] == [number] * 8
            racing = [threads.submit(log.append, {"live": each}) for each, log in enumerate(logs)]
            (won,) = filter(None, (each.result() for each in racing))
            assert Log(remote.store).read_new()[number]["live"] == won["live"]


def test_a_missing_bucket_and_a_wrong_key_are_named(remote, monkeypatch):
    assert "has no bucket named absent" in remote.command("status", "s3://absent/store", status=2).stderr
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    said = remote.command("train", "job.toml", status=2).stderr
    assert "denied access" in said
    assert "not-the-secret" not in said


@pytest.mark.slow
def test_a_server_that_is_down_is_a_passing_fault(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint := f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(PassingError, match=f"no answer from {endpoint}"):
            Log(open_store(f"s3://{BUCKET}/store")).read_new()
