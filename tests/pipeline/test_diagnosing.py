"""What a run says of its columns."""

import csv as csv_files
from itertools import groupby

import numpy as np
import pytest

from tests.project import QUICK, csv, outside
from tidemill.versions.snapshot import read_snapshot

RANDOM = np.random.default_rng(0)


def ranking(project):
    return read_snapshot(project.store, project.ledger().version(None).snapshot).report["importance"]


def test_columns_are_ranked_by_what_the_model_loses_without_them(project):
    noise, weak, site = *RANDOM.normal(size=(2, 2000)).round(3), RANDOM.choice(list("pqr"), 2000)
    y = (weak + 4 * (site == "q") + RANDOM.normal(0, 0.3, 2000)).round(3)
    project.deliver("a.csv", csv(zip(noise, weak, site, y, strict=True), "noise,weak,site,y"))
    project.train()
    names, rises = zip(*ranking(project), strict=True)
    assert names == ("site", "weak", "noise")
    assert rises[1] > 1 > abs(rises[2])
    assert "gives the target away" not in project.said


def test_the_few_columns_that_matter_are_found_in_a_wide_table(project):
    x = RANDOM.normal(size=(3000, 200))
    np.savetxt(project.incoming / "a.csv", np.c_[x, 2 * x[:, 171] + x[:, 13]], "%.3f", ",")
    project.train()
    assert [name for name, _ in ranking(project)[:2]] == ["171", "13"]


def test_a_copy_of_the_target_is_named_also_after_a_small_delivery(project):
    for name, rows in (("a.csv", 500), ("b.csv", 8)):
        x, late = RANDOM.normal(size=rows).round(3), RANDOM.random(rows) < 0.4
        project.deliver(name, csv(zip(x, np.where(late, "chased", "closed"), late, strict=True), "x,state,y"))
        project.train()
        assert "Column state gives the target away" in project.said
        assert project.ledger().version(None).details["giveaways"] == ["state"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "target", "period", "spoilt", "change"),
    [
        ("bike_hourly.csv", "cnt", ("yr", "mnth"), "windspeed", lambda text: 67 * float(text)),
        ("nass_crashes.csv", "dead", ("yearacc",), "occRole", lambda text: ""),
    ],
)
def test_a_real_stream_has_no_drift_but_the_column_that_broke(project, file, target, period, spoilt, change):
    rows = list(csv_files.DictReader(outside(f"../shared/data/tables/{file}").read_text().splitlines()))
    unused = [each for each in ("instant", "rownames", "injSeverity", "caseid", "weight") if each in rows[0]]
    settings = QUICK | {"data.target": target, "data.ignore": unused}
    deliveries = [list(each) for _, each in groupby(rows, lambda row: [row[each] for each in period])][:14]
    deliveries[-1] = [row | {spoilt: change(row[spoilt])} for row in deliveries[-1]]
    warned = []
    for number, delivery in enumerate(deliveries):
        project.deliver(f"{number}.csv", csv(map(dict.values, delivery), ",".join(rows[0])))
        outcome = project.train(settings)
        warned += [(number, line.split()[1]) for line in project.said.splitlines() if "has drifted" in line]
        warned += [(number, reason.split()[0]) for reason in outcome.held.values()]
    assert warned == [(len(deliveries) - 1, spoilt)]
