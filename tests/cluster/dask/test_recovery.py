"""Workers come, die and freeze in the middle of a run, and the weights stay those of an undisturbed one."""

import os
import signal
import threading
from itertools import count

import pytest
from distributed import WorkerPlugin

from tests.cluster.faults import JOB, MIDDLE, Trap, resize, wait_until
from tests.project import Listener, blobs, customers
from tidemill.cluster.dask.executor import DaskExecutor
from tidemill.config.cluster import ClusterConfig
from tidemill.errors import PassingError
from tidemill.training import checkpoints
from tidemill.training.trainer import Trainer

ROLES = {"coordinator": 0, "follower": 5}


def assert_fired_inside_a_leg(trap, outcome, workers):
    start, stop = trap.fired["leg"]
    assert 0 < start <= trap.fired["step"] < stop < outcome.steps
    assert trap.computing == workers


def once_past(step, action):
    """A listener that acts between two legs, and notes at which step."""

    def on_leg(done, total):
        if step <= done < total and listener.acted_at is None:
            listener.acted_at = done
            action()

    listener = Listener(on_leg)
    listener.acted_at = None
    return listener


@pytest.mark.parametrize("role", ROLES)
def test_a_killed_worker_costs_one_leg(job, client, undisturbed, tmp_path, role):
    trap, legs = Trap(tmp_path / "trap"), []
    client.run(trap.at_step, MIDDLE, ROLES[role])
    outcome = job.train(JOB, progress=Listener(lambda step, _: legs.append(step)))
    assert_fired_inside_a_leg(trap, outcome, workers=3)
    assert (outcome.weights_sha256, outcome.recoveries) == (undisturbed, 1)
    assert f"Lost worker {trap.fired['worker']}" in job.said
    assert legs == sorted(set(legs))


@pytest.mark.parametrize("role", ROLES)
def test_a_worker_killed_as_it_scores_a_check_changes_nothing(job, client, tmp_path, role):
    """The default net stops on a plateau, so a check that was lost or counted twice would show in its steps."""

    def train(name):
        (project := job.sibling(name)).deliver("a.csv", customers(20_000, 0))
        return project.train({"training.shards": 4})

    expected, trap = train("undisturbed"), Trap(tmp_path / "trap")
    client.run(trap.in_check, 3, role == "coordinator")
    outcome = train("disturbed")
    assert (trap.fired["check"], outcome.recoveries) == (3, 1)
    assert (outcome.weights_sha256, outcome.steps) == (expected.weights_sha256, expected.steps)


def test_replicas_survive_the_death_of_their_coordinator(job, client, tmp_path):
    settings, trap = JOB | {"training.local_steps": 8}, Trap(tmp_path / "trap")
    reference = job.sibling("reference")
    reference.deliver("a.csv", (job.incoming / "a.csv").read_text())
    expected = reference.train(settings | {"training.epochs": 96})
    client.run(trap.at_step, expected.steps // 2 + 3, 0)
    outcome = job.train(settings | {"training.epochs": 96})
    assert trap.computing == 3
    assert (outcome.weights_sha256, outcome.recoveries) == (expected.weights_sha256, 1)


@pytest.mark.slow
@pytest.mark.parametrize("role", ROLES)
def test_a_frozen_worker_costs_one_leg_and_is_used_again_once_it_thaws(
    job, client, undisturbed, tmp_path, role
):
    trap = Trap(tmp_path / "trap", signal.SIGSTOP)
    client.run(trap.at_step, MIDDLE, ROLES[role])

    def thaw():
        os.kill(trap.fired["process"], signal.SIGCONT)
        heard = client.scheduler_info()["workers"][trap.fired["worker"]]["last_seen"]
        wait_until(lambda: client.scheduler_info()["workers"][trap.fired["worker"]]["last_seen"] > heard)

    listener = once_past(MIDDLE + 1, thaw)
    outcome = job.train(JOB, progress=listener)
    assert_fired_inside_a_leg(trap, outcome, workers=3)
    assert listener.acted_at
    assert (outcome.weights_sha256, outcome.recoveries) == (undisturbed, 1)


def test_scaling_from_two_to_none_to_three_changes_nothing(job, cluster, client, undisturbed, tmp_path):
    resize(cluster, 2)
    before, witness = set(client.nthreads()), Trap(tmp_path / "trap")
    client.run(witness.at_step, 10, None)
    listener = once_past(100, lambda: resize(cluster, 0))

    def refill():
        wait_until(lambda: any("No workers" in line for line in listener.said))
        cluster.scale(3)

    def on_leg(done, total, scale_down=listener._on_leg):
        if listener.acted_at:
            resize(cluster, 3)
        scale_down(done, total)

    listener._on_leg = on_leg
    (thread := threading.Thread(target=refill)).start()
    outcome = job.train(JOB, progress=listener)
    thread.join()
    assert witness.computing == 2
    assert 0 < listener.acted_at < outcome.steps
    assert len(outcome.rows_read.keys() - before) == outcome.workers == 3
    assert outcome.weights_sha256 == undisturbed


def test_a_worker_that_joins_computes_from_the_next_leg(job, cluster, client, undisturbed, tmp_path):
    resize(cluster, 1)
    witness = Trap(tmp_path / "trap")

    def join():
        resize(cluster, 3)
        client.run(witness.at_step, listener.acted_at + 2, None)

    listener = once_past(100, join)
    outcome = job.train(JOB, progress=listener)
    assert witness.computing == 3
    assert job.said.count("has joined") == 2
    assert (outcome.weights_sha256, outcome.recoveries) == (undisturbed, 0)


def test_a_run_left_without_workers_fails_after_the_stated_time_and_then_resumes(
    job, cluster, undisturbed, monkeypatch
):
    monkeypatch.setattr(checkpoints, "_SHORTEST_INTERVAL", 0)
    with pytest.raises(PassingError, match=r"No worker came in 0\.3 s \(cluster\.wait_seconds\).*resume"):
        job.train(JOB | {"cluster.wait_seconds": 0.3}, progress=once_past(MIDDLE, lambda: resize(cluster, 0)))
    assert not job.ledger().versions
    resize(cluster, 1)
    assert job.train(JOB).weights_sha256 == undisturbed
    assert "Resuming from the checkpoint" in job.said


class Poison(WorkerPlugin):
    """Every worker, new ones included, dies when it coordinates."""

    name = "poison"

    def setup(self, worker):
        self.sound = sound = Trainer.advance
        Trainer.advance = lambda trainer, leg: sound(trainer, leg) if trainer.shards.start else os._exit(1)

    def teardown(self, worker):
        Trainer.advance = self.sound


def test_a_leg_that_always_kills_its_worker_ends_the_run_with_the_reason(job, client):
    client.register_plugin(Poison())
    try:
        with pytest.raises(PassingError, match=r"same train task lost its worker 4 times.*out of memory"):
            job.train(JOB)
    finally:
        client.unregister_worker_plugin(Poison.name)
    assert not job.ledger().versions


@pytest.mark.parametrize("task", ["ingest", "evaluate", "setup", "compile"])
def test_a_worker_killed_outside_the_legs_changes_nothing(job, client, undisturbed, tmp_path, task):
    trap = Trap(tmp_path / "trap")
    client.run(trap.in_task, task)
    outcome = job.train(JOB)
    assert trap.fired["task"] == task
    assert (outcome.weights_sha256, outcome.recoveries, outcome.new_rows) == (undisturbed, 1, 2000)


@pytest.mark.slow
def test_a_worker_that_freezes_during_ingest_is_passed_over(job, client, tmp_path):
    trap = Trap(tmp_path / "trap", signal.SIGSTOP)
    job.deliver("b.csv", blobs(500, 1))
    client.run(trap.in_task, "ingest")
    try:
        assert job.ingest().new_rows == 2500
    finally:
        os.kill(trap.fired["process"], signal.SIGCONT)
    assert f"Lost worker {trap.fired['worker']}" in job.said


def test_a_stream_keeps_its_order_and_its_bound_when_a_worker_is_killed(job, client, tmp_path):
    trap, items = Trap(tmp_path / "trap"), count()
    client.run(trap.in_task, "predict", 2)
    executor = DaskExecutor(client, ClusterConfig(device="cpu"), job.store, None, Listener())
    results = executor.stream("predict", abs, items)
    assert [next(results) for _ in range(30)] == list(range(30))
    results.close()
    assert (trap.fired["task"], executor.recoveries) == ("predict", 1)
    assert next(items) <= 40
