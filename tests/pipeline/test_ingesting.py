"""Every delivered row is stored once."""

import gzip
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.project import blobs, csv
from tidemill.data.ingest import contents
from tidemill.data.ingest.arrivals import training_files
from tidemill.errors import InputError
from tidemill.executor import serially
from tidemill.pipeline import overview
from tidemill.pipeline.context import RunContext
from tidemill.readers.sources.files import Source, stat
from tidemill.store.notices import Notices, write_notices

ROWS = blobs(300, 0)


def stored(project):
    return sum(delivery.rows for delivery in project.ledger().active())


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def test_the_same_bytes_under_a_new_name_are_skipped(project):
    project.deliver("a.csv", ROWS)
    project.deliver("b.csv", ROWS)
    assert project.ingest().new_rows == 300
    assert "b.csv: it has the same bytes as" in project.said


def test_an_unchanged_or_touched_file_is_read_at_most_once_more(project, monkeypatch):
    path = project.deliver("a.csv", ROWS)
    project.ingest()
    path.touch()
    assert project.ingest().new_rows == 0
    monkeypatch.setattr(Source, "read", lambda *_: pytest.fail("the file was read"))
    assert project.ingest().new_rows == 0


def test_other_bytes_under_a_known_name_are_new_even_with_the_old_size_and_date(project):
    path = project.deliver("today.csv", ROWS)
    project.ingest()
    before = path.stat()
    project.deliver("today.csv", [(y, x, label) for x, y, label in ROWS])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.ingest().new_rows == 300
    assert stored(project) == 600


def test_a_late_file_with_an_old_date_counts(project):
    project.deliver("b.csv", ROWS[:200])
    project.ingest()
    os.utime(project.deliver("a.csv", ROWS[200:]), (0, 0))
    assert project.ingest().new_rows == 100


@pytest.mark.parametrize("rotated", [False, True])
def test_a_log_that_grew_adds_only_its_tail_and_never_half_a_row(project, rotated):
    path = project.deliver("log.csv", ROWS[:100])
    project.ingest()
    if rotated:
        path = path.rename(path.with_name("log.1.csv"))
    append(path, csv(ROWS[100:150], None) + "0.5,0.2")
    assert project.ingest().new_rows == 50
    append(path, "5,a")
    assert project.ingest().new_rows == 0
    append(path, "\n")
    assert project.ingest().new_rows == 1
    assert stored(project) == 151


def test_a_last_row_that_turns_out_to_be_half_of_one_is_replaced(project):
    path = project.deliver("log.csv", csv(ROWS[:100]) + "1,2,ca")
    project.ingest()
    append(path, "t\n3,4,a\n")
    project.ingest()
    (delivery,) = project.ledger().active()
    assert (delivery.rows, sorted(delivery.labels)) == (102, ["a", "b", "c", "cat"])


def test_a_writer_that_puts_line_ends_first_loses_no_row(project):
    path = project.deliver("log.csv", csv(ROWS[:100]).rstrip())
    project.ingest()
    append(path, "\n" + csv(ROWS[100:150], None).rstrip())
    assert project.ingest().new_rows == 50


def test_a_compressed_log_that_grew_is_stored_once(project):
    path = project.incoming / "log.csv.gz"
    path.write_bytes(gzip.compress(csv(ROWS[:100]).encode()))
    project.ingest()
    path.write_bytes(path.read_bytes() + gzip.compress(csv(ROWS[100:], None).encode()))
    project.ingest()
    assert stored(project) == 300


def test_only_replace_retires_rows(project):
    path = project.deliver("a.csv", ROWS[:100])
    project.deliver("b.csv", ROWS[100:150])
    project.ingest()
    project.deliver("a.csv", ROWS[150:])
    project.ingest()
    assert stored(project) == 300
    project.ingest(replacing=[path])
    assert stored(project) == 200
    assert project.ingest().new_rows == 0


def test_a_source_deleted_after_ingest_loses_nothing(project):
    path = project.deliver("a.csv", ROWS)
    named = {"data.train": str(path), "training.epochs": 1}
    project.ingest(named)
    path.unlink()
    assert project.train(named).new_rows == 300


def test_unfinished_hidden_and_test_files_are_left_alone(project):
    for seed, name in enumerate(
        ["a.csv", ".b.csv", "c.csv.part", "d.tmp", "train-images-idx3-ubyte", "t.csv"]
    ):
        project.deliver(name, blobs(100, seed))
    ingested = project.ingest({"data.test": str(project.incoming / "t.csv")})
    assert (ingested.new_rows, ingested.refused) == (100, {})


@pytest.mark.skipif(not os.path.isdir("/proc"), reason="only Linux tells who writes to a file")  # noqa: PTH112
def test_a_file_whose_writer_has_paused_waits_until_it_is_closed(project):
    with (project.incoming / "a.csv").open("w") as writer:
        print(csv(ROWS[:100]), end="", file=writer, flush=True)
        assert project.train().outcome == "nothing-new"
        assert len(overview.status(project.ledger())["waiting"]) == 1
        writer.write(csv(ROWS[100:], None))
    assert project.ingest().new_rows == 300
    assert not overview.status(project.ledger())["waiting"]


def test_a_file_that_changes_while_it_settles_waits(project):
    path, stop = project.deliver("a.csv", ROWS), threading.Event()

    def write():
        while not stop.wait(0.01):
            append(path, "1,2,a\n")

    with ThreadPoolExecutor() as threads:
        threads.submit(write)
        ingested = project.ingest({"retrain.settle_seconds": 0.5})
        stop.set()
    assert (ingested.new_rows, ingested.waiting) == (0, [str(path)])


@pytest.mark.skipif(not os.path.isdir("/proc"), reason="only Linux tells who writes to a file")  # noqa: PTH112
def test_a_log_that_is_never_closed_gives_its_whole_lines(project):
    path = project.incoming / "log.csv"
    with path.open("w") as writer:
        print(csv(ROWS[:100]) + "1,2,ca", end="", file=writer, flush=True)
        write_notices(project.store, Notices(waiting={str(path): time.time() - 3600}))
        assert project.ingest().new_rows == 100
        print("t", file=writer, flush=True)
        assert project.ingest().new_rows == 1


def test_a_refused_file_blocks_no_other_and_is_listed_until_it_is_mended(project):
    project.deliver("a.csv", ROWS[:200])
    bad = project.deliver("b.csv", csv(ROWS[200:250]) + "1,2\n")
    outcome = project.train()
    assert (outcome.outcome, outcome.new_rows, outcome.exit_status) == ("promoted", 200, 2)
    assert "line 52" in outcome.refused[str(bad)]
    assert project.train().exit_status == 2
    assert [each["file"] for each in overview.status(project.ledger())["refused"]] == [str(bad)]
    project.deliver("b.csv", ROWS[200:250])
    assert (project.ingest().new_rows, overview.status(project.ledger())["refused"]) == (50, [])


def test_an_empty_folder_is_an_error_only_until_there_are_rows(project):
    with pytest.raises(InputError, match=r"data\.train: there is no file in .*incoming"):
        project.ingest()
    path = project.deliver("a.csv", ROWS)
    project.ingest()
    path.unlink()
    assert project.ingest().new_rows == 0


def test_runs_that_ingest_at_once_store_each_file_once(project):
    for seed in range(4):
        project.deliver(f"{seed}.csv", blobs(100, seed))
    with ThreadPoolExecutor() as threads:
        reports = list(threads.map(lambda _: project.ingest(), range(3)))
    assert sum(ingested.new_rows for ingested in reports) == stored(project) == 400


def test_a_prefix_has_the_digest_of_a_file_that_ends_there(tmp_path, monkeypatch):
    monkeypatch.setattr(contents, "_BLOCK_BYTES", 8)
    text = b"0123456\n89\nabcdefghijklmn\nop"

    def content(length, lengths=()):
        (tmp_path / "a").write_bytes(text[:length])
        return contents.read_content(stat(str(tmp_path / "a")), lengths, serially)

    whole = content(len(text), range(1, 40))
    assert whole.whole_lines == len(text) - 2
    for length in range(1, len(text) + 1):
        assert whole.prefixes[length].digest == content(length).prefixes[length].digest
        assert whole.prefixes[length].ends_line == text[:length].endswith(b"\n")
    assert len({prefix.digest for prefix in whole.prefixes.values()}) == len(text) + 1


def test_replace_spares_the_earlier_nights_of_an_export_however_often_it_is_run(project):
    for rows in (ROWS[:100], ROWS[100:150]):
        path = project.deliver("today.csv", rows)
        project.ingest()
    append(path, csv(ROWS[150:160], header=None))
    project.ingest()
    project.deliver("today.csv", ROWS[200:220])
    for _ in range(2):
        project.ingest(replacing=[path])
        assert stored(project) == 120


def test_a_bad_line_in_a_log_that_stays_open_is_reported(project):
    path = project.deliver("log.csv", ROWS[:100])
    project.ingest()
    with path.open("a") as writer:
        print("1,2", file=writer, flush=True)
        assert "line 102" in project.ingest().refused[str(path)]


def test_a_refused_file_is_tried_again_once_a_later_one_has_settled_its_dates(project):
    for day in (1, 13):
        project.deliver(
            f"{day:02}.csv", csv([(f"{day:02}/02/2025", *row) for row in ROWS[:50]], "day,x,y,label")
        )
    assert len(project.ingest().refused) == 1
    assert (project.ingest().refused, stored(project)) == ({}, 100)


def test_a_folder_that_cant_be_listed_is_not_taken_for_one_that_is_gone(project, monkeypatch):
    def denied(path):
        raise PermissionError(13, "Permission denied", path)

    known = [str(project.deliver("a.csv", ROWS))]
    monkeypatch.setattr(os, "scandir", denied)
    with pytest.raises(InputError, match=r"Could not list .*incoming: Permission denied"):
        training_files([str(project.incoming)], [], known, project.store.location)


def test_a_small_file_is_stored_without_workers_and_as_they_would_store_it(project, on_dask, monkeypatch):
    def stored(each):
        each.deliver("a.csv", blobs(300, 0))
        each.ingest()
        ((segment,),) = (delivery.segments for delivery in each.ledger().active())
        return {
            one.key.removeprefix(segment.name): each.store.get(one.key)
            for one in each.store.list(segment.name)
        }

    by_workers = stored(on_dask)
    project.workers = None
    monkeypatch.delattr(RunContext, "executor")
    assert stored(project) == by_workers
    assert not project.store.list("runs")
