"""Any table, in any spelling and cut at any byte ranges, stores the same values, each row once."""

import gzip
import random
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.data.storing import Shelf, in_order
from tidemill.readers import limits
from tidemill.readers.text import delimited

WORDS = ["red", "green", "Zürich", "東京", "#hash", "o'clock"]
AWKWARD = ["a, b", "c;d", "e|f", 'say "hi"', '5" pipe', "two\nlines", 'x\n1,2,"3"\n4', "two words"]
MISSING = ["", "NA", "?", "N/A", "nan", "NULL"]


def random_table(draw):
    """Names, kinds and rows. The numbers are exact in float32, so no way of storing them may change them."""
    kinds = ["fraction", *draw.choices(["fraction", "whole", "category", "date"], k=draw.randint(1, 4))]
    draw.shuffle(kinds)
    words = WORDS + AWKWARD * draw.randint(0, 1)
    makers = {
        "fraction": lambda: (2 * draw.randint(-40_000, 40_000) + 1) / 4,
        "whole": lambda: float(draw.choice([0, 7, -3, 250, 100_000, draw.randint(-999, 999)])),
        "category": lambda: draw.choice(words),
        "date": lambda: datetime(2024, 1, 13, tzinfo=UTC) + timedelta(days=draw.randint(0, 15)),
    }
    gaps = draw.choice([0, 0.1])
    rows = [
        [
            *(None if draw.random() < gaps else makers[kind]() for kind in kinds),
            draw.choice(["yes", "no", "so-so"]),
        ]
        for _ in range(draw.randint(30, 70))
    ]
    return [*(f"{kind}_{n}" for n, kind in enumerate(kinds)), "label"], [*kinds, "category"], rows


def as_stored(kinds, rows):
    def cell(kind, value):
        if value is None:
            return "" if kind == "category" else None
        return value.timestamp() if kind == "date" else value

    return in_order([cell(kind, value) for kind, value in zip(kinds, row, strict=True)] for row in rows)


def spelled(draw, names, rows, *, header):
    delimiter = draw.choice([",", ";", "\t", "|", " "])
    comma = delimiter in ";\t|" and draw.random() < 0.4
    quote_all, padding = draw.random() < 0.2, draw.choice(["", "", " ", "   "])
    missing = draw.choice(MISSING[delimiter == " " :])
    date_form = draw.choice(
        ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d.%m.%y", "%Y-%m-%dT%H:%M:%SZ", "%d-%b-%Y"]
    )

    def field(value):
        if isinstance(value, float):
            text = draw.choice([f"{value:.2f}", f"{value:.10g}", f"{value:.8e}", f"{value:+.2f}"])
            text = text.replace(".", ",") if comma else text
        else:
            text = (
                missing if value is None else value if isinstance(value, str) else value.strftime(date_form)
            )
        needs_quotes = (
            delimiter in text or "\n" in text or text.startswith('"') or ('"' in text and draw.random() < 0.5)
        )
        return '"' + text.replace('"', '""') + '"' if quote_all or needs_quotes else text

    end, closing = draw.choice(["\n", "\r\n"]), delimiter * (draw.random() < 0.15)
    headings = [draw.choice([name, name.upper(), name.replace("_", " ")]) for name in names]
    lines = [(delimiter + padding).join(map(field, row)) + closing for row in [headings] * header + rows]
    for _ in range(draw.choice([0, 0, 3])):
        lines.insert(draw.randint(1, len(lines)), draw.choice(["", "  ", "# a remark, with; all|marks"]))
    title = draw.choice([[], [], ["Export", ""], ["# made by a script"]])
    text = draw.choice(["", "\ufeff"]) + end.join(title + lines) + draw.choice([end, end, ""])
    packers = [bytes] * 4 + [gzip.compress, lambda raw: pa.compress(raw, "zstd", asbytes=True)]
    return draw.choice(packers)(text.encode())


@pytest.mark.parametrize("seed", range(60))
def test_any_spelling_cut_anywhere_stores_each_row_once_and_on_the_same_side(seed, tmp_path, monkeypatch):
    draw = random.Random(seed)
    names, kinds, rows = random_table(draw)
    pyarrow.parquet.write_table(pa.table(list(zip(*rows, strict=True)), names), tmp_path / "clean.parquet")
    clean = Shelf(tmp_path, holdout=0.3)
    reference = clean.ingest(tmp_path / "clean.parquet")
    assert clean.stored(reference) == as_stored(kinds, rows)

    monkeypatch.setattr(limits, "RANGE_BYTES", draw.choice([draw.randint(150, 900), 1 << 20]))
    monkeypatch.setattr(delimited, "_LEAST_ARROW_BYTES", draw.randint(20, 400))
    first = Shelf(tmp_path, holdout=0.3)
    as_first_file = first.ingest(spelled(draw, names, rows, header=draw.random() < 0.7))

    order = draw.sample(range(len(names)), len(names))
    shuffled = [[row[each] for each in order] for row in rows]
    as_later_file = clean.ingest(spelled(draw, [names[each] for each in order], shuffled, header=True))

    for ingested in (as_first_file, as_later_file):
        assert clean.stored(ingested) == as_stored(kinds, rows)
        assert clean.hashes(ingested) == clean.hashes(reference)


@pytest.mark.parametrize("range_bytes", [1, 5, 11, 23, 47])
def test_ranges_that_begin_inside_quotes_leave_no_stray_segment(range_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RANGE_BYTES", range_bytes)
    lookalike = "first\n9,row,b\n8,row,a\nlast"
    text = f'x,note,y\n1,"{lookalike}",a\n2,6" nail,b\n3,"""",a\n4,"\n{lookalike}",b\n'
    shelf = Shelf(tmp_path)
    ingested = shelf.ingest(text)
    expected = [(1, lookalike, "a"), (2, '6" nail', "b"), (3, '"', "a"), (4, lookalike, "b")]
    assert shelf.stored(ingested) == in_order(expected)
    written = {each.key.split("/")[1] for each in shelf.store.list("segments")}
    assert written == {segment.name.split("/")[1] for segment in ingested.segments}
