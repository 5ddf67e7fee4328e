"""What `predict` writes, how it reads, and what it leaves alone."""

import json
from datetime import date

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow.parquet import read_table, write_table

import tidemill
from tests.project import CONFIG, Project, blobs, csv
from tidemill.errors import InputError
from tidemill.pipeline import serving
from tidemill.progress import Progress

ROWS = [(f"00{n}", x, y) for n, (x, y, _) in enumerate(blobs(5, 1))]
AS_TEXT = {"dtype": {"order_id": str}}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("serving"))
    project.deliver("a.csv", blobs(400, 0))
    project.train()
    (project.folder / "new.csv").write_text(csv(ROWS, "order_id,x,y"))
    return project


def predict(project, file="new.csv", output="out.csv", where="job.toml", **options):
    folder = project.folder
    serving.predict(str(folder / where), str(folder / file), folder / output, None, Progress(), **options)
    return folder / output


@pytest.mark.parametrize(
    ("name", "read"),
    [
        *((f"a.csv{end}", lambda path: pd.read_csv(path, **AS_TEXT)) for end in ("", ".gz", ".bz2", ".xz")),
        ("a.csv.zst", lambda path: pd.read_csv(pa.input_stream(path), **AS_TEXT)),
        ("a.scores", lambda path: pd.read_csv(path, **AS_TEXT)),
        ("a.tsv", lambda path: pd.read_csv(path, sep="\t", **AS_TEXT)),
        ("a.PARQUET", pd.read_parquet),
        ("a.feather", pd.read_feather),
        ("a.jsonl", lambda path: pd.DataFrame(map(json.loads, path.read_text().splitlines()))),
        ("a.json", lambda path: pd.DataFrame(json.loads(path.read_text()))),
        ("a.xlsx", lambda path: pd.read_excel(path, engine="calamine", **AS_TEXT)),
    ],
)
def test_the_outputs_ending_names_its_format(name, read, project):
    written, model = read(predict(project, output=name)), tidemill.load(project.config_path)
    inputs = [row[1:] for row in ROWS]
    assert list(written) == ["order_id", "prediction", "p_a", "p_b", "p_c"]
    assert written["order_id"].tolist() == [row[0] for row in ROWS]
    assert written["prediction"].tolist() == model.predict(inputs).tolist()
    assert written.iloc[:, 2:].to_numpy() == pytest.approx(model.predict_proba(inputs), abs=1e-6)


@pytest.mark.slow
def test_the_command_keeps_columns_with_their_types(project):
    columns = {"x": [0.5], "y": [1.5], "ticket": [2**63 - 1], "day": [date(2024, 1, 2)], "note": ["=1+1"]}
    write_table(pa.table(columns), project.folder / "typed.parquet")
    keep = ["--keep", "Ticket", "--keep", "day", "--keep", "x", "--keep", "note"]
    project.command("predict", "job.toml", "typed.parquet", "-o", "kept.parquet", *keep)
    del columns["y"]
    assert read_table(project.folder / "kept.parquet").select(range(4)).to_pydict() == columns
    sheet = predict(project, "typed.parquet", "kept.xlsx", keep=["ticket", "note"])
    assert pd.read_excel(sheet, engine="calamine", dtype=str).iloc[0, :2].tolist() == [str(2**63 - 1), "=1+1"]
    with pytest.raises(InputError, match="--keep names the column 'tiket', but"):
        predict(project, "typed.parquet", keep=["tiket"])


def test_an_identifier_is_copied_unasked_and_other_extra_columns_are_not(project):
    (project.folder / "extra.csv").write_text(
        csv([(f"c{row[0]}", "web", *row[1:]) for row in ROWS], "who,via,x,y")
    )
    assert predict(project, "extra.csv").read_text().startswith("who,prediction,")


def test_a_file_without_rows_gives_a_table_without_rows(project):
    (project.folder / "none.csv").write_text("id,x,y\n")
    written = read_table(predict(project, "none.csv", "none.parquet"))
    assert (written.column_names[:2], len(written)) == (["id", "prediction"], 0)


def test_a_closing_total_is_not_scored(project):
    (project.folder / "total.csv").write_text(csv([*ROWS, ("Total", 3, 4)], "order_id,x,y"))
    with pytest.raises(InputError, match="line 7: this row looks like a total"):
        predict(project, "total.csv")
    assert (
        predict(project, "total.csv", settings={"data.max_bad_rows": 1}).read_text().endswith("\nTotal,,,,\n")
    )


@pytest.mark.slow
def test_the_config_or_the_command_may_say_how_to_read_the_file(project):
    (project.folder / "old.csv").write_bytes("id,x,y,label\né,1,2,a\n".encode("cp1252"))
    with pytest.raises(InputError, match=r"Set data\.encoding"):
        predict(project, "old.csv")
    config = 'store = "job.store"\n' + CONFIG.replace("[data]", '[data]\nencoding = "cp1252"')
    (project.folder / "old.toml").write_text(config)
    assert "\né," in predict(project, "old.csv", where="old.toml").read_text("utf-8")
    scores = project.command("evaluate", "job.store", "old.csv", "--set", "data.encoding=cp1252", "--json")
    assert scores.json["rows"] == 1
    for key, message in (
        ("data.target", "doesn't apply to a trained version"),
        ("data.encoding", "'x', but"),
    ):
        with pytest.raises(InputError, match=message):
            predict(project, settings={key: "x"})


@pytest.mark.parametrize(
    ("where", "output", "message"),
    [
        ("job.toml", "new.csv", "is the file to predict for"),
        ("job.toml", "incoming/a.csv", "is one of the model's sample files"),
        ("job.store", "incoming/../incoming/a.csv", "is one of the model's sample files"),
        ("job.toml", "incoming/scores.csv", "would be taken for one"),
        ("job.toml", "job.toml", "is the config"),
        ("job.toml", "job.store/scores.csv", "lies in the store"),
        ("job.toml", "scores.xls", "doesn't write .xls"),
        ("job.toml", "scores.parquet.lz4", "doesn't write .parquet.lz4"),
        ("job.toml", "scores.Parquet.snappy.gz", "doesn't write .parquet.snappy"),
    ],
)
def test_nothing_that_the_model_needs_is_overwritten(where, output, message, project):
    path = project.folder / output
    before = path.exists() and path.read_bytes()
    with pytest.raises(InputError, match=message):
        predict(project, output=output, where=where)
    assert (path.exists() and path.read_bytes()) == before
