"""Runs that are killed, disks that fill up, and stores that rot."""

import json
import pickle
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import tidemill
from tests.project import COMMAND, QUICK, ROOT, Listener, Project, blobs, held_out, unshared
from tidemill.cluster.threads import ThreadProcessGroup
from tidemill.errors import DamageError
from tidemill.pipeline import overview
from tidemill.pipeline.pruning import prune
from tidemill.training import checkpoints

# Three epochs in four legs, so that no leg ends with an epoch.
SETTINGS = {"model.layers": [{"dense": 16}, "relu", {"dropout": 0.1}], "training.epochs": 3}


class StopError(Exception):
    pass


def stop_after(steps):
    def on_leg(step, total):
        if step >= steps:
            raise StopError

    return Listener(on_leg)


@pytest.fixture(scope="module")
def history(tmp_path_factory, shared_cluster):
    """A store at version 1, and the weights that an undisturbed run makes of two more files."""
    project = Project(tmp_path_factory.mktemp("history"), shared_cluster.access)
    project.deliver("a.csv", blobs(2000, 0))
    project.train(SETTINGS)
    shutil.copytree(project.store.location, first := project.folder / "first")
    deliver_more(project)
    return first, project.train(SETTINGS).weights_sha256


@pytest.fixture
def eager_checkpoints(monkeypatch):
    monkeypatch.setattr(checkpoints, "_SHORTEST_INTERVAL", 0)
    monkeypatch.setattr(checkpoints, "_MOST_TIME_SPENT", float("inf"))


def deliver_more(project):
    project.deliver("b.csv", blobs(700, 1))
    project.deliver("c.csv", blobs(700, 2))


def at_version_one(project, history):
    shutil.copytree(history[0], project.store.location, dirs_exist_ok=True)
    deliver_more(project)


@pytest.mark.parametrize(
    ("moment", "resumes"),
    [
        ("before delivery 1", False),
        ("before delivery 2", False),
        ("between legs", True),
        ("amid checkpoints", True),
        ("amid snapshots", True),
        ("before the commit", True),
        ("after the commit", False),
    ],
)
def test_after_a_kill_a_rerun_ends_with_the_weights_of_an_undisturbed_run(project, history, moment, resumes):
    at_version_one(project, history)
    arguments = pickle.dumps((moment, project.config(SETTINGS), project.workers))
    killed = subprocess.run([sys.executable, "-m", "tests.pipeline.dying"], input=arguments, cwd=ROOT)
    assert killed.returncode == -signal.SIGKILL
    assert tidemill.load(project.config_path).version == 1 + (moment == "after the commit")
    assert overview.status(project.ledger())["interrupted"] == resumes
    prune(project.ledger(), keep=5)

    outcome = project.train(SETTINGS)
    assert (outcome.version, outcome.weights_sha256) == (2, history[1])
    assert ("Resuming from the checkpoint" in project.said) == resumes
    assert sum(delivery.rows for delivery in project.ledger().active()) == 3400
    assert not project.store.list("checkpoints")


@pytest.mark.slow
def test_a_run_under_the_stopping_rule_resumes_to_the_same_weights(project, eager_checkpoints):
    twin = project.sibling("twin")
    for each in (project, twin):
        each.deliver("a.csv", blobs(600, 0, spread=1.2))
    whole = twin.train({"model.hidden": [8]})
    with pytest.raises(StopError):
        project.train({"model.hidden": [8]}, progress=stop_after(whole.steps * 0.6))
    resumed = project.train({"model.hidden": [8]})
    assert "Resuming from the checkpoint" in project.said
    assert (resumed.steps, resumed.weights_sha256) == (whole.steps, whole.weights_sha256)


def test_an_interrupted_run_is_finished_before_a_file_that_came_since(project, history, eager_checkpoints):
    at_version_one(project, history)
    with pytest.raises(StopError):
        project.train(SETTINGS, progress=stop_after(1))
    project.deliver("d.csv", blobs(300, 3))
    assert project.train(SETTINGS).weights_sha256 == history[1]
    assert project.train(SETTINGS).new_rows == 300


def test_a_resumed_run_counts_the_seconds_of_all_its_steps(project, eager_checkpoints, monkeypatch):
    def taking_a_second(*arguments):
        return replace(run_leg(*arguments), seconds=1.0, overhead=0.0)

    run_leg, legs = ThreadProcessGroup.run_leg, []
    monkeypatch.setattr(ThreadProcessGroup, "run_leg", taking_a_second)
    project.deliver("a.csv", blobs(600, 0))
    with pytest.raises(StopError):
        project.train(SETTINGS, progress=stop_after(1))
    outcome = project.train(SETTINGS, progress=Listener(lambda step, _: legs.append(step)))
    assert outcome.train_seconds == 1 + len(legs)
    rows = 3 * (600 - held_out(project, project.ledger().active()))
    assert outcome.samples_per_second == pytest.approx(rows / outcome.train_seconds)


def test_a_changed_setting_does_not_resume_another_plans_checkpoint(project, history, eager_checkpoints):
    at_version_one(project, history)
    with pytest.raises(StopError):
        project.train(SETTINGS | {"training.learning_rate": 0.2}, progress=stop_after(1))
    assert project.train(SETTINGS).weights_sha256 == history[1]


@pytest.mark.slow
def test_a_full_disk_loses_nothing_committed(project, history):
    deliver_more(project)
    done = subprocess.run(
        [*unshared("mount"), sys.executable, "-m", "tests.pipeline.filling"],
        input=pickle.dumps((history[0], project.config(SETTINGS))),
        stdout=subprocess.PIPE,
        cwd=ROOT,
        check=True,
    )
    failures, weights = json.loads(done.stdout)
    assert all("No space left" in each and "Nothing committed is lost" in each for each in failures)
    first, *later = (re.search(r"job\.store/(\w+)", each)[1] for each in failures)
    # The run's marker comes first, and begins as a draft.
    assert first == "drafts" and {"segments", "checkpoints"} <= set(later)
    assert weights == history[1]


PRUNING_A_FULL_DISK = """
mkdir disk && mount -t tmpfs -o size=2m tmpfs disk && cp -r job.store disk/
cat /dev/zero > disk/ballast 2> /dev/null
"$@" prune disk/job.store --keep 0 --json && "$@" predict disk/job.store incoming/0.csv -o out.csv > /dev/null
"""


def test_prune_frees_a_disk_that_has_no_byte_left(project):
    for number in range(2):
        project.deliver(f"{number}.csv", blobs(300, number))
        project.train()
    command = [*unshared("mount"), "sh", "-c", PRUNING_A_FULL_DISK, "sh", *COMMAND]
    done = subprocess.run(command, cwd=project.folder, stdout=subprocess.PIPE, check=True)
    assert list(json.loads(done.stdout)["groups"]) == [project.ledger().versions[1].snapshot]


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 4
    path.write_bytes(data)


@pytest.mark.parametrize("harm", [flip, Path.unlink])
@pytest.mark.parametrize(
    "pattern", ["segments/*/numbers/c.*", "snapshots/*/weights.0.weight/c.*", "log/0000000000.json"]
)
def test_a_flipped_byte_or_a_deleted_file_is_an_error_that_names_it(project, history, pattern, harm):
    at_version_one(project, history)
    (victim,) = Path(project.store.location).glob(pattern)
    intact = victim.read_bytes()
    harm(victim)
    with pytest.raises(DamageError, match=re.escape(str(victim))):
        project.train(SETTINGS)
    victim.write_bytes(intact)
    assert project.train(SETTINGS).weights_sha256 == history[1]


def test_a_store_can_be_moved(project):
    project.deliver("a.csv", blobs(500, 0))
    project.train()
    shutil.move(project.store.location, moved := project.folder / "elsewhere")
    project.deliver("b.csv", blobs(300, 1))
    outcome = project.train(QUICK | {"store": str(moved)})
    assert (outcome.parent, outcome.new_rows) == (1, 300)
