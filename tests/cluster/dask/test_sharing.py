"""What runs take of a cluster: a share of the rows for each worker, turns with other runs, and nothing afterwards."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

from tests.cluster.faults import JOB, MIDDLE, ROWS, wait_until
from tests.project import Listener, blobs, held_out
from tidemill.cluster.dask import holdings
from tidemill.training import loop
from tidemill_flows.services.clusters import wait_for_workers


def leftovers(client):
    tasks = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    held = client.run(lambda dask_worker: len(holdings._held) + dask_worker.state.executing_count)
    return tasks + sum(held.values())


def test_each_worker_reads_about_its_share_of_a_large_data_set(job):
    random = np.random.default_rng(0)
    x = random.integers(256, size=(60_000, 1024), dtype=np.uint8)
    (job.incoming / "a.csv").unlink()
    np.savez(job.incoming / "large.npz", x=x, y=random.integers(2, size=len(x)))
    settings = {"model.hidden": [], "training.epochs": 2, "training.shards": 3, "cluster.cache_mb": 0}
    outcome = job.train(settings)
    trained = 2 * (len(x) - held_out(job, job.ledger().active()))
    assert len(outcome.rows_read) == 3
    # Reading runs one shuffle buffer ahead, even at the end.
    assert all(1 / 3 <= rows / trained < 0.4 for rows in outcome.rows_read.values())


def test_runs_that_share_the_workers_take_turns_without_deadlock(job, undisturbed, monkeypatch):
    monkeypatch.setattr(loop, "_FEWEST_LEGS", 30)
    projects, together, order = [job.sibling(name) for name in "abc"], Barrier(3, timeout=120), []

    def train(project):
        project.deliver("a.csv", blobs(ROWS, 0))
        listener = Listener(lambda *_: order.append(project), lambda name: name == "fit" and together.wait())
        return project.train(JOB, progress=listener)

    with ThreadPoolExecutor(3) as threads:
        outcomes = list(threads.map(train, projects))
    assert {(each.weights_sha256, each.recoveries, each.workers) for each in outcomes} == {
        (undisturbed, 0, 3)
    }
    assert len(set(order[:30])) == 3


def test_an_interrupted_run_leaves_no_task_behind(job, client):
    def interrupt(step, _):
        if step > MIDDLE:
            assert leftovers(client)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        job.train(JOB, progress=Listener(interrupt))
    wait_until(lambda: not leftovers(client))


def test_scale_says_how_many_workers_the_running_job_can_use(job, cluster, client):
    told = []
    listener = Listener(lambda *_: told or told.append(wait_for_workers(cluster.access, 3)))
    job.train(JOB | {"training.shards": 2}, progress=listener)
    assert f"job on {job.store.location} can use up to 2" in told[0]
    assert "raise training.shards" in told[0]
    assert "1 of 3 workers stay idle" in job.said
    wait_until(lambda: wait_for_workers(cluster.access, 3) == "The cluster has 3 workers.")


def test_a_small_run_that_chose_its_own_shards_says_nothing_of_idle_workers(job):
    assert job.train({"model.hidden": [16], "training.epochs": 1}).workers < 3
    assert "idle" not in job.said
