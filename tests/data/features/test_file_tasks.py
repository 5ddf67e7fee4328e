"""Large files are predicted and scored part by part on workers, with the very results of one pass."""

import gzip
from itertools import count

import pyarrow as pa
import pytest
from pyarrow.csv import ParseOptions, read_csv
from pyarrow.parquet import read_table, write_table

from tests.project import Listener, Project, blobs, csv
from tidemill.cluster.threads import ThreadExecutor
from tidemill.config.cluster import ClusterConfig
from tidemill.data.features import file_tasks
from tidemill.errors import InputError
from tidemill.pipeline import serving
from tidemill.pipeline.serving import WorkerChoice
from tidemill.progress import Progress

HEADER = "note,x,y,label"
# A cut inside the note leaves lines that look like rows, and some that are bad.
ROWS = [(f'"{n}\n7,1,2,a\nand"' if n % 3 else n, *row) for n, row in enumerate(blobs(300, 1))]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("tasks"))
    project.deliver("a.csv", blobs(400, 0))
    project.train()
    (project.folder / "new.csv").write_text(text := csv(ROWS, HEADER))
    (project.folder / "new.csv.gz").write_bytes(gzip.compress(text.encode()))
    table = read_csv(project.folder / "new.csv", parse_options=ParseOptions(newlines_in_values=True))
    write_table(table, project.folder / "new.parquet", row_group_size=40)
    return project


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(serving, "_SMALL_FILE_BYTES", 0)
    monkeypatch.setattr(file_tasks, "_PART_ROWS", 70)


@pytest.fixture(params=["threads", "dask"])
def workers(request):
    if request.param == "threads":
        return WorkerChoice(ClusterConfig(workers=3))
    return WorkerChoice(running=request.getfixturevalue("shared_cluster").access)


def predicted(project, file, output, workers=None, progress=None, **settings):
    paths = str(project.config_path), str(project.folder / file), project.folder / output
    serving.predict(*paths, None, progress or Progress(), "cpu", settings, ["note"], workers)
    return paths[2]


def scores(project, file, workers=None):
    paths = str(project.config_path), str(project.folder / file)
    return serving.evaluate(*paths, None, Progress(), "cpu", None, workers)


@pytest.mark.parametrize("file", ["new.csv", "new.csv.gz", "new.parquet"])
def test_every_row_keeps_its_place_whoever_reads_it(project, file, workers, request):
    whole, whole_scores = read_table(predicted(project, file, "whole.parquet")), scores(project, file)
    request.getfixturevalue("large")
    alone = WorkerChoice(ClusterConfig(workers=1))
    expected = predicted(project, file, "alone.csv", alone).read_bytes()
    assert predicted(project, file, "spread.csv", workers).read_bytes() == expected
    found = read_table(predicted(project, file, "spread.parquet", workers))
    assert found["note"].to_pylist() == [str(row[0]).strip('"') for row in ROWS]
    assert found["p_a"].to_pylist() == pytest.approx(whole["p_a"].to_pylist(), abs=1e-5)
    assert (found := scores(project, file, workers)) == scores(project, file, alone)
    assert (found["rows"], found["loss"]) == (300, pytest.approx(whole_scores["loss"], abs=1e-5))


def test_bad_rows_count_for_the_whole_file_and_are_named_by_their_line(project, large, workers):
    rows = [(n, "oops" if n in (150, 290) else x, y, label) for n, (x, y, label) in enumerate(blobs(300, 1))]
    (project.folder / "bad.csv").write_text(csv(rows, HEADER))
    with pytest.raises(InputError, match=r"line 152, column 'x'.*first of over 1 bad"):
        predicted(project, "bad.csv", "bad.parquet", workers, **{"data.max_bad_rows": 1})
    assert not (project.folder / "bad.parquet").exists()
    found = read_table(predicted(project, "bad.csv", "passed.parquet", workers, **{"data.max_bad_rows": 2}))
    assert pa.compute.indices_nonzero(found["prediction"].is_null()).to_pylist() == [150, 290]


def elsewhere(locations):
    return []


def test_workers_that_dont_see_the_file_are_sent_its_rows(project, large, shared_cluster, monkeypatch):
    expected = predicted(project, "new.csv", "here.csv").read_bytes()
    request = serving._open(str(project.config_path), str(project.folder / "new.csv"), None, None)
    monkeypatch.setattr(serving, "_open", lambda *_: request)
    monkeypatch.setattr(serving, "find", elsewhere)
    monkeypatch.setattr(file_tasks._Reading, "__reduce_ex__", lambda *_: pytest.fail("a part was sent"))
    found = predicted(project, "new.csv", "sent.csv", WorkerChoice(running=shared_cluster.access))
    assert found.read_bytes() == expected


def test_a_cluster_that_cant_be_used_leaves_the_work_to_this_machine(project, large):
    listener, workers = Listener(), WorkerChoice(ClusterConfig(address="ftp://127.0.0.1:1"))
    assert len(read_table(predicted(project, "new.csv", "out.parquet", workers, listener))) == 300
    assert "This machine does the work" in listener.said[0]


def test_threads_take_only_a_few_items_ahead():
    items = count()
    results = ThreadExecutor(ClusterConfig(workers=2, device="cpu"), Progress()).stream("test", abs, items)
    assert [next(results) for _ in range(20)] == list(range(20))
    assert next(items) <= 25
