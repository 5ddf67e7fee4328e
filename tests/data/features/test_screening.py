import io
import json
from dataclasses import replace

import numpy as np
import pytest

from tests.data.storing import Shelf, table
from tidemill.data.features.file_stream import FileStream
from tidemill.data.features.schema import Schema
from tidemill.errors import InputError
from tidemill.readers import limits

BYTES = np.random.default_rng(0).integers(256, size=(40, 6, 6), dtype=np.uint8)
RANGES = {"bytes": BYTES, "unit": BYTES / 255, "signed": BYTES / 127.5 - 1}


def npz(images):
    np.savez(file := io.BytesIO(), x=images, y=np.arange(len(images)) % 2)
    return file.getvalue()


def fitted(folder, content):
    shelf = Shelf(folder)
    return shelf, Schema.from_json(json.loads(json.dumps(shelf.schema(shelf.ingest(content)).to_json())))


@pytest.mark.parametrize("trained", RANGES)
@pytest.mark.parametrize("given", RANGES)
def test_images_in_another_range_are_refused(trained, given, tmp_path):
    shelf, schema = fitted(tmp_path, npz(RANGES[trained]))
    images = RANGES[given]
    ways = [
        lambda: schema.encode_rows(images),
        lambda: list(FileStream(shelf.source(npz(images)), shelf.data, schema, True)),
        # One bright image between -1 and 1 lies between 0 and 1.
        lambda: schema.encode_rows(images if (trained, given) == ("signed", "unit") else images[0]),
    ]
    for way in ways:
        if trained == given:
            assert len(way())
        else:
            with pytest.raises(InputError, match="images whose values range from"):
                way()


@pytest.mark.parametrize("trained", ["bytes", "unit"])
def test_a_dark_or_blank_image_is_in_range(trained, tmp_path):
    _, schema = fitted(tmp_path, npz(RANGES[trained]))
    dark = (BYTES[0] // 100).astype(float) / (255 if trained == "unit" else 1)
    for images in (dark, np.zeros((30, 6, 6))):
        assert np.isfinite(schema.encode_rows(images)).all()


@pytest.mark.parametrize(("trained", "given"), [("bytes", "unit"), ("unit", "bytes")])
def test_a_version_that_was_stored_without_its_range_is_judged_by_its_scaling(trained, given, tmp_path):
    schema = replace(fitted(tmp_path, npz(RANGES[trained]))[1], pixel_range=None)
    assert len(schema.encode_rows(RANGES[trained])) == 40
    with pytest.raises(InputError, match="range from"):
        schema.encode_rows(RANGES[given])


def test_a_mark_among_the_trained_pixels_does_not_make_ordinary_images_look_flat(tmp_path):
    marked = BYTES / 255
    marked[0, 0, 0] = -9999
    assert len(fitted(tmp_path, npz(marked))[1].encode_rows(RANGES["unit"])) == 40


def test_a_file_is_judged_as_a_whole_even_if_it_is_sorted(tmp_path, monkeypatch):
    shelf, schema = fitted(tmp_path, table(("colour", "y"), *[("red", "a"), ("blue", "b")] * 9))
    monkeypatch.setattr(limits, "RANGE_BYTES", 200)
    source = shelf.source(table(("colour", "y"), *[("amber", "a"), ("aqua", "b")] * 50, *[("red", "a")] * 50))
    assert sum(len(each.x) for each in FileStream(source, shelf.data, schema, False)) == 150


def test_a_column_whose_values_were_often_new_in_training_may_be_all_new(tmp_path):
    users = [f"user{n % 10 if n < 100 else n}" for n in range(200)]
    _, schema = fitted(tmp_path, table(("user", "y"), *((each, "a") for each in users)))
    assert not schema.encode_rows({"user": [f"visitor{n}" for n in range(50)]}).any()
