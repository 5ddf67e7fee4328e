"""No score counts a row that was trained on, even after the config has changed how rows are split."""

import numpy as np
import pytest

from tests.project import QUICK, Listener, csv, in_process
from tidemill.data.features.encoding import SegmentReader
from tidemill.data.ingest.deliveries import segments_of
from tidemill.engine import Engine
from tidemill.pipeline.evaluation_sets import evaluation_sets
from tidemill.pipeline.planning import plan_run

HEADER = "id,key,zone,colour,day,label"


def export(rows, first_id=0):
    """The same rows each time, but for their ids. `key` tells them apart."""
    cells = [
        (first_id + n, n, f"{n % 7:03d}", ["red", "tan"][n % 2], f"2026-01-{n % 28 + 1:02d}", "ab"[n % 3 > 0])
        for n in range(rows)
    ]
    return csv(cells, HEADER)


def sets_of(project, settings, run=in_process):
    ledger, listener = project.ledger(), Listener()
    job = plan_run(project.config(settings), ledger, None, ledger.usable(), Engine())
    return job, evaluation_sets(ledger, job, 0, run, listener), " ".join(listener.said)


def keys(project, job, picks):
    schema = job.plan.schema
    place = [each.column for each in schema.inputs].index(1)
    read = (
        SegmentReader(project.store, segment, schema).read(side, n)[0][rows]
        for segment, side, n, rows in picks
    )
    return sorted(np.concatenate(list(read))[:, place])


def stored(job, side):
    segments = segments_of(job.deliveries)
    return [(each, side, n, slice(None)) for each in segments for n in range(each.chunks(side))]


@pytest.mark.parametrize(
    ("before", "after", "first_id"),
    [
        ({}, {"data.ignore": ["id"]}, 9000),
        ({"data.ignore": ["id"]}, {}, 0),
        ({"data.numbers": ["zone"]}, {"data.categories": ["zone"]}, 0),
        ({"data.categories": ["zone"]}, {"data.numbers": ["zone"]}, 0),
        ({"data.categories": ["day"]}, {"data.dates": ["day"]}, 0),
        ({}, {"data.holdout": 0.3}, 0),
        ({"data.holdout": 0.3}, {}, 0),
    ],
)
def test_exactly_the_held_out_rows_without_a_twin_are_scored(project, before, after, first_id):
    project.deliver("monday.csv", export(4000))
    project.ingest(before)
    project.deliver("tuesday.csv", export(4500, first_id).replace("\n", "\r\n"))
    assert project.ingest(after).new_rows == 4500
    job, sets, said = sets_of(project, after)
    trained, held = set(keys(project, job, stored(job, "train"))), keys(project, job, stored(job, "holdout"))
    scored = keys(project, job, [pick for task in sets.holdout for pick in task])
    assert scored == [key for key in held if key not in trained]
    assert sets.is_unseen and f"{len(held) - len(scored):,} of {len(held):,} held-out rows repeat" in said


def test_rows_that_one_hash_has_split_are_not_read_again(project):
    settings = {"data.ignore": ["id"]}
    project.deliver("monday.csv", export(900).replace(",red,", ",,").replace(",tan,", ",,"))
    project.ingest(settings)
    project.deliver("tuesday.csv", export(1000, 9000))
    project.ingest(settings)
    _, sets, said = sets_of(project, settings, run=None)
    assert (sets.is_unseen, said) == (True, "")


def test_scores_are_marked_where_every_held_out_row_has_a_twin(project):
    project.deliver("monday.csv", export(4000))
    project.ingest()
    outcome = project.train(QUICK | {"data.ignore": ["id", "key"]})
    assert outcome.metrics["on"] == "training rows" and "optimistic" in project.said


def test_labels_learned_by_heart_do_not_raise_the_score(project):
    random = np.random.default_rng(0)
    rows = [(*random.normal(size=30).round(3), random.choice(["a", "b"])) for _ in range(3000)]
    header = ",".join(["night", *(f"x{n}" for n in range(30)), "label"])
    settings = {"model.hidden": [256], "training.epochs": 30}
    project.deliver("1.csv", csv([(1, *row) for row in rows[:2500]], header))
    project.train(settings)
    project.deliver("2.csv", csv([(2, *row) for row in rows], header))
    outcome = project.train(settings | {"data.ignore": ["night"]}, fresh=True)
    assert outcome.metrics["on"] == "holdout" and outcome.metrics["accuracy"] < 0.65
