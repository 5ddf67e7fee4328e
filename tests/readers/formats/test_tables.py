"""Typed tables: Parquet's and Arrow's types, JSON Lines, workbooks and archives."""

import io
import json
import uuid
import zipfile
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from pyarrow.parquet import write_table
from xlsxwriter import Workbook

from tests.data.storing import Shelf, in_order, table
from tests.project import outside
from tidemill.readers import limits
from tidemill.readers.blocks import Hints
from tidemill.readers.formats.detection import open_file
from tidemill.readers.text import json_lines

UUIDS = [uuid.UUID(int=n << 100 | n) for n in (1, 2)]
LONG = [7_300_000_000_000_000_001, 7_300_000_000_000_000_002]
ROWS = [(n + 0.5, ["red", "blue"][n % 2], "ab"[n % 3 % 2]) for n in range(12)]
NAMES = ("x", "colour", "y")


def parquet(columns, **options):
    write_table(pa.table(columns), file := io.BytesIO(), **options)
    return file.getvalue()


def arrow(columns, rows=None, open_writer=pa.ipc.new_file):
    with open_writer(file := io.BytesIO(), pa.table(columns).schema) as writer:
        writer.write_table(pa.table(columns), rows)
    return file.getvalue()


def jsonl(columns):
    return "".join(json.dumps(row) + "\n" for row in pa.table(columns).to_pylist())


def delimited(columns):
    return table(columns, *zip(*columns.values(), strict=True))


def workbook(corner=(0, 0), **sheets):
    with Workbook(
        file := io.BytesIO(), {"default_date_format": "yyyy-mm-dd", "nan_inf_to_errors": True}
    ) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(corner[0] + number, corner[1], row)
    return file.getvalue()


def zipped(**members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


@pytest.mark.parametrize("write", [parquet, arrow])
@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([b"red", "é".encode()]), ["red", "é"]),
        (pa.array([b"red", None]).dictionary_encode(), ["red", ""]),
        (pa.array(["red", "NA"], pa.string_view()), ["red", "NA"]),
        (pa.array([each.bytes for each in UUIDS], pa.uuid()), list(map(str, UUIDS))),
        (pa.array(['{"a": 1}', "[]"], pa.json_()), ['{"a": 1}', "[]"]),
        (pa.array([1, 0], pa.int8()).cast(pa.bool8()), ["True", "False"]),
        (pa.array([date(1970, 1, 2), None]).dictionary_encode(), [86_400, None]),
        (pa.array([datetime(1970, 1, 1, 1)] * 2).dictionary_encode(), [3600, 3600]),
        (pa.array([timedelta(days=400), None], pa.duration("ns")), [400 * 86_400, None]),
        (pa.array([0.5, 2], pa.float32()).cast(pa.float16()), [0.5, 2]),
    ],
    ids=lambda each: str(each.type) if isinstance(each, pa.Array) else "",
)
def test_a_column_of_any_type_is_read_as_what_it_means(write, column, expected, tmp_path):
    assert Shelf(tmp_path).rows(write({"c": column, "y": ["a", "b"]})) == in_order(
        zip(expected, "ab", strict=True)
    )


def test_sparks_timestamps_do_not_wrap(tmp_path):
    moments = [datetime(9999, 12, 31, tzinfo=UTC), datetime(1500, 1, 1, tzinfo=UTC)]
    content = parquet(
        {"until": moments, "y": ["a", "b"]}, use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert Shelf(tmp_path).rows(content) == in_order(zip(map(datetime.timestamp, moments), "ab", strict=True))


def test_bytes_that_are_no_text_are_ignored_and_a_uuid_is_the_key_that_its_text_is(tmp_path):
    shelf, rest = Shelf(tmp_path, key="id"), {"x": [1, 2], "y": ["a", "b"]}
    typed = shelf.ingest(
        parquet({"id": pa.array([each.bytes for each in UUIDS], pa.uuid()), "raw": [b"\xff"] * 2} | rest)
    )
    assert "ignored the column 'raw'" in typed.notes[1]
    assert shelf.hashes(shelf.ingest(delimited({"id": UUIDS} | rest))) == shelf.hashes(typed)


@pytest.mark.parametrize("write", [parquet, arrow, jsonl])
def test_text_is_no_mark_where_the_format_has_nulls_nor_in_later_text_files(write, tmp_path):
    shelf = Shelf(tmp_path)
    ingested = shelf.ingest(write({"c": ["null", None, "red"], "y": ["NA", "Europe", None]}))
    assert (shelf.stored(ingested), ingested.unlabelled_rows) == ([("", "Europe"), ("null", "NA")], 1)
    assert shelf.rows("c,y\nnull,NA\n?,Europe\n") == [("", "Europe"), ("null", "NA")]
    assert Shelf(tmp_path, missing=["NA"]).ingest(write({"x": [1, 2], "y": ["NA", "EU"]})).labels == ("EU",)


@pytest.mark.parametrize("write", [parquet, arrow, jsonl, delimited])
@pytest.mark.parametrize("role", ["categories", "key", "ignore", "numbers", "target"])
def test_whole_numbers_of_19_digits_stay_apart_wherever_they_stand(role, write, tmp_path):
    shelf = Shelf(tmp_path, **{role: "code"})
    ingested = shelf.ingest(write({"code": LONG * 2, "x": [0.5] * 4, "y": ["a"] * 4}))
    assert len({each[:2] for each in shelf.hashes(ingested)}) == 2
    assert ingested.labels == (tuple(map(str, LONG)) if role == "target" else ("a",))


def test_long_decimals_are_codes_like_any_other(tmp_path):
    columns = {"code": pa.array(map(Decimal, LONG), pa.decimal128(38, 0)), "y": ["a", "b"]}
    assert Shelf(tmp_path, categories="code").rows(parquet(columns)) == list(
        zip(map(str, LONG), "ab", strict=True)
    )


def test_json_lines_may_leave_out_keys_mix_types_and_nest(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RANGE_BYTES", 3000)
    monkeypatch.setattr(json_lines, "_PIECE_BYTES", 500)
    usual = '{"x": 1, "c": "red", "tags": {"a": [1]}, "y": "a"}\n' * 700
    odd = '{"y": "b", "x": "2.5", "c": 7, "rare": 3}\r\n\n {"x": NaN, "c": null, "y": "b"}\n'
    shelf = Shelf(tmp_path, target="y", encoding="cp1252")
    rows = shelf.rows("\ufeff" + usual + odd + usual + '{"x": 0.25, "c": "é", "y": "b"}')
    assert set(rows) == {
        (1, "red", None, "a"),
        (2.5, "7", 3, "b"),
        (None, "", None, "b"),
        (0.25, "é", None, "b"),
    }
    assert len(rows) == 1403
    assert shelf.rows('{"x": 4, "c": "red", "y": "a"}\n') == [(4, "red", None, "a")]
    assert "lacks the column 'x'" in shelf.refusal('{"c": "red", "y": "a"}\n')


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"x": "big", "y": "a"}\n', "line 901, column 'x': 'big' is not a finite number"),
        ('{"x": 1e999, "y": "a"}\n', "line 901, column 'x': 'inf' is not a finite number"),
        ('{"x": 1, "y": ["a"]}\n', "line 901, column 'y': '[\"a\"]' is a list or a record"),
        ('{"x": 1, "x": 2, "y": "a"}\n', "it has the key 'x' twice"),
        ('{"x": 1, "y": "a"}{"x": 1, "y": "a"}\n', "line 901"),
        ("null\n", "line 901: 'null' is not a JSON object"),
        ("[" * 9999 + "\n", "line 901"),
        ('{"x": 1, "y": "a', "line 901: the file ends in the middle"),
    ],
    ids=lambda each: each[:30],
)
def test_a_bad_line_of_json_is_named(line, message, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RANGE_BYTES", 3000)
    assert message in Shelf(tmp_path).refusal('{"x": 1, "y": "a"}\n' * 900 + line)


@pytest.mark.parametrize(
    "content",
    [
        workbook(Data=[NAMES, *ROWS]),
        workbook((2, 1), Data=[NAMES, *ROWS[:5], [], NAMES, *ROWS[5:]]),
        workbook(Data=[["Export of 3 May"], [], NAMES, *ROWS]),
        workbook(Data=[NAMES, *((str(x).replace(".", ",") if x < 5 else x, *rest) for x, *rest in ROWS)]),
        workbook(Notes=[["Made on Monday"], ["by a script"]], Data=[NAMES, *ROWS], Empty=[]),
        workbook(Data=ROWS),
    ],
    ids=["plain", "offset", "title", "numbers as text", "notes", "no header"],
)
def test_a_sheet_is_read_as_its_table(content, tmp_path):
    assert Shelf(tmp_path).rows(content) == in_order(ROWS)


def test_a_key_names_one_of_several_tables(tmp_path):
    content = workbook(Old=[NAMES, *ROWS[:4]], New=[NAMES, *ROWS[4:]])
    assert "the sheets 'Old', 'New'. Name one in data.sheet" in Shelf(tmp_path).refusal(content)
    assert (
        Shelf(tmp_path, sheet="new").rows(content)
        == Shelf(tmp_path, sheet=1).rows(content)
        == in_order(ROWS[4:])
    )
    assert "has the sheets 'Old', 'New'" in Shelf(tmp_path, sheet="Newer").refusal(content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (workbook((2, 1), Data=[NAMES, *ROWS, (float("inf"), "red", "a")]), "row 16, column 'x': '#DIV/0!'"),
        (workbook(Data=[NAMES, *ROWS, (None, "Total", 72)]), "row 14: this row looks like a total"),
        (workbook(Data=[NAMES]), "has no rows"),
        (workbook(Data=[NAMES, *ROWS])[:-40], "cut short or damaged"),
        (arrow({"x": [1, 2, 3, float("inf")], "y": [1] * 4}, 1), "row 4, column 'x': 'inf'"),
        (arrow({"x": [1.5], "y": [1]})[:-9], "can't be read as Arrow"),
        (arrow({"x": [1.5] * 99, "y": [1] * 99}, 50, pa.ipc.new_stream)[:-99], "can't be read as Arrow"),
        (zipped(**{"a.csv": "1,a\n", "b.csv": "2,b\n"}), "a zip archive with 'a.csv', 'b.csv'"),
        ('[\n {"x": 1, "y": 2}\n]\n', "not JSON Lines"),
        ("1,3 1:0.5 2:1\n2 1:1\n" * 9, "line 1: this libsvm row has the labels '1,3'"),
        ("1 1:0.5 2:1\n" * 700 + "1,3 1:1\n", "line 701: this libsvm row has the labels '1,3'"),
    ],
    ids=lambda each: each[:40] if isinstance(each, str) else "",
)
def test_a_faulty_table_is_refused_with_the_cause(content, message, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RANGE_BYTES", 500)
    assert message in Shelf(tmp_path).refusal(content)


def test_what_must_be_read_whole_has_a_limit(tmp_path, monkeypatch):
    with Workbook(tmp_path / "far.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", 1)
        sheet.write("XFD1048576", 2)
    assert "which is the limit" in Shelf(tmp_path).refusal(tmp_path / "far.xlsx")
    monkeypatch.setattr(limits, "MAX_SHEET_BYTES", 100)
    monkeypatch.setattr(limits, "MAX_BATCH_BYTES", 2000)
    for content in (workbook(Data=ROWS), arrow({"x": [1.5] * 999, "y": [1] * 999})):
        assert "which is the limit" in Shelf(tmp_path).refusal(content)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings", "rows"),
    [
        ("Dry_Bean_Dataset.xlsx", {"target": "Class"}, 13_611),
        ("restaurant.jsonl", {"target": "rating", "missing": ["Not yet rated"]}, 2548 - 63),
        ("alltypes_tiny_pages.parquet", {"target": "bool_col"}, 7300),
    ],
)
def test_public_files_are_read(name, settings, rows, tmp_path):
    assert Shelf(tmp_path, **settings).ingest(outside(f"../shared/data/formats/{name}")).rows == rows


@pytest.mark.parametrize("name", ["fea1", "FEA1", "PAR1", "ARROW1"])
def test_a_columns_name_is_not_taken_for_a_formats_first_bytes(name, tmp_path):
    assert Shelf(tmp_path).rows(table((name, "colour", "y"), *ROWS)) == in_order(ROWS)


def test_the_first_version_of_feather_is_refused_by_name(tmp_path):
    assert "Feather file of version 1" in Shelf(tmp_path).refusal(b"FEA1" + bytes(12) + b"FEA1")


def test_the_sample_of_sparse_records_grows_with_their_values_alone(tmp_path):
    records = [{f"w{n}": [1.5, "red"][n % 2], "y": n % 3} for n in range(1000)]
    shelf = Shelf(tmp_path)
    layout = open_file(
        shelf.source("".join(json.dumps(each) + "\n" for each in records)), shelf.data, Hints()
    )
    sizes = {name: len(layout.sample(at)) for at, name in enumerate(layout.names)}
    assert sizes["y"] >= 1000
    assert sum(sizes.values()) < 10_000
    assert [layout.kind(layout.names.index(name)) for name in ("w998", "w999")] == ["number", "category"]
