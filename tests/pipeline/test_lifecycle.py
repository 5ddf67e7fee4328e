"""Promote, rollback, retry and prune, and what happens when they and runs meet."""

import subprocess
import sys
from pathlib import Path

import pytest

import tidemill
from tests.project import QUICK, Listener, blobs
from tidemill.errors import DamageError, InputError, PassingError
from tidemill.pipeline import committing, overview
from tidemill.pipeline.lifecycle import promote, retry, rollback
from tidemill.pipeline.pruning import prune
from tidemill.store.groups import write_group

UNTRAINED = QUICK | {"training.epochs": 1, "training.learning_rate": 1e-7}


def make_versions(project, count):
    for number in range(len(project.ledger().versions) + 1, count + 1):
        project.deliver(f"{number}.csv", blobs(500, number))
        assert project.train().version == number


def files(project, kind):
    return [Path(each["file"]).name for each in overview.status(project.ledger())[kind]]


def before(stage, action):
    return Listener(on_stage=lambda name: name == stage and action())


def test_rollback_holds_the_files_learned_since_until_they_are_retried(project):
    make_versions(project, 3)
    rollback(project.ledger(), 1)
    assert tidemill.load(project.config_path).version == 1
    assert files(project, "held") == ["2.csv", "3.csv"]
    assert project.train().outcome == "nothing-new"
    with pytest.raises(InputError, match=r"1\.csv is not held"):
        retry(project.ledger(), ["1.csv"])

    retry(project.ledger(), ["3.csv"])
    assert (files(project, "held"), files(project, "pending")) == (["2.csv"], ["3.csv"])
    outcome = project.train()
    assert (outcome.version, outcome.parent, outcome.new_rows) == (4, 1, 500)

    with pytest.raises(InputError, match="no version 9"):
        rollback(project.ledger(), 9)
    promote(project.ledger(), 2)
    assert (files(project, "held"), files(project, "pending")) == ([], ["3.csv"])


def test_promote_overrules_the_gate(project):
    make_versions(project, 1)
    project.deliver("2.csv", blobs(2000, 5))
    assert project.train(UNTRAINED, fresh=True).outcome == "rejected"
    with pytest.raises(InputError, match="tidemill promote"):
        rollback(project.ledger(), 2)
    promote(project.ledger(), 2)
    assert tidemill.load(project.config_path).version == 2
    assert files(project, "held") == files(project, "pending") == []


def test_a_damaged_version_does_not_go_live(project):
    make_versions(project, 2)
    project.store.delete([f"{project.ledger().versions[1].snapshot}/weights.0.bias/c.0"])
    with pytest.raises(DamageError, match=r"weights\.0\.bias"):
        rollback(project.ledger(), 1)
    assert project.ledger().live == 2


def test_of_two_runs_on_one_parent_only_one_commits(project):
    make_versions(project, 1)
    project.deliver("2.csv", blobs(500, 2))
    with pytest.raises(PassingError, match="Another run changed the store first"):
        project.train(progress=before("commit", project.train))
    assert [(each.number, each.parent) for each in project.ledger().versions.values()] == [(1, None), (2, 1)]
    assert prune(project.ledger(), keep=9) == {}


def test_a_run_does_not_undo_a_rollback_made_while_it_trained(project):
    make_versions(project, 2)
    project.deliver("3.csv", blobs(500, 3))
    with pytest.raises(PassingError, match="version 1 is live"):
        project.train(progress=before("commit", lambda: rollback(project.ledger(), 1)))
    outcome = project.train()
    assert (outcome.version, outcome.parent, outcome.new_rows) == (3, 1, 500)


def test_prune_frees_old_snapshots_and_orphans_and_keeps_the_live_version_and_all_rows(project):
    make_versions(project, 4)
    rollback(project.ledger(), 1)
    write_group(project.store, "segments/20250101T000000-0123456789ab", {}, {})
    versions = project.ledger().versions
    everything = project.store.list("")
    planned = prune(project.ledger(), keep=1, dry_run=True)
    assert set(planned) == {
        versions[2].snapshot,
        versions[3].snapshot,
        "segments/20250101T000000-0123456789ab",
    }
    assert project.store.list("") == everything

    assert prune(project.ledger(), keep=1) == planned
    assert not any(project.store.list(name) for name in planned)
    assert [each["pruned"] for each in overview.versions(project.ledger())] == [False, True, True, False]
    with pytest.raises(InputError, match="Version 2 was pruned"):
        promote(project.ledger(), 2)
    retry(project.ledger())
    assert project.train().new_rows == 1500


def test_prune_spares_what_a_running_job_has_written(project, monkeypatch):
    make_versions(project, 2)
    project.deliver("3.csv", blobs(500, 3))
    freed, write = [], committing.write_snapshot

    def write_and_prune(store, snapshot):
        name = write(store, snapshot)
        freed.extend(prune(project.ledger(), keep=0))
        return name

    monkeypatch.setattr(committing, "write_snapshot", write_and_prune)
    assert project.train().version == tidemill.load(project.config_path).version == 3
    assert freed == [project.ledger().versions[1].snapshot]


def test_a_dead_runs_marker_spares_nothing(project):
    make_versions(project, 1)
    mark = "import os, sys; from tidemill.store import markers, open_store\n"
    mark += "with markers.marked(open_store(sys.argv[1])): os._exit(0)"
    subprocess.run([sys.executable, "-c", mark, project.store.location], check=True)
    write_group(project.store, "snapshots/20250101T000000-0123456789ab", {}, {})
    assert project.store.list("runs")
    assert list(prune(project.ledger(), keep=5)) == ["snapshots/20250101T000000-0123456789ab"]
    assert not project.store.list("runs")


def test_one_can_roll_back_to_a_version_that_was_promoted_by_hand(project):
    make_versions(project, 1)
    for number in (2, 3):
        project.deliver(f"{number}.csv", blobs(3000, number))
        outcome = project.train(UNTRAINED, fresh=True) if number == 2 else project.train()
        assert number == 3 or outcome.outcome == "rejected"
        promote(project.ledger(), number)
    rollback(project.ledger(), 2)
    assert (project.ledger().live, files(project, "held")) == (2, ["3.csv"])
