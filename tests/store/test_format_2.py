"""A store of format 2 opens whole. Never write the fixture again: add one for each new format.

It has generated rows with a key, and the default net for a table. A second export repeated the first and corrected
five of its rows. Version 2 is live, one file is held and one is pending.
"""

import json
import shutil

import numpy as np
import pytest

import tidemill
from tests.project import ROOT
from tidemill.pipeline import overview
from tidemill.pipeline.verifying import check
from tidemill.progress import Progress
from tidemill.versions.snapshot import read_snapshot

FIXTURE = ROOT / "tests/fixtures/format-2"
SETTINGS = {"data.target": "label", "data.key": ["id"], "model.members": 2, "model.width": 8}


@pytest.fixture
def old(project):
    shutil.copytree(FIXTURE / "store", project.store.location)
    return project


def test_it_is_sound_and_every_version_gives_its_answers(old):
    ledger, expected = old.ledger(), json.loads((FIXTURE / "answers.json").read_text())
    assert check(old.store, "job.toml", Progress()).faults == []
    assert (ledger.live, len(ledger.held()), len(ledger.pending())) == (2, 1, 1)
    for version, shares in zip(ledger.versions.values(), expected["probabilities"], strict=True):
        snapshot = read_snapshot(old.store, version.snapshot)
        assert snapshot.weights_sha256() == version.details["weights_sha256"]
        model = tidemill.load(old.store.location, version.number)
        np.testing.assert_allclose(model.predict_proba(expected["rows"]), shares, atol=1e-5)


def test_it_knows_its_rows_in_another_export_and_trains_on(old):
    header, *lines = (FIXTURE / "export.csv").read_text().splitlines(keepends=True)
    old.deliver("all.csv", "".join([header, *lines[::-1], f"1000,1.5,red,2025-03-01,{2**62},high\n"]))
    outcome = old.train(SETTINGS)
    assert (outcome.outcome, outcome.version, outcome.parent, outcome.new_rows) == ("promoted", 3, 2, 101)
    assert outcome.metrics["accuracy"] > 0.85
    assert overview.status(old.ledger())["rows"] == 1001
