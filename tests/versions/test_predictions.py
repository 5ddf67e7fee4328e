import csv
from types import SimpleNamespace

import numpy as np
import pytest

from tests.data.storing import Shelf, table
from tidemill.data.features.file_stream import FileStream
from tidemill.data.features.file_tasks import Spread
from tidemill.errors import InputError
from tidemill.progress import Progress
from tidemill.readers import limits
from tidemill.tasks import task_of
from tidemill.versions.predictions import write_predictions

TRAIN = 'id,x,y\n1,-1,"=SUM(A1)"\n2,1,-5\n'


def predicted(folder, text, train=TRAIN, **settings):
    """By a model whose outputs are its first input and the opposite of that."""
    shelf = Shelf(folder, **{"ignore": "id", **settings})
    schema = shelf.schema(shelf.ingest(train))
    signs = np.array([1, -1], np.float32)[: schema.outputs]
    model = SimpleNamespace(
        schema=schema, task=task_of(schema), data=shelf.data, outputs=lambda x: x[:, :1] * signs
    )
    rows = write_predictions(
        model,
        FileStream(shelf.source(text), shelf.data, schema, False),
        folder / "out.csv",
        Spread(),
        Progress(),
    )
    with (folder / "out.csv").open(newline="", encoding="utf-8") as file:
        header, *written = csv.reader(file)
    assert rows == len(written)
    return header, written


def test_every_row_gets_one_in_order_with_its_ignored_columns(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RANGE_BYTES", 100)
    ids = [f"{n:03}" for n in range(60)]
    text = "x,id\n" + table(*((n % 2 * 2 - 1, each) for n, each in enumerate(ids))) + 'NA,"a,\nb"\n,'
    header, rows = predicted(tmp_path, text)
    assert header == ["id", "prediction", "p_-5", "p_=SUM(A1)"]
    assert [row[0] for row in rows] == [*ids, "a,\nb", ""]
    assert [row[1] for row in rows[:2]] == ["'=SUM(A1)", "-5"]
    np.testing.assert_allclose(
        np.array(rows)[[1, 60], 2:].astype(float), [[0.880797, 0.119203], [0.5, 0.5]], atol=1e-6
    )


def test_text_that_a_spreadsheet_would_run_stays_text_and_numbers_stay_numbers(tmp_path):
    formulas, harmless = ["=1+1", "+cmd", "-2+3", "@x", "\t=A1"], ["-3", "-1.5e-3", "+7", "a=b", "x;=1"]
    _, rows = predicted(tmp_path, "id,x\n" + table(*((f'"{each}"', 1) for each in formulas + harmless)))
    assert [row[0] for row in rows] == [f"'{each.strip()}" for each in formulas] + harmless
    assert '"x;=1"' in (tmp_path / "out.csv").read_text()


@pytest.mark.parametrize("text", ["7,1,b\n", "7,1\n", "7,1,\n"])
def test_a_file_without_a_header_may_have_the_target_or_not(text, tmp_path):
    header, rows = predicted(tmp_path, text, "1,-1,b\n2,1,a\n", ignore=0, width=3)
    assert (header[0], rows[0][:2]) == ("0", ["7", "a"])


def test_regressions_are_written_in_their_own_units(tmp_path):
    header, rows = predicted(tmp_path, "x\n1\n", "id,x,u,v\n1,-1,-30,1\n2,1,-10,3\n", target=["u", "v"])
    assert (header, rows) == (["prediction_u", "prediction_v"], [["-10", "1"]])


def test_a_bad_row_leaves_the_old_output_alone_or_keeps_its_place(tmp_path):
    text = "id,x\n1,1\n2,oops\n3\n4,1\n"
    (tmp_path / "out.csv").write_text("before")
    with pytest.raises(InputError, match="line 3, column 'x'"):
        predicted(tmp_path, text)
    assert (tmp_path / "out.csv").read_text() == "before"
    assert not list(tmp_path.glob(".*"))
    _, rows = predicted(tmp_path, text, max_bad_rows=2)
    assert [row[:2] for row in rows] == [["1", "-5"], ["2", ""], ["3", ""], ["4", "-5"]]


def test_the_bare_rows_below_a_spreadsheets_table_get_no_predictions(tmp_path):
    _, rows = predicted(tmp_path, "id,x,y\r\n1,1,\r\n,,\r\n2,,\r\n,,\r\n,,\r\n")
    assert [row[0] for row in rows] == ["1", "", "2"]
