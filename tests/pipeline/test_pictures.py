"""A folder of pictures through the pipeline: deliveries, faults, and the commands that take one."""

import csv
import os
import shutil

import numpy as np
import pytest

from tests import pictures
from tests.cluster.fleet import BUCKET, Fleet
from tests.project import blobs
from tidemill.errors import InputError
from tidemill.pipeline import overview, pruning
from tidemill.pipeline.ingesting import folders, stage
from tidemill.readers.formats.decoding import Decoder
from tidemill.store import open_store

SMALL = {"model.layers": [{"conv": 8}, "relu", {"adaptive_max_pool": 1}], "training.epochs": 8}


@pytest.fixture
def decoded(monkeypatch):
    """A list with an item for each picture that has been decoded."""
    calls, decode = [], Decoder.__call__
    monkeypatch.setattr(Decoder, "__call__", lambda self, content: calls.append(1) or decode(self, content))
    return calls


def counts(ingested):
    assert not ingested.refused
    return ingested.new_rows, ingested.repeated_rows, ingested.corrected_rows


def test_new_pictures_are_one_delivery_and_only_they_are_read(project, decoded):
    pictures.put(project.incoming, 30, 0)
    (project.incoming / "LICENSE.txt").write_text("Free")
    assert counts(project.ingest()) == (30, 0, 0)
    assert "shape [3, 12, 12]" in project.said
    assert "passed over 'LICENSE.txt'" in project.said
    assert counts(project.ingest()) == (0, 0, 0)
    pruning.prune(project.ledger(), 0)
    pictures.put(project.incoming, 6, 1, classes=["rising"], size=(20, 9))
    assert counts(project.ingest()) == (6, 0, 0)
    assert len(decoded) == 36
    labels = [each.labels for each in project.ledger().usable()]
    assert labels == [("checks", "columns", "rows"), ("rising",)]


def test_a_picture_is_stored_once_wherever_it_turns_up_and_a_move_corrects_it(project):
    paths = pictures.put(project.incoming, 30, 0)
    # Equal pictures within the first delivery must not make later ones look like chance.
    shutil.copy(paths[9], paths[9].with_stem("twin"))
    project.ingest()
    shutil.copy(paths[0], paths[0].with_stem("copy"))
    assert counts(project.ingest()) == (0, 1, 0)
    paths[0].unlink()
    paths[1].rename(paths[2].with_stem("moved"))
    os.utime(paths[3], (0, 0))
    assert counts(project.ingest()) == (1, 1, 1)
    assert overview.counted_rows(project.ledger()) == 31
    assert counts(project.ingest(replacing=[project.incoming]))[0] == 31
    paths[4].unlink()
    project.ingest(replacing=[project.incoming])
    assert overview.counted_rows(project.ledger()) == 30


def test_a_broken_picture_is_a_bad_row_that_is_named_by_its_path(project):
    paths = pictures.put(project.incoming, 12, 0)
    paths[0].write_bytes(paths[0].read_bytes()[:99])
    with pytest.raises(InputError, match=r"'rows/0-0.png' is cut short.*data.max_bad_rows"):
        project.ingest()
    assert not list(project.store.list("segments"))
    ingested = project.ingest({"data.max_bad_rows": 1})
    assert (ingested.new_rows, ingested.bad_rows) == (11, 1)
    assert b"rows/0-0.png" in bytes(project.store.get(project.ledger().usable()[0].bad_rows_key))
    pictures.put(project.incoming, 1, 0)
    assert counts(project.ingest()) == (1, 0, 0)


def test_pictures_without_classes_and_pictures_for_a_tables_store_are_refused(project):
    pictures.put(project.folder, 3, 0, classes=["rows"])
    flat = str(project.folder / "rows")
    with pytest.raises(InputError, match="a subfolder of pictures for each class"):
        project.ingest({"data.train": [flat]})
    project.deliver("a.csv", blobs(50, 0))
    project.ingest()
    (message,) = project.ingest({"data.train": [flat]}).refused.values()
    assert "this store is for a table" in message


def test_test_pictures_inside_the_training_folder_are_not_stored(project):
    pictures.put(project.incoming / "train", 12, 0)
    pictures.put(project.incoming / "test", 6, 1)
    assert counts(project.ingest({"data.test": [str(project.incoming / "test")]})) == (12, 0, 0)


def test_a_folder_that_never_rests_gives_its_older_pictures(project, monkeypatch):
    for path in pictures.put(project.incoming, 12, 0)[:9]:
        os.utime(path, (0, 0))
    monkeypatch.setattr(stage, "still_written", lambda task: {str(project.incoming)})
    assert project.ingest().waiting == [str(project.incoming)]
    monkeypatch.setattr(folders, "LOG_SECONDS", 0)
    assert counts(project.ingest()) == (9, 0, 0)
    monkeypatch.undo()
    assert counts(project.ingest()) == (3, 0, 0)


@pytest.mark.slow
def test_pictures_in_a_bucket_are_stored_as_those_on_a_disk(project, monkeypatch):
    paths = pictures.put(project.incoming, 30, 0)
    with Fleet(project.folder) as fleet:
        for variable, value in fleet.minio().items():
            monkeypatch.setenv(variable, value)
        bucket = open_store(f"s3://{BUCKET}/photos")
        files = [(str(path.relative_to(project.incoming)), path.read_bytes()) for path in paths]
        for some in (files[:20], files[20:]):
            bucket.put_all(dict(some))
            assert counts(project.ingest({"data.train": [bucket.location]})) == (len(some), 0, 0)
        assert counts(project.ingest({"data.train": [bucket.path("*/0-1?.png")]})) == (0, 10, 0)
    assert counts(project.ingest()) == (0, 30, 0)


def test_damaged_rows_are_read_again_and_pictures_that_have_left_stay(project):
    gone = pictures.put(project.incoming, 12, 0)
    project.ingest()
    for path in gone:
        path.unlink()
    pictures.put(project.incoming, 9, 1)
    project.ingest()
    first, second = project.ledger().usable()
    for group in (first.listing, second.segments[0].name):
        (project.folder / "job.store" / group / "zarr.json").write_text("{}")
    assert "--replace" in project.command("check", "job.toml", "--repair", status=1).stdout
    project.ingest(replacing=[project.incoming])
    assert overview.counted_rows(project.ledger()) == 21
    assert project.ledger().active()[0].listing is None


@pytest.mark.slow
def test_evaluate_and_predict_take_a_folder_and_predictions_keep_the_path(on_dask):
    pictures.put(on_dask.incoming, 300, 0)
    paths = pictures.put(on_dask.folder / "new", 30, 1)
    assert (
        on_dask.train({**SMALL, "data.test": [str(on_dask.folder / "new")]}).metrics["test"]["accuracy"] > 0.9
    )
    assert on_dask.command("evaluate", "job.toml", "new", "--json").json["accuracy"] > 0.9
    shutil.copy(paths[0], on_dask.folder / "new" / "=loose.png")
    on_dask.command("predict", "job.toml", "new", "-o", "out.csv")
    with (on_dask.folder / "out.csv").open() as file:
        predicted = {row["path"]: row["prediction"] for row in csv.DictReader(file)}
    assert predicted.pop("'=loose.png") == predicted["rows/1-0.png"]
    assert len(predicted) == 30
    assert np.mean([path.startswith(label) for path, label in predicted.items()]) > 0.9
