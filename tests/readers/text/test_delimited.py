import gzip

import pytest

from tests.data.storing import Shelf, in_order, table
from tidemill.readers import limits

ROWS = [(n + 0.5, 10 - n, "ab"[n % 2]) for n in range(12)]
BODY = table(*ROWS)
CLEAN = "x,z,y\n" + BODY


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("Export of 3 May,,\n,,\n" + CLEAN, id="title padded by a spreadsheet"),
        pytest.param("Site,North\nRows,12\n\n" + CLEAN, id="facts above the header"),
        pytest.param("sep=,\n" + CLEAN, id="Excel's delimiter line"),
        pytest.param("# x,z,y\n" + BODY, id="header as a comment"),
        pytest.param("# remark\n" * 700 + CLEAN, id="long preamble"),
        pytest.param("x,z,y\n" + table(*ROWS[:5]) + "x,z,y\n" + table(*ROWS[5:]), id="joined files"),
        pytest.param(CLEAN + "#3.5,1,a\n", id="row commented out"),
        pytest.param(CLEAN.replace("\n", "\r"), id="carriage returns"),
        pytest.param(
            ",x,z,y\n" + table(*((n, *row) for n, row in enumerate(ROWS))), id="index of a data frame"
        ),
        pytest.param(
            '"x","z","y"\n' + table(*((f'"{n}"', *r) for n, r in enumerate(ROWS))), id="row names of R"
        ),
        pytest.param("x,z,y\n" + BODY.replace("\n", ",\n"), id="closing delimiter in the rows only"),
        pytest.param(CLEAN.replace("-", "\u2212"), id="typeset minus"),
    ],
)
def test_files_as_they_are_saved_read_as_the_clean_one(text, tmp_path):
    shelf = Shelf(tmp_path)
    assert shelf.rows(text) == in_order(ROWS)
    assert shelf.columns.target_names == ("y",)


@pytest.mark.parametrize(
    ("first", "is_header"),
    [
        ("Letter,1,2,3", True),
        ("kind,2019,2020,2021", True),
        ("a,1,2,3", False),
        ("rare,7,1,4", False),
        ("a,NA,?,", False),
    ],
)
def test_a_first_row_is_a_header_only_if_it_is_unlike_the_rest(first, is_header, tmp_path):
    body = table(*(("ab"[n % 2], n % 5, n % 3, n % 7) for n in range(20)))
    ingested = Shelf(tmp_path, target=0).ingest(f"{first}\n{body}")
    assert (ingested.columns.named, ingested.rows) == (is_header, 21 - is_header)


def test_a_table_of_text_keeps_its_first_row_unless_that_names_the_columns(tmp_path):
    body = table(*(("xyz"[n % 3], "uv"[n % 2], "ab"[n % 4 // 2]) for n in range(20)))
    assert Shelf(tmp_path).ingest(body).rows == Shelf(tmp_path).ingest("cap,stem,kind\n" + body).rows == 20


def test_rows_that_begin_with_a_hash_are_not_comments(tmp_path):
    rows = [("#ff0000", 1, "a"), ("#00ff00", 2, "b"), ("blue", 3, "a"), ("#ff0000", 4, "b")]
    assert Shelf(tmp_path).rows("colour,x,y\n" + table(*rows)) == in_order(rows)


@pytest.mark.parametrize(("first", "ignore"), [("# one", ()), ("#", ()), ("#17", "name")])
def test_a_line_that_could_be_a_row_or_a_comment_needs_the_configs_word(first, ignore, tmp_path):
    names = ["7", "8"] if ignore else ["red", "blue"]
    text = "name,x,y\n# checked, 3 May, twice\n" + table(*((name, 1, "a") for name in [*names * 3, first]))
    assert "line 9: this could be a row or a comment" in Shelf(tmp_path, ignore=ignore).refusal(text)
    assert Shelf(tmp_path, ignore=ignore, comment="#").ingest(text).rows == 6
    assert Shelf(tmp_path, ignore=ignore, comment="# checked").ingest(text).rows == 7


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize("name", ["#", "#rooms", "# of rooms"])
def test_a_first_name_may_begin_with_a_hash(name, delimiter, tmp_path):
    text = f"{name},z,y\n{BODY}".replace(",", delimiter)
    assert Shelf(tmp_path, target=name).ingest(text).columns.targets == (0,)
    shelf = Shelf(tmp_path)
    shelf.ingest(f"z,{name},y\n1,2,a\n")
    assert shelf.rows(text) == in_order((z, x, y) for x, z, y in ROWS)


def test_years_above_columns_of_numbers_are_a_header(tmp_path):
    assert Shelf(tmp_path).ingest("2019,2020,2021\n" + "0.5,1.5,2.5\n" * 5).rows == 5


@pytest.mark.parametrize("above", [table(*ROWS[:1]), "p,q,r,s\n" + "1,2,3,4\n" * 5])
def test_rows_above_the_header_are_not_skipped_as_a_title(above, tmp_path):
    lines = above.count("\n")
    assert f"data.skip_lines = {lines}" in Shelf(tmp_path, target="y").refusal(above + CLEAN)
    assert Shelf(tmp_path, target="y", skip_lines=lines).rows(above + CLEAN) == in_order(ROWS)


def test_the_config_overrides_each_guess(tmp_path):
    settings = {"delimiter": ":", "skip_lines": 1, "header": True, "comment": "%", "decimal": ","}
    shelf = Shelf(tmp_path, encoding="cp1252", missing=["-999"], task="classification", **settings)
    text = "1:2:3\n4:5:6\n% remark\n1.234:-999,0:café\n2,5:7:NA\n".encode("cp1252")
    assert shelf.rows(text) == in_order([(1234, None, "café"), (2.5, 7, "NA")])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_until_the_config_names_it(encoding, tmp_path):
    text = CLEAN.replace("a\n", "é\n").encode(encoding)
    assert "data.encoding" in Shelf(tmp_path).refusal(text)
    assert Shelf(tmp_path, encoding=encoding).ingest(text).labels == ("b", "é")


def test_thousands_are_read_where_they_are_unmistakable(tmp_path):
    assert Shelf(tmp_path).rows('x,y\n"1,234.5",a\n"2,000",b\n') == in_order([(1234.5, "a"), (2000, "b")])
    assert Shelf(tmp_path).rows("x;y\n1.234,5;a\n2 000;b\n") == in_order([(1234.5, "a"), (2000, "b")])
    assert "'1,234' could have decimals or thousands" in Shelf(tmp_path).refusal("x\ty\n1,234\ta\n7\tb\n")


def test_a_point_that_may_group_thousands_is_refused_after_files_with_decimal_commas(tmp_path):
    shelf, doubtful = Shelf(tmp_path), "x;y\n1.234;a\n"
    assert Shelf(tmp_path).rows(doubtful) == [(pytest.approx(1.234), "a")]
    shelf.ingest("x;y\n1.234,5;a\n")
    assert "data.decimal" in shelf.refusal(doubtful)
    assert "data.decimal" in shelf.refusal("x;y\n" + "1;a\n" * 2000 + "1.234;a\n" + "1;a\n" * 900)


@pytest.mark.parametrize(("group", "decimal"), [".,", ",."])
def test_counts_with_grouped_thousands_are_not_read_as_fractions(group, decimal, tmp_path):
    text = f"x;y\n987;a\n1{group}234;b\n56{group}789;a\n"
    assert "data.decimal" in Shelf(tmp_path).refusal(text)
    assert Shelf(tmp_path, decimal=decimal).rows(text) == in_order([(987, "a"), (1234, "b"), (56789, "a")])


@pytest.mark.parametrize(("late", "value"), [("2,5", 2.5), ("2.5", 2.5), ("None", None), ("1e+05", 100_000)])
def test_a_first_decimal_or_missing_mark_may_come_late(late, value, tmp_path):
    text = "x;y\n" + "1;a\n2;b\n" * 1000 + f"{late};c\n" + "1;a\n2;b\n" * 500
    assert in_order([(value, "c")])[0] in Shelf(tmp_path).rows(text)


def test_dates_that_could_go_either_way_follow_the_config_or_an_earlier_file(tmp_path):
    doubtful, february = "day,y\n01/02/2024,a\n", [(1706745600.0, "a")]
    assert "data.date_order" in Shelf(tmp_path).refusal(doubtful)
    assert Shelf(tmp_path, date_order="day-first").rows(doubtful) == february
    shelf = Shelf(tmp_path)
    shelf.ingest("day,y\n25/01/2024,a\n")
    assert shelf.rows(doubtful) == february


def test_times_with_offsets_are_the_same_moment(tmp_path):
    times = [
        "2024-02-01T13:30:00Z",
        "2024-02-01 19:00+05:30",
        '"Feb 1, 2024 1:30 PM"',
        "2024/2/1 08:30:00 -0500",
    ]
    assert set(Shelf(tmp_path).rows("at,y\n" + table(*((each, "a") for each in times)))) == {
        (1706794200.0, "a")
    }


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        (b"oops,1,a", "line 1004, column 'x': 'oops' is not a finite number"),
        (b"1,inf,a", "line 1004, column 'z': 'inf' is not a finite number"),
        (b"1,2", "line 1004: expected 3 fields but found 2"),
        (b"1,2,a,b", "line 1004: expected 3 fields but found 4"),
        (b'1,2,"a\n3,4,"b', "line 1004: a quote opens a field here"),
        (b"1,2,\xe9", "line 1004: this is not UTF-8"),
    ],
)
def test_a_bad_row_refuses_the_file_with_its_true_line(row, message, pack, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RANGE_BYTES", 3000)
    text = b'x,z,y\n1,2,"a\nb"\n' + b"1.5,2,a\n\n" * 500 + row + b"\n" + b"1.5,2,a\n" * 500
    assert f"rows.csv, {message}" in Shelf(tmp_path).refusal(pack(text))


@pytest.mark.parametrize("first", ["1.5,2", "oops,2,a", "1.5,2,a,b"])
def test_a_bad_first_row_is_not_taken_for_a_title_or_a_header(first, tmp_path):
    assert "line 1" in Shelf(tmp_path).refusal(f"{first}\n{BODY}")


def test_a_total_below_the_table_is_no_sample(tmp_path):
    text = "name,x,y\n" + table(*((f"n{n}", n, n * 1.5) for n in range(9))) + "Total,36,54\n"
    assert "line 11: this row looks like a total" in Shelf(tmp_path, ignore="name").refusal(text)


def test_a_total_is_also_known_by_its_key(tmp_path):
    text = "x,id,y\n" + table(*((n, 100 + n, n * 1.5) for n in range(9))) + "36,Total,54\n"
    assert "line 11: this row looks like a total" in Shelf(tmp_path, key=["id"]).refusal(text)


@pytest.mark.parametrize("ending", ["1.25", "1.25,", "1.25,3,", "1.25,3,vers", '1.25,3,"vers'])
def test_a_file_cut_off_in_a_row_is_refused_even_if_bad_rows_are_allowed(ending, tmp_path):
    text = "x,z,y\n" + "1.25,3,versicolor\n2.25,4,setosa\n" * 5 + ending
    assert "line 12: the file ends in the middle" in Shelf(tmp_path, max_bad_rows=5).refusal(text)


def test_a_last_number_with_too_few_decimals_is_cut_off(tmp_path):
    text = table(*((n, f"{n / 7:.4f}") for n in range(40)))
    assert Shelf(tmp_path).ingest(text[:-1]).rows == 40
    assert "ends in the middle" in Shelf(tmp_path).refusal(text[:-3])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\n\n", "has no rows"),
        (b"x,y\n", "has no rows"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cut short or damaged"),
        (b'[{"x": 1, "y": 2}]\n', "is JSON"),
        (b"word\nother\nword\nother\n", "no column to learn from"),
    ],
)
def test_a_file_that_is_no_table_says_what_it_is(content, message, tmp_path):
    assert message in Shelf(tmp_path).refusal(content)


def test_a_fixed_width_refuses_any_other(tmp_path):
    shelf = Shelf(tmp_path, width=5, target=[2, 3, 4])
    assert "line 1: expected 5 fields but found 4" in shelf.refusal("1,2,0,1\n" * 9)
    assert "line 1: expected 5 fields but found 6" in shelf.refusal("1,2,0,1,0,7\n" * 9)
    assert shelf.rows(" -0.5, -0.25,0,0,1\n  0.5,  0.25,1,0,0\n") == [(-0.5, -0.25, "2"), (0.5, 0.25, "0")]


@pytest.mark.parametrize("row", ["1," + "9" * 5000, '1,"never closed'])
def test_a_row_past_the_limit_is_refused(row, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 4000)
    monkeypatch.setattr(limits, "RANGE_BYTES", 3000)
    assert "longer than the limit" in Shelf(tmp_path).refusal("1,a\n" * 900 + row + "\n" + "1,a\n" * 3000)


def test_too_many_columns_classes_or_unpacked_bytes_are_refused(tmp_path, monkeypatch):
    assert "the limit is 200,000" in Shelf(tmp_path, delimiter=",").refusal("1," * 200_000 + "1\n")
    many = table(*((n, n) for n in range(10_001)))
    assert "the limit is 10,000" in Shelf(tmp_path, task="classification").refusal(many)
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 1 << 20)
    assert "data.max_expansion" in Shelf(tmp_path).refusal(gzip.compress(b"1,a\n" * 500_000))
