"""Amounts, truths and marks mean in every file what the first file showed them to mean."""

import numpy as np
import pytest

from tests.data.storing import Shelf, in_order, table
from tests.readers.formats.test_tables import jsonl, parquet
from tidemill.data.features.records import RecordEncoder
from tidemill.errors import InputError
from tidemill.readers.text import delimited


def quoted_csv(columns):
    return table(columns, *((f'"{cell}"' for cell in row) for row in zip(*columns.values(), strict=True)))


@pytest.mark.parametrize(
    ("delimiter", "form", "factor"),
    [
        (",", '"${:,.2f}"', 1),
        (",", '"-$ {:,.2f}"', -1),
        (",", '"(£{:,.2f})"', -1),
        (",", "{:.2f}-", -1),
        (",", "{:.2f}%", 0.01),
        (",", "{:.2f} kg", 1),
        (";", "{:,.2f}\u00a0€", 1),
        (";", "{:.2f} %", 0.01),
    ],
)
@pytest.mark.parametrize("by_line", [False, True])
def test_whatever_is_taken_for_numbers_is_read_as_them(
    delimiter, form, factor, by_line, tmp_path, monkeypatch
):
    if by_line:
        monkeypatch.setattr(delimited.DelimitedReader, "_suits_arrow", lambda *_: False)
    values = [n * 100.25 for n in range(1, 30)]
    marks = str.maketrans(".,", ",.") if delimiter == ";" else {}
    text = f"v{delimiter}y\n" + "".join(
        f"{form.format(each).translate(marks)}{delimiter}a\n" for each in values
    )
    assert sorted(row[0] for row in Shelf(tmp_path).rows(text)) == pytest.approx(
        sorted(factor * each for each in values)
    )


def test_another_unit_is_a_bad_row_and_a_percentage_needs_a_column_of_fractions(tmp_path):
    shelf = Shelf(tmp_path)
    shelf.ingest(table(("price", "share", "points", "y"), *((f"${n}.50", n / 40, n, "a") for n in range(30))))
    assert shelf.rows("price,share,points,y\n2.5,50%,$3,a\n") == [(2.5, 0.5, 3, "a")]
    assert "'€2.50' is not a finite number" in shelf.refusal("price,share,points,y\n€2.50,0.5,3,a\n")
    assert "'3%' is not a finite number" in shelf.refusal("price,share,points,y\n$2.50,0.5,3%,a\n")


def test_a_target_may_be_an_amount(tmp_path):
    rows = [(n, n + 0.5) for n in range(40)]
    assert Shelf(tmp_path).rows(table(("x", "y"), *((x, f"${y}0") for x, y in rows))) == in_order(rows)


@pytest.mark.parametrize("first", [("False", "True"), ("f", "t"), ("no", "yes"), (0, 1)])
def test_true_and_false_are_stored_alike_however_a_later_file_spells_them(first, tmp_path):
    shelf = Shelf(tmp_path)
    stored = shelf.ingest(table(("x", "flag", "y"), *zip([1, 2], first, ["false", "true"], strict=True)))
    for later in (("FALSE", "TRUE"), (0, 1), ("0.0", "1.0")):
        again = shelf.ingest(table(("x", "flag", "y"), *zip([1, 2], later, later, strict=True)))
        assert (shelf.stored(again), shelf.hashes(again)) == (shelf.stored(stored), shelf.hashes(stored))


def test_na_is_a_class_among_two_letter_codes_and_is_said_to_be_missing_elsewhere(tmp_path):
    coded = Shelf(tmp_path).ingest(table(("x", "y"), *enumerate(["EU", "NA", "AS"] * 3)))
    assert (coded.labels, "took the label 'NA' for a class" in coded.notes[-1]) == (("AS", "EU", "NA"), True)
    worded = Shelf(tmp_path).ingest(table(("x", "y"), *enumerate(["cat", "NA", "dog"] * 3)))
    assert (worded.labels, "took the label 'NA' for missing" in worded.notes[-2]) == (("cat", "dog"), True)


def test_dates_that_a_spreadsheet_saved_as_numbers_are_pointed_out(tmp_path):
    (note,) = Shelf(tmp_path, target="y").ingest("day,sales,y\n45489,45000,a\n45490,46000,b\n").notes
    assert "read 'day' as numbers, though 45489 looks like a spreadsheet's count of days" in note


@pytest.mark.parametrize("write", [parquet, jsonl, quoted_csv])
@pytest.mark.parametrize(
    ("sizes", "settings"), [(["S", "M", "1,2"], {}), (["1", "1,2", "2,3"], {"categories": "size"})]
)
def test_a_category_has_no_say_in_the_decimal_mark(write, sizes, settings, tmp_path):
    shelf = Shelf(tmp_path, **settings)
    columns = {"price": ["$8,726", "$1,100", "$2,500"], "size": sizes, "y": list("aba")}
    assert [row[0] for row in shelf.rows(write(columns))] == [1100, 2500, 8726]
    assert shelf.rows(write({"price": ["$3,400"], "size": ["1,2"], "y": ["a"]})) == [(3400, "1,2", "a")]


def test_the_decimal_mark_of_a_typed_table_holds_for_later_rows(tmp_path):
    shelf = Shelf(tmp_path)
    shelf.ingest(parquet({"price": ["7.804 €", "1.200,50 €", "3 €"], "y": [1.0, 2.125, 3.5]}))
    assert (shelf.columns.decimal, shelf.columns.task) == (",", "regression")
    schema = shelf.schema()
    for encode in (schema.encode_rows, RecordEncoder(schema)):
        assert encode({"price": "7.804 €"}).tolist() == encode({"price": 7804}).tolist()
    for write in (parquet, jsonl, quoted_csv):
        assert shelf.rows(write({"price": ["7.804 €"], "y": [2]})) == [(7804, 2)]


@pytest.mark.parametrize(("most", "share"), [(30, 0.08), (250, 2.5)])
def test_among_percentages_a_bare_number_must_be_a_share(most, share, tmp_path):
    shelf = Shelf(tmp_path)
    shelf.ingest(table(("rate", "y"), *((f"{most - n}.0%", "ab"[n % 2]) for n in range(20))))
    schema, message = shelf.schema(), "is neither a percentage"
    assert schema.expand_rows({"rate": [share, str(share), "800%"]})[:, 0].tolist() == [share, share, 8]
    for rows in ({"rate": 8.0}, {"rate": "8"}, [{"rate": "8%"}, {"rate": "-8.0"}], [[8]], np.array([[8.0]])):
        assert RecordEncoder(schema)(rows) is None
        with pytest.raises(InputError, match=message):
            schema.encode_rows(rows)
    for write in (parquet, jsonl, quoted_csv):
        refusal = shelf.refusal(write({"rate": [8.5], "y": ["a"]}))
        assert message in refusal
        assert "'rate'" in refusal


@pytest.mark.parametrize("units", ["ABC", ["MB", "TB"], ["k", ""]])
def test_numbers_with_several_words_are_codes(units, tmp_path):
    rows = [(f"{n + 1} {units[n % len(units)]}".strip(), "a") for n in range(30)]
    assert Shelf(tmp_path).rows(table(("seat", "y"), *rows)) == in_order(rows)
