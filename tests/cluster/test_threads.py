"""Threads of this process give the weights of Dask's workers, and leave the process as they found it."""

import subprocess
import sys
import threading

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from tests.cluster.faults import JOB, MIDDLE, ROWS
from tests.project import ROOT, blobs
from tidemill.errors import TidemillError
from tidemill.training.feed import Feed

WITHOUT_DASK = """
import sys
from tests.project import Project, blobs
project = Project(sys.argv[1])
project.deliver("a.csv", blobs(300, 0))
assert project.ingest().new_rows == 300
assert project.train().outcome == "promoted"
assert not {"dask", "distributed"} & sys.modules.keys()
"""


@pytest.fixture
def project(project):
    project.deliver("a.csv", blobs(ROWS, 0))
    return project


@pytest.mark.parametrize("workers", [1, 4])
def test_threads_give_the_weights_of_dask_workers(project, undisturbed, workers):
    outcome = project.train(JOB | {"cluster.workers": workers})
    assert (outcome.weights_sha256, outcome.workers) == (undisturbed, workers)


def test_a_whole_run_needs_no_dask(tmp_path):
    subprocess.run([sys.executable, "-c", WITHOUT_DASK, tmp_path], cwd=ROOT, check=True)


def test_the_threads_of_blas_are_left_as_they_were(project):
    with threadpool_limits(3):
        project.train(JOB | {"cluster.workers": 3, "cluster.kernels": "reference"})
        assert {each["num_threads"] for each in threadpool_info()} == {3}


@pytest.mark.parametrize(
    ("shard", "fault", "seen"), [(0, KeyboardInterrupt, KeyboardInterrupt), (5, MemoryError, TidemillError)]
)
def test_a_fault_in_one_thread_ends_them_all(project, monkeypatch, shard, fault, seen):
    sound = Feed.batches

    def batches(feed, start, stop):
        for step, batch in enumerate(sound(feed, start, stop), start):
            if step == MIDDLE and shard in feed._shards:
                raise fault
            yield batch

    monkeypatch.setattr(Feed, "batches", batches)
    with pytest.raises(seen):
        project.train(JOB | {"cluster.workers": 3})
    assert not [each for each in threading.enumerate() if each.name.startswith("tidemill-worker")]
