"""A store that release 0.1.0 wrote opens whole. Never write the fixture again: add one for each new format.

It has generated rows. Version 2 is live, version 3 was rejected and its file is held, and one file is pending.
"""

import json
import shutil
from contextlib import suppress

import numpy as np
import pytest

import tidemill
from tests.project import ROOT, csv
from tests.store.killing import Killed, die_at_write
from tidemill.pipeline import overview
from tidemill.pipeline.lifecycle import retry
from tidemill.pipeline.pruning import prune
from tidemill.pipeline.verifying import check
from tidemill.progress import Progress
from tidemill.store.groups import Group
from tidemill.store.names import unique_name
from tidemill.store.sealed import read_sealed, seal
from tidemill.versions.snapshot import read_snapshot, write_snapshot
from tidemill_flows.report.rendering import as_page

FIXTURE = ROOT / "tests/fixtures/format-1"
SETTINGS = {"model.hidden": [8], "training.epochs": 10, "data.ignore": ["id"], "data.max_bad_rows": 1}


@pytest.fixture
def old(project):
    shutil.copytree(FIXTURE / "store", project.store.location)
    return project


def test_every_version_has_its_weights_and_gives_its_answers(old):
    ledger, expected = old.ledger(), json.loads((FIXTURE / "answers.json").read_text())
    assert (ledger.live, len(ledger.held()), len(ledger.pending())) == (2, 1, 1)
    assert [each.outcome for each in ledger.versions.values()] == ["promoted", "promoted", "rejected"]
    for version, shares in zip(ledger.versions.values(), expected["probabilities"], strict=True):
        assert (
            read_snapshot(old.store, version.snapshot).weights_sha256() == version.details["weights_sha256"]
        )
        model = tidemill.load(old.store.location, version.number)
        np.testing.assert_allclose(model.predict_proba(expected["rows"]), shares, atol=1e-5)
        assert "Confusion" in as_page(ledger, version.number)


def test_it_knows_its_files_and_retrains_on_its_stored_rows(old):
    shutil.copy(FIXTURE / "first.csv", old.incoming / "renamed.csv")
    old.deliver("late.csv", csv([(900, 1.5, "red", "2025-03-01", "high")], "id,size,colour,day,label"))
    outcome = old.train(SETTINGS)
    assert "Skipped" in old.said
    assert (outcome.outcome, outcome.version, outcome.parent, outcome.new_rows) == ("promoted", 4, 2, 101)
    assert outcome.replayed_rows > 0 and outcome.metrics["accuracy"] > 0.85

    assert len(prune(old.ledger(), keep=0)) == 3
    retry(old.ledger())
    assert old.train(SETTINGS, fresh=True).new_rows == sum(each.rows for each in old.ledger().active())


def test_a_correction_replaces_every_copy_that_the_release_stored_of_its_row(old):
    entry = read_sealed(old.store, "log/0000000000.json")
    (segment,) = entry["delivery"]["segments"]
    shutil.copytree(old.store.path(segment["name"]), old.store.path(name := unique_name("segments")))
    entry["delivery"] |= {"number": 7, "digest": "other", "segments": [segment | {"name": name}]}
    old.store.put("log/0000000007.json", json.dumps(seal(entry)).encode())
    header, *lines = (FIXTURE / "first.csv").read_text().splitlines(keepends=True)
    changed = [line.replace("low", "high") for line in lines[:100]]
    old.deliver("all.csv", "".join([header, *changed, *lines[100:]]))
    corrections = old.ingest(SETTINGS).corrected_rows
    assert corrections == len(set(changed) - set(lines)) > 0
    assert overview.status(old.ledger())["rows"] == 1800 - corrections


def test_a_snapshot_is_written_with_the_keys_that_the_release_wrote(old):
    name = old.ledger().version(2).snapshot
    released = Group(old.store, name)
    again = Group(old.store, write_snapshot(old.store, read_snapshot(old.store, name)))
    assert set(again.names) == set(released.names)
    assert again.attributes.keys() >= released.attributes.keys()
    network, known = again.attributes["network"], released.attributes["network"]
    network["entries"] = [entry[:4] for entry in network["entries"]]
    assert {key: network[key] for key in known} == known


@pytest.mark.slow
def test_its_rows_are_not_stored_again_wherever_the_first_run_is_killed(project):
    header, *lines = (FIXTURE / "first.csv").read_text().splitlines(keepends=True)
    project.deliver("all.csv", "".join([header, *lines[::-1], "900,1.5,red,2025-03-01,high\n"]))
    for writes in range(0, 1000, 17):
        shutil.rmtree(project.store.location, ignore_errors=True)
        shutil.copytree(FIXTURE / "store", project.store.location)
        with pytest.MonkeyPatch.context() as patch, suppress(Killed):
            die_at_write(patch, writes)
            project.ingest(SETTINGS)
            break
        assert tidemill.load(project.store.location).version == 2
        project.ingest(SETTINGS)
        assert overview.status(project.ledger())["rows"] == 1301
    assert writes > 50
    assert check(project.store, "job.toml", Progress()).faults == []
