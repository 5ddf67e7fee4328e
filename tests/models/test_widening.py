"""A store of libsvm rows that begins narrow enough for the ensemble, and then grows wide."""

from tests.models.test_bag import documents
from tests.project import Project
from tidemill.versions.snapshot import read_snapshot

BRIEFLY = {"training.epochs": 1}


def test_rows_that_grow_too_wide_for_the_ensemble_get_a_new_net(tmp_path):
    project = Project(tmp_path)
    project.deliver("1.svm", documents(400, 0, words=60, length=3))
    assert project.train(BRIEFLY).outcome == "promoted"
    # Too few rows to outgrow the first net by their number.
    project.deliver("2.svm", documents(80, 1))
    project.train(BRIEFLY)

    versions = project.ledger().versions
    narrow, wide = (read_snapshot(project.store, versions[number].snapshot) for number in (1, 2))
    assert wide.schema.columns.is_wide and not narrow.schema.columns.is_wide
    assert narrow.size.members and not narrow.schema.bag
    assert wide.schema.bag and not wide.size.members
    assert versions[2].parent is None
