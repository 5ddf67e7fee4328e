"""The report, as a page and as an artifact."""

import base64
import csv
import io
import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from PIL import Image

from tests import pictures
from tests.project import QUICK, ROOT, Project, blobs
from tidemill.pipeline.lifecycle import retry
from tidemill.store import open_store
from tidemill.versions.ledger import Ledger
from tidemill.versions.snapshot import read_snapshot
from tidemill_flows.report import status
from tidemill_flows.report.rendering import as_artifact, as_page

_TAGS = {"div", "h2", "h3", "p", "strong", "code", "img", "table", "thead", "tbody", "tr", "th", "td"}
_PAGE_TAGS = {"html", "head", "meta", "title", "style", "body", "main", "h1"}
COLUMN = "<script>alert(1)</script>"
FILE = "<b>new ![x](y) *file*.csv"
CLASSES = {"a": "<img src=x>", "b": "[b](c)\n\n# `d`", "c": r"$\nope$ &amp; 猫"}


class Reading(HTMLParser):
    """What a reader gets: the text, and the texts in each chart by its title."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.charts = set(), "", {}
        self.feed(html)

    def handle_starttag(self, tag, pairs):
        self.tags.add(tag)
        if tag == "img":
            kind, _, data = dict(pairs)["src"].partition(",")
            assert kind == "data:image/svg+xml;base64"
            svg = ElementTree.fromstring(base64.b64decode(data))
            self.charts[dict(pairs)["alt"]] = [each.text for each in svg.findall(".//{*}text")]

    def handle_data(self, data):
        self.text += data


def table(rows, shift=0):
    writer = csv.writer(file := io.StringIO())
    writer.writerow([COLUMN, "y", "label"])
    writer.writerows((float(x) + shift, y, CLASSES[label]) for x, y, label in rows)
    return file.getvalue()


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    """Version 2 learned from a drifted column, and version 3 was rejected."""
    project = Project(tmp_path_factory.mktemp("report"))
    project.deliver("first.csv", table(blobs(1000, 0)))
    project.train()
    project.deliver(FILE, table(blobs(1000, 1), shift=20))
    project.train()
    retry(project.ledger())
    project.train({**QUICK, "training.epochs": 30})
    project.deliver("bad.csv", table(blobs(2000, 2), shift=20))
    assert project.train({**QUICK, "training.learning_rate": 1e-7}, fresh=True).outcome == "rejected"
    return project


@pytest.mark.parametrize("form", ["page", "artifact"])
def test_names_from_files_stay_text(named, form):
    if form == "page":
        reading = Reading(as_page(named.ledger(), 2))
    else:
        reading = Reading(MarkdownIt("commonmark").render(as_artifact(named.ledger(), 2)))
    assert reading.tags <= _TAGS | (_PAGE_TAGS if form == "page" else set())
    classes = [" ".join(name.split()) for name in CLASSES.values()]
    for name in (COLUMN, FILE, *classes):
        assert name in " ".join(reading.text.split())
    assert set(classes) <= set(reading.charts["Confusion matrix"])
    assert COLUMN in reading.charts["Learned regions"]


def test_the_status_names_the_live_version_and_the_held_files_as_text(named):
    reading = Reading(MarkdownIt("commonmark").render(status.as_artifact(named.ledger())))
    assert reading.tags <= _TAGS
    for text in ("Version 2 is live", FILE, "Held aside", "bad.csv", "version 3 was rejected", "accuracy"):
        assert text in reading.text


def test_the_command_writes_the_live_versions_page_with_the_history(named):
    assert named.command("report", "job.toml").stdout == "Wrote version 2's report to report.html.\n"
    reading = Reading((named.folder / "report.html").read_text())
    assert list(reading.charts) == [
        "Loss",
        "Accuracy on the holdout",
        "Confusion matrix",
        "Learned regions",
        "Calibration",
        "Recall by class",
        "Importance of the columns",
        "Accuracy of each version",
    ]
    details = named.ledger().version(2).details
    assert COLUMN in reading.charts["Importance of the columns"]
    assert "new rows, before" in reading.charts["Accuracy of each version"]
    assert f"{details['before']['accuracy']:.3f}" in reading.text
    assert f"{details['metrics']['accuracy']:.3f}" in reading.text
    for words in (
        "Candidate against live",
        details["drift"][0][1],
        "promoted, live",
        "rejected",
        "and 2 more",
    ):
        assert words in reading.text


def test_a_rejected_versions_report_gives_the_gates_reason_and_figures(named):
    text, details = Reading(as_artifact(named.ledger(), 3)).text, named.ledger().version(3).details
    assert details["reason"] in text
    assert details["gate"]
    for each in details["gate"].values():
        assert f"{each['candidate'] - each['live']:+.3f}" in text


@pytest.mark.parametrize(("inputs", "more"), [(2, ["Learned surface"]), (3, [])])
def test_a_regression_gets_residuals_and_with_two_inputs_its_surface(project, inputs, more):
    x = np.random.default_rng(0).normal(size=(400, inputs))
    np.savetxt(project.incoming / "a.csv", np.c_[x, x.sum(axis=1)], "%.4f", ",")
    project.train()
    charts = Reading(as_page(project.ledger(), None)).charts
    assert list(charts) == [
        "Loss",
        "R² on the holdout",
        "Predicted against true",
        "Residuals",
        *more,
        "Importance of the columns",
    ]


def test_more_classes_than_a_matrix_can_show_get_their_lowest_recalls(project):
    rows = (np.random.default_rng(0).normal(size=(3000, 3)) + np.arange(3000)[:, None] % 150).round(3)
    project.deliver(
        "a.csv", "x,y,z,label\n" + "".join(f"{x},{y},{z},c{i % 150}\n" for i, (x, y, z) in enumerate(rows))
    )
    project.train()
    *_, last, _ = Reading(as_page(project.ledger(), None)).charts
    assert last.startswith("Lowest recall of")


def test_a_store_of_the_first_release_has_a_report_for_each_version(tmp_path):
    ledger = Ledger(
        open_store(str(shutil.copytree(ROOT / "tests/fixtures/format-1/store", tmp_path / "old")))
    )
    for number, version in ledger.versions.items():
        text = Reading(as_page(ledger, number)).text
        assert "hidden 8" in text
        assert all(f"{each['candidate']:.3f}" in text for each in version.details["gate"].values())


def test_the_worst_mistakes_on_images_are_shown_as_pictures_with_their_classes(project):
    x, y = pictures.images(600, 0, ["rows", "columns"])
    x[y == "rows"] //= 2
    mislabelled = np.arange(0, 600, 14)
    y = y.astype("U20")
    y[mislabelled] = "columns"
    y[y == "rows"] = CLASSES["a"]
    np.savez(project.incoming / "a.npz", x=x, y=y)
    project.train()
    ledger = project.ledger()
    mistakes = read_snapshot(ledger.store, ledger.version(None).snapshot).report["mistakes"]
    shown = [np.asarray(Image.open(io.BytesIO(base64.b64decode(each["png"])))) for each in mistakes]
    assert len(shown) > 1
    for picture in shown:
        assert max(np.corrcoef(picture.ravel(), each.ravel())[0, 1] for each in x[mislabelled]) > 0.999
    chances = [each["probability"] for each in mistakes]
    assert chances == sorted(chances, reverse=True)
    for render in (as_page, as_artifact):
        texts = Reading(render(ledger, None)).charts["Worst mistakes"]
        assert {"columns", f"{chances[0]:.0%} <img src=x>"} <= set(texts)
