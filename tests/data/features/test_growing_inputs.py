"""Inputs and targets that a first delivery shows only in part."""

from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

import tidemill
from tests.data.storing import Shelf, table
from tests.project import csv
from tidemill.data.features.schema import Schema
from tidemill.export.files import export

START = datetime(2025, 3, 1)


def hours(first, last):
    return [
        (f"{START + timedelta(hours=hour):%Y-%m-%d %H:%M}", "ab"[hour % 2]) for hour in range(first, last)
    ]


def cycles(schema):
    return {each.detail for each in schema.inputs if each.form == "sine"}


def test_a_later_date_counts_as_the_last_one_trained_on_until_it_is_trained_on_too(tmp_path):
    shelf = Shelf(tmp_path)
    first = shelf.schema(shelf.ingest(table(("at", "y"), *hours(0, 48))))
    last, later = first.encode_rows([["2025-03-02 23:00"], ["2025-03-05 23:00"]])
    np.testing.assert_allclose(later, last, atol=1e-6)
    assert cycles(first) == {"day"}

    second = shelf.schema(
        shelf.ingest(table(("at", "y"), *hours(48, 200))), Schema.from_json(first.to_json())
    )
    again, later = second.encode_rows([["2025-03-02 23:00"], ["2025-03-05 23:00"]])
    assert again[0] == last[0] < later[0]
    assert cycles(second) == {"day", "week"}


def test_a_date_that_stands_for_never_adds_no_cycle(tmp_path):
    shelf = Shelf(tmp_path)
    assert cycles(
        shelf.schema(shelf.ingest(table(("at", "y"), *hours(0, 48), ("9999-12-31 00:00", "a"))))
    ) == {"day"}


def test_a_date_that_stands_for_never_says_nothing_of_later_dates(project):
    onnxruntime = pytest.importorskip("onnxruntime")
    noise = np.random.default_rng(0).normal(0, 0.1, 1500)
    days = [f"{START + timedelta(n % 200):%Y-%m-%d}" if n % 15 else "9999-12-31" for n in range(1500)]
    project.deliver(
        "a.csv", csv([(day, n, noise[n] + 5 * (day > "3")) for n, day in enumerate(days)], "at,n,y")
    )
    project.train({"model.members": 2, "training.epochs": 10})
    model, later = tidemill.load(project.config_path), [f"{START + timedelta(900):%Y-%m-%d}", "9999-12-31"]
    predicted = model.predict([[day, 700] for day in later])
    np.testing.assert_allclose(predicted, [0, 5], atol=0.7)
    np.testing.assert_allclose(model.predict(pa.table({"at": later, "n": [700, 700]})), predicted, atol=1e-4)
    export(model, path := project.folder / "model.onnx")
    given = {"at": np.array(later, object), "n": np.array([700.0, 700.0])}
    np.testing.assert_allclose(onnxruntime.InferenceSession(path).run(None, given)[0], predicted, atol=1e-4)


@pytest.mark.parametrize("days", [1, 3, 14])
def test_a_date_that_means_nothing_does_no_harm_after_the_training_window(project, days):
    random = np.random.default_rng(days)
    x = random.normal(size=1200)
    times = [
        f"{START + timedelta(days * n / 1000 if n < 1000 else days + (n - 1000) / 5):%Y-%m-%d %H:%M}"
        for n in range(1200)
    ]
    rows = list(zip(times, x, 2 * x + random.normal(0, 0.3, 1200), strict=True))
    project.deliver("a.csv", csv(rows[:1000], "at,x,y"))
    project.train({"model.hidden": [64], "training.epochs": 20})
    predicted = tidemill.load(project.config_path).predict([row[:2] for row in rows[1000:]])
    assert np.mean((predicted - 2 * x[1000:]) ** 2) < 0.1 * np.var(2 * x)


def test_a_category_that_comes_once_in_each_delivery_gets_an_input(tmp_path):
    shelf, schema = Shelf(tmp_path), None
    usual = [(f"shop {n % 12}", "a") for n in range(48)]
    for night in range(2):
        ingested = shelf.ingest(table(("shop", "y"), *usual, ("Kiosk", "b"), (f"stall {night}", "b")))
        schema = shelf.schema(ingested, schema and Schema.from_json(schema.to_json()))
        assert ("shop = Kiosk" in schema.input_names) == bool(night)
    assert not any("stall" in name for name in schema.input_names)


def test_a_target_gets_no_negative_prediction_until_it_has_been_negative(project):
    x = np.random.default_rng(0).uniform(0, 1, 600)
    settings = {"model.hidden": [], "training.epochs": 20}
    project.deliver("1.csv", csv(zip(x, 3 * x + 0.01, strict=True), "x,y"))
    project.train(settings)
    assert tidemill.load(project.config_path).predict([[-1], [0.5]]) == pytest.approx([0, 1.5], abs=0.05)
    project.deliver("2.csv", csv(zip(x - 0.05, 3 * x - 0.14, strict=True), "x,y"))
    assert project.train(settings).outcome == "promoted"
    assert tidemill.load(project.config_path).predict([[-1]]) == pytest.approx([-3], abs=0.1)
