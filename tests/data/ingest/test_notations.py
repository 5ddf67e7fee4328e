"""Amounts, truths and marks mean in every file what the first file showed them to mean."""

import pytest

from tests.data.storing import Shelf, in_order, table
from tidemill.readers.text import delimited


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
