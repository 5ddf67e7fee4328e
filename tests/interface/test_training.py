"""`tidemill.train` treats a frame as a file, and the functions on versions do what the commands do."""

import json
import pickle
import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tidemill
from tests.interface.frames import customers
from tests.project import blobs
from tidemill.interface import training
from tidemill.pipeline.runs import Outcome

QUICK = {"hidden": (16,), "epochs": np.int64(6), "progress": False}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_the_same_rows_as_a_frame_and_as_a_file_give_the_same_weights():
    frame = customers(500, 0)
    frame.to_csv("a.csv", index=False)
    frame.to_parquet("a.parquet", index=False)
    ways = [
        frame,
        pl.from_pandas(frame).lazy(),
        pa.table(frame),
        frame.to_dict("records"),
        frame.to_dict("list"),
    ]
    runs = [
        tidemill.train(
            data=each,
            target="churned",
            settle_seconds=0,
            hidden=[8],
            epochs=2,
            progress=False,
        )
        for each in (*ways, "a.csv", [Path("a.parquet")])
    ]
    assert {run.outcome for run in runs} == {"promoted"}
    assert len({run.weights_sha256 for run in runs}) == 1
    assert sorted(each.name for each in Path().iterdir()) == ["a.csv", "a.parquet"]


def test_the_next_frame_retrains_and_versions_can_be_scored_and_changed():
    first, second = customers(600, 0), customers(400, 1)
    job = {"target": "churned", "store": Path("churn.store"), **QUICK}
    assert tidemill.train(first, **job).version == 1
    run = tidemill.train(data=pd.concat([first, second]), test=(test := customers(300, 2)), **job)
    assert (run.outcome, run.version, run.parent, run.new_rows) == ("promoted", 2, 1, 400)
    accuracy = (run.model.predict(test) == test["churned"]).mean()
    assert run.metrics["test"]["accuracy"] == tidemill.evaluate("churn.store", test)["accuracy"] == accuracy
    test.to_parquet("test.parquet")
    assert tidemill.evaluate("churn.store", Path("test.parquet"), 1) == tidemill.evaluate(
        "churn.store", test, 1
    )
    again = tidemill.train(data=second, **job)
    assert (again.outcome, again.model.version) == ("nothing-new", 2)

    (held,) = tidemill.rollback("churn.store", 1)
    assert [each["file"] for each in tidemill.status("churn.store")["held"]] == [held]
    assert tidemill.retry("churn.store", held) == [held]
    tidemill.promote("churn.store", 2)
    assert [each["live"] for each in tidemill.list_versions("churn.store")] == [False, True]


def test_a_spoilt_frame_is_held_and_the_model_is_the_live_one():
    job = {"store": "churn.store", **QUICK}
    tidemill.train(customers(900, 0), **job)
    spoilt = customers(600, 1)
    run = tidemill.train(spoilt.assign(churned=np.where(spoilt["churned"] == "yes", "no", "yes")), **job)
    assert (run.outcome, run.model.version, len(run.held)) == ("rejected", 1, 1)
    assert "Held aside frame-" in str(run)
    assert repr(run) == "<Run rejected: version None, no score>"


def test_a_config_gives_the_keys_of_the_command_and_takes_any_key(project):
    project.deliver("a.csv", blobs(600, 0))
    trial = tidemill.train(
        "job.toml", trial=True, model={"hidden": [16]}, progress=False, **{"training.epochs": 4}
    )
    with pytest.raises(tidemill.InputError, match="A trial keeps no model"):
        _ = trial.model
    run = tidemill.train(project.config_path, hidden=[16], training__epochs=4, progress=False)
    assert json.loads(json.dumps(dict(run))).keys() == asdict(Outcome("trial", None)).keys()
    other = project.sibling("other")
    other.deliver("a.csv", blobs(600, 0))
    assert run["weights_sha256"] == trial.weights_sha256 == other.train().weights_sha256
    assert pickle.loads(pickle.dumps(run)).model.predict([[0, 2]]) == run.model.predict([[0, 2]])

    frame = pd.DataFrame(blobs(300, 1), columns=["x", "y", "label"])
    assert tidemill.train("job.toml", data=frame, format="delimited", **QUICK).parent == 1
    tables = {"store": "dict.store", "data": {"train": "incoming"}, "retrain": {"settle_seconds": 0}}
    assert tidemill.train(tables, data={"holdout": 0.2}, **QUICK).metrics["rows"] > 90


@pytest.mark.parametrize("labels", [[False, True], ["1", "2"], [3, 10], [0.5, 1.0]], ids=str)
def test_labels_come_back_as_they_went_in(labels):
    x = np.random.default_rng(0).normal(size=200)
    frame = pd.DataFrame({"x": x, "y": pd.Series([labels[int(each > 0)] for each in x])})
    tidemill.train(frame, task="classification", name="job", **QUICK)
    predicted = tidemill.load("job.store").predict({"x": [-2, 2]}).tolist()
    assert [(type(each), each) for each in predicted] == [(type(each), each) for each in labels]


def test_a_column_means_in_a_prediction_what_it_meant_in_training():
    steps = pd.Series(np.random.default_rng(0).integers(0, 2, 300))
    day = pd.Timestamp("2024-03-01") + pd.to_timedelta(steps, "D")
    frame = pd.DataFrame(
        {
            "coded": pd.Categorical(steps + 7),
            "binned": pd.cut(steps, 2),
            "nullable": steps.astype("Int64").mask(steps.index < 9),
            "truth": steps.astype("boolean").mask(steps.index < 9),
            "zoned": day.dt.tz_localize("Europe/Paris"),
            "date": day.dt.date,
            "period": day.dt.to_period("D"),
            "duration": pd.to_timedelta(steps, "h"),
            "mixed": steps.map({0: 1, 1: "a"}),
            "half": steps.astype("float16"),
            "sparse": steps.astype(pd.SparseDtype(int, 0)),
            "list": [[1]] * 300,
            5: steps,
        }
    )
    model = tidemill.train(frame.assign(y=steps), **QUICK).model
    assert model.schema.columns.kinds[:2] == ("category", "category")
    varying = np.ptp(model.schema.encode_rows(frame), axis=0) > 0
    seen = {
        model.schema.columns.names[each.column]
        for each, varies in zip(model.schema.inputs, varying, strict=True)
        if varies
    }
    assert seen == set(map(str, frame.columns)) - {"list"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": None}, "nothing to train on"),
        ({"data": 3}, "no table"),
        ({"data": customers(0, 0)}, "no rows"),
        ({"data": customers(9, 0)[["age", "age"]]}, "two columns named 'age'"),
        ({"data": customers(50, 0).assign(calls=np.inf)}, "row 1.*'calls'.*not a finite number"),
        ({"target": "chruned"}, "names the column 'chruned'"),
        ({"epoch": 3}, "no setting epoch. Did you mean epochs"),
        ({"epochs": 0}, "^training.epochs is 0"),
        ({"width": 3}, "data.width or model.width"),
        ({"epochs": 1, "training": {"epochs": 2}}, "given twice"),
        ({"executor": "ray"}, "executor is 'ray'"),
        ({"executor": "dask", "store": None}, "need a store"),
        ({"config": "absent.toml"}, "Can't read the config"),
    ],
)
def test_bad_input_raises_and_leaves_no_trace_in_the_store(arguments, message):
    with pytest.raises(tidemill.InputError, match=message):
        tidemill.train(**{"data": customers(50, 0), "store": "job.store", "progress": False, **arguments})
    assert not [each for each in Path().rglob("*") if each.is_file()]


def test_a_large_job_goes_to_dask(monkeypatch):
    def drive(work, progress):
        raise ConnectionRefusedError(work.keywords["frames"][0].store.location)

    monkeypatch.setattr(training, "drive", drive)
    monkeypatch.setattr(training, "_SMALL_BYTES", 1000)
    with pytest.raises(ConnectionRefusedError, match=r"job\.store"):
        tidemill.train(customers(500, 0), store="job.store")
    assert not [each for each in Path().rglob("*") if each.is_file()]


def test_a_frame_with_numbers_for_names_is_matched_by_them_and_may_have_a_data_table_beside_it():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)))
    frame["y"] = 10 * frame[0]
    model = tidemill.train(frame[["y", 2, 1, 0]], data={"target": "y"}, **QUICK).model
    assert model.schema.target_names == ("y",)
    assert model.predict(frame[[0, 1, 2]]) == pytest.approx(model.predict(frame[[2, 1, 0]].to_numpy()))
