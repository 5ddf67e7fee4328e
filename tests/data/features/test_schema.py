import json
import pickle
from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest
from pyarrow.parquet import write_table

from tests.data.storing import Shelf, table
from tidemill.data.features.encoding import SegmentReader
from tidemill.data.features.file_stream import FileStream
from tidemill.data.features.inputs import LIMIT
from tidemill.data.features.schema import Schema
from tidemill.errors import InputError
from tidemill.tasks import task_of

NORMAL = np.random.default_rng(0).normal(size=400)
MIXED = "id,size,colour,day,y\n7,1,red,2024-01-01,a\n8,,blue,2024-03-05,b\n9,3,red,2024-11-20,a\n"


def column_file(values, targets=None):
    return "x,y\n" + table(*zip(values, ["a"] * len(values) if targets is None else targets, strict=True))


def fitted(folder, text, **settings):
    shelf = Shelf(folder, holdout=0, **settings)
    return shelf, shelf.schema(shelf.ingest(text))


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e9, 1), (5, 1e-9), (0, 1e250), (0, 1e-250)])
def test_a_column_keeps_its_signal_at_any_offset_and_scale(offset, unit, tmp_path):
    shelf, schema = fitted(tmp_path, column_file(offset + unit * NORMAL))
    np.testing.assert_allclose(
        shelf.encoded(schema)[0][:, 0], (NORMAL - NORMAL.mean()) / NORMAL.std(), atol=1e-4
    )


@pytest.mark.parametrize(("outlier", "count"), [(1e300, 1), (-9999, 60), (3.4e38, 3)])
def test_outliers_neither_flatten_a_column_nor_overflow(outlier, count, tmp_path):
    shelf, schema = fitted(tmp_path, column_file([*NORMAL, *[outlier] * count]))
    x = shelf.encoded(schema)[0][:, 0]
    assert x[:400].std() == pytest.approx(1, abs=1e-3)
    assert (x[400:] == np.sign(outlier) * LIMIT).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_a_targets_heavy_tail_is_learned_whole_but_a_sentinel_beyond_it_is_cut_off(sign, tmp_path):
    real = sign * np.r_[np.abs(NORMAL), 2.0 ** np.arange(2, 14)]
    _, schema = fitted(tmp_path, column_file(range(len(real) + 1), [*real, sign * 999_999]))
    (scale,) = schema.target_scales
    assert (scale.mean, scale.deviation) == pytest.approx((real.mean(), real.std()))
    assert np.abs(real - scale.mean).max() <= scale.limit * scale.deviation + 1e-6 < 99_999


def test_the_values_of_a_column_that_is_mostly_zero_are_no_outliers(tmp_path):
    shelf, schema = fitted(tmp_path, column_file([0] * 380 + list(range(1000, 3000, 100))))
    assert len(np.unique(shelf.encoded(schema)[0])) == 21


def test_a_constant_column_is_silent_until_it_is_trained_on_moving(tmp_path):
    shelf, schema = fitted(
        tmp_path, "x,site,y\n" + table(*((0.1 + 0.2 if n % 2 else 0.3, "oslo", "a") for n in range(9)))
    )
    assert not schema.encode_rows([[1e6, "lima"], [0.3, "oslo"]]).any()
    later = shelf.ingest("x,site,y\n5,lima,a\n7,lima,a\n")
    x = shelf.schema(later, schema).encode_rows([[0.3, "oslo"], [6, "lima"]])
    np.testing.assert_allclose(x, [[0, 0, 0], [1, 0, 1]], atol=0.02)


def test_missing_values_categories_and_dates_become_inputs(tmp_path):
    shelf, schema = fitted(tmp_path, MIXED, ignore="id")
    x = dict(zip(schema.input_names, shelf.encoded(schema)[0].T.tolist(), strict=True))
    assert (x["size"], x["size is missing"], x["colour = red"]) == ([-1, 0, 1], [0, 1, 0], [1, 0, 1])
    np.testing.assert_allclose(
        x["day: cosine of year"], np.cos(np.array([0, 64, 324]) / 365.25 * 2 * np.pi), atol=0.01
    )
    assert "day: sine of day" not in x


def test_unseen_categories_set_no_input_and_other_spellings_find_theirs(tmp_path):
    _, schema = fitted(tmp_path, column_file(["New York", "Lima", "a", "A"]))
    x = schema.encode_rows([["Oslo"], ["NEW  york"], ["New York"], ["a"], ["A"]])
    assert x.sum(axis=1).tolist() == [0, 1, 1, 1, 1]
    assert len(set(x[1:].argmax(axis=1))) == 3


@pytest.mark.parametrize("rows", [40, 3000])
def test_identifiers_never_become_many_inputs(rows, tmp_path):
    lines = [(f"id{n}", f"shop{n // 2}", n % 5, "a") for n in range(rows)]
    _, schema = fitted(tmp_path, table(("key", "shop", "x", "y"), *lines))
    assert schema.features == 1 + min(rows // 2, 256)


def test_growth_only_appends_so_old_rows_encode_as_before(tmp_path):
    shelf, old = fitted(tmp_path, "x,colour,late,y\n1,red,,m\n3,blue,,z\n")
    rows = {"x": [1, 50], "colour": ["red", "blue"], "late": [None, None]}
    later = shelf.ingest("x,colour,late,y\n,amber,4,a\n900,red,6,z\n")
    new = shelf.schema(later, old)
    assert (new.classes, new.class_counts) == (("m", "z", "a"), (1, 2, 1))
    assert set(new.input_names[old.features :]) == {
        "late",
        "late is missing",
        "x is missing",
        "colour = amber",
    }
    np.testing.assert_array_equal(new.encode_rows(rows)[:, : old.features], old.encode_rows(rows))
    assert shelf.encoded(old, later)[1].tolist() == [-1, 1]


def test_numbers_that_turn_out_to_be_categories_carry_over_with_a_fresh_start(tmp_path):
    shelf, old = fitted(tmp_path, column_file([2, 3, 2]))
    assert "data.categories" in shelf.refusal(column_file(["4+", 2]))
    shelf.settings["categories"] = "x"
    with pytest.raises(InputError, match="--fresh"):
        shelf.schema(shelf.ingest(column_file(["4+", 2])), old)
    assert shelf.encoded(shelf.schema())[0].argmax(axis=1).tolist() == [0, 1, 0, 2, 0]


def test_a_column_that_is_no_longer_ignored_becomes_an_input(tmp_path):
    shelf, old = fitted(tmp_path, MIXED, ignore=["id", "day"])
    shelf.settings["ignore"] = "day"
    new = shelf.schema(shelf.ingest(MIXED), old)
    assert new.input_names[old.features :] == ("id", "id is missing")


def test_an_alias_renames_a_class_but_joining_two_needs_a_fresh_start(tmp_path):
    shelf, old = fitted(tmp_path, column_file([1, 2], ["cat.", "dog"]))
    shelf.settings["aliases"] = {"cat.": "cat"}
    new = shelf.schema(shelf.ingest(column_file([3], ["cat"])), old)
    assert (new.classes, shelf.encoded(new)[1].tolist()) == (("cat", "dog"), [0, 1, 0])
    shelf.settings["aliases"] = {"cat.": "dog"}
    with pytest.raises(InputError, match="--fresh"):
        shelf.schema(previous=old)


def test_classes_that_are_numbers_are_ordered_and_decoded_as_numbers(tmp_path):
    _, schema = fitted(tmp_path, column_file([1, 2, 3], [10, -1, 2]), task="classification")
    assert schema.typed_classes.tolist() == [-1, 2, 10]


def test_regression_targets_are_scaled_and_come_back_in_their_own_units(tmp_path):
    targets = np.column_stack([1e9 + NORMAL, 1e-3 * NORMAL**3])
    text = table(*np.column_stack([NORMAL, targets]), (0, 1e30, 0))
    shelf, schema = fitted(tmp_path, text, target=[1, 2])
    y = shelf.encoded(schema)[1]
    np.testing.assert_allclose(y[:400].std(axis=0), 1, atol=0.01)
    np.testing.assert_allclose(
        (task_of(schema).decode(y[:400])["prediction"] - targets) / targets.std(axis=0), 0, atol=1e-5
    )
    assert y[400, 0] == LIMIT


def test_images_get_one_scaling_for_each_channel(tmp_path):
    images = np.random.default_rng(0).integers(60, size=(50, 2, 3, 3)) * np.array([1, 4])[:, None, None]
    images[:, :, 0, 0] = 0
    shelf, schema = fitted(tmp_path, table(*((*each.ravel(), "a") for each in images)), shape=[2, 3, 3])
    expected = (images - images.mean((0, 2, 3), keepdims=True)) / images.std((0, 2, 3), keepdims=True)
    np.testing.assert_allclose(shelf.encoded(schema)[0], expected.reshape(50, -1), atol=1e-5)
    np.testing.assert_allclose(schema.encode_rows(images[0]), expected[:1].reshape(1, -1), atol=1e-5)


@pytest.mark.parametrize(
    "rows",
    [
        [[8, None, "blue", "2024-03-05", "b"]],
        [[8, float("nan"), "blue", "5 Mar 2024"]],
        ["NA", "blue", datetime(2024, 3, 5)],
        [{"DAY": "2024-03-05", "colour": "Blue", "size": None, "other": 1}],
        {"size": np.array([np.nan]), "colour": ["blue"], "day": np.array(["2024-03-05"], "datetime64[D]")},
        {"size": None, "colour": "blue", "day": "2024-03-05"},
        pa.table({"day": ["2024-03-05"], "size": pa.array([None], pa.int8()), "colour": ["blue"]}),
    ],
)
def test_rows_in_memory_encode_as_stored_ones(rows, tmp_path):
    shelf, schema = fitted(tmp_path, MIXED, ignore="id")
    schema = Schema.from_json(json.loads(json.dumps(schema.to_json())))
    stored = shelf.encoded(schema)[0][1:2]
    np.testing.assert_array_equal(schema.encode_rows(rows), stored)
    mean, gain, limit = schema.scaling
    np.testing.assert_allclose(
        np.nan_to_num((schema.expand_rows(rows) - mean) * gain).clip(-limit, limit), stored, atol=1e-6
    )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"size": [1, 2], "colour": "red", "day": ""}], "lists or records"),
        ([[1, "red"]], "has 2 columns where 5 are expected"),
        ([{"size": 1, "colour": "red"}], "lacks the column 'day'"),
        ([[1, "red", "2024-01-01"], ["big", "red", "2024-01-01"]], "Row 1 of the input, column '0': 'big'"),
        ([[1, "red", "2024-01-01"], [1]], "differ in length"),
    ],
)
def test_faulty_rows_in_memory_are_explained(rows, message, tmp_path):
    with pytest.raises(InputError, match=message):
        fitted(tmp_path, MIXED, ignore="id")[1].encode_rows(rows)


def test_a_streamed_file_and_a_chunk_read_in_place_equal_the_stored_rows(tmp_path):
    shelf, schema = fitted(tmp_path, MIXED, ignore="id")
    x, y = shelf.encoded(schema)
    (batch,) = FileStream(
        shelf.source(MIXED.replace("b\n", "B.\n") + "1,1,red,2024-01-01,\n"), shelf.data, schema, True
    )
    out = np.full_like(x, np.nan)
    SegmentReader(shelf.store, shelf.segments[0], schema).read(0, out=out)
    for found, expected in ((batch.x, x), (batch.y, y), (out, x)):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("values", [[*NORMAL, 1e9], NORMAL + 2, NORMAL * 5, [None] * 30])
def test_later_rows_leave_the_scaling_as_it_is(values, tmp_path):
    shelf, schema = fitted(tmp_path, column_file(NORMAL))
    later = shelf.ingest(column_file(values))
    assert shelf.schema(later, schema).inputs[0] == schema.inputs[0]


def test_codes_that_were_stored_as_numbers_are_found_with_their_leading_zeros(tmp_path):
    shelf, _ = fitted(tmp_path, column_file(["01001", "20095"] * 3))
    shelf.settings["categories"] = "x"
    shelf.ingest(column_file(["01001", "20095"]))
    schema = shelf.schema()
    assert schema.encode_rows([["01001"], ["20095"]]).tolist() == [[1, 0], [0, 1]]
    assert shelf.schema(shelf.ingest(column_file(["01001"] * 3)), schema).inputs == schema.inputs


@pytest.mark.parametrize(
    ("key", "values"), [("numbers", ["0,5", "2,25"]), ("dates", ["30/01/2024", "01/02/2024"])]
)
def test_categories_that_turn_out_to_be_values_are_read_as_a_file_would_be(key, values, tmp_path):
    text = "x;y\n" + "".join(f"{value};a\n" for value in values)
    shelf, _ = fitted(tmp_path, text, categories="x")
    shelf.settings = {"holdout": 0, key: "x"}
    (tmp_path / "direct").mkdir()
    direct, schema = fitted(tmp_path / "direct", text, **{key: "x"})
    np.testing.assert_array_equal(shelf.encoded(shelf.schema())[0], direct.encoded(schema)[0])


def test_text_in_memory_has_the_stores_decimal_mark(tmp_path):
    _, schema = fitted(tmp_path, "x;y\n0,5;a\n2,25;b\n")
    for rows, values in [(["1,500"], [1.5]), (["1,5", 1.234], [1.5, 1.234]), (["1.5", 1.234], [1.5, 1.234])]:
        assert schema.expand_rows({"x": rows})[:, 0].tolist() == values
    with pytest.raises(InputError, match="is not a finite number"):
        schema.encode_rows({"x": ["1.500"]})


def test_text_in_parquet_has_the_stores_decimal_mark(tmp_path):
    shelf, _ = fitted(tmp_path, "x;y\n0,5;a\n2,25;b\n")
    write_table(pa.table({"x": ["1,100"], "y": ["a"]}), tmp_path / "later.parquet")
    assert shelf.rows(tmp_path / "later.parquet") == [(pytest.approx(1.1), "a")]


def test_a_reader_keeps_no_words_of_its_segment(tmp_path):
    shelf, schema = fitted(tmp_path, column_file([f"word {n % 50}" for n in range(200)]))
    reader = SegmentReader(shelf.store, shelf.segments[0], schema)
    assert b"word" not in pickle.dumps((reader._stored, reader._lookups)).replace(bytes(tmp_path), b"")
    assert reader.read(0)[0].sum() == 200
