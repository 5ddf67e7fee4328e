"""The command as a script sees it: exit statuses, JSON, and one message for each mistake."""

import json
import os
import subprocess
import sys

import pytest

from tests.project import COMMAND, Project, blobs, csv
from tidemill_flows.cli import main

QUICK = ("--set", "model.hidden=[16]", "--set", "training.epochs=4", "--workers", "1")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A project with one version, and what `train --json` printed."""
    project = Project(tmp_path_factory.mktemp("trained"))
    project.deliver("a.csv", blobs(900, 0))
    (project.folder / "fresh.csv").write_text(csv(blobs(50, 1)))
    return project, project.command("train", "job.toml", *QUICK, "--json").json


@pytest.fixture
def here(trained, monkeypatch, capsys):
    """Runs a command in this process, in the trained project. Returns its status, stdout and stderr."""
    monkeypatch.chdir(trained[0].folder)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    return lambda *words: (main(words), *capsys.readouterr())


def test_the_json_has_the_keys_that_scripts_rely_on(trained, here):
    outcome = trained[1]
    assert (outcome["outcome"], outcome["version"], outcome["parent"]) == ("promoted", 1, None)
    assert (outcome["new_rows"], outcome["replayed_rows"], outcome["recoveries"]) == (900, 0, 0)
    assert (
        min(outcome[key] for key in ("steps", "shards", "workers", "train_seconds", "samples_per_second")) > 0
    )
    assert len(outcome["weights_sha256"]) == 64

    again = json.loads(here("train", "job.toml", "--json")[1])
    assert (again["outcome"], again["metrics"]) == ("nothing-new", outcome["metrics"])
    ingested = json.loads(here("ingest", "job.toml", "--json")[1])
    assert (ingested["new_rows"], ingested["bad_rows"], ingested["ingest_seconds"]) == (0, 0, 0)
    scores = json.loads(here("evaluate", "job.store", "fresh.csv", "--json")[1])
    assert scores["rows"] == 50 and scores["accuracy"] > 0.9 and scores["loss"] > 0
    (version,) = json.loads(here("versions", "job.toml", "--json")[1])
    assert f"hidden 16  accuracy {version['metrics']['accuracy']:.3f}" in here("versions", "job.toml")[1]
    assert [version[key] for key in ("version", "parent", "outcome", "live")] == [1, None, "promoted", True]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train absent.toml", "absent.toml: No such file"),
        ("train job.toml --set training.epoch=3", "training.epochs"),
        ("train job.toml --set training.epochs=-1", "training.epochs"),
        ("train job.toml --data absent.csv", "absent.csv"),
        ("evaluate job.toml absent.csv", "absent.csv"),
        ("evaluate job.toml fresh.csv --version 7", "has no version 7"),
        ("predict incoming fresh.csv -o out.csv", "incoming"),
        ("predict job.toml fresh.csv -o fresh.csv", "fresh.csv"),
        ("predict job.toml fresh.csv -o absent/out.csv", "absent/out.csv"),
        ("export job.toml -o model.pt", ".onnx"),
        ("rollback job.toml 2", "has no version 2"),
        ("retry job.toml a.csv", "a.csv is not held"),
        ("status absent.store", "absent.store"),
        ("scale 2", "tidemill up"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it_and_changes_nothing(trained, here, words, message):
    project = trained[0]
    before = project.ledger().length, (project.folder / "fresh.csv").read_bytes()
    status, out, error = here(*words.split())
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert message in error
    assert (project.ledger().length, (project.folder / "fresh.csv").read_bytes()) == before


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "a.csv is empty"), (csv([*blobs(40, 0), (1, 2)]), "a.csv, line 42")],
    ids=["empty", "narrow row"],
)
def test_a_bad_first_file_commits_nothing(tmp_path, content, message):
    project = Project(tmp_path)
    project.deliver("a.csv", content)
    assert project.command("train", "job.toml", *QUICK, status=2).stderr.count(message) == 1
    assert project.ledger().length == 0


@pytest.mark.parametrize(
    ("words", "spared"),
    [
        ("--help", {"numpy", "pydantic"}),
        ("predict job.toml fresh.csv -o out.csv", {"numba", "distributed", "prefect"}),
        ("train job.toml", {"numba", "distributed", "prefect"}),
    ],
)
def test_quick_commands_leave_the_heavy_libraries_alone(trained, words, spared):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *words.split()]
    done = subprocess.run(command, cwd=trained[0].folder, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "tidemill_flows.cli" in imported
    assert not imported & spared


@pytest.mark.slow
def test_an_ascii_terminal_takes_any_name(tmp_path):
    project = Project(tmp_path)
    project.deliver("größe.csv", csv([(x, y, f"é{label}") for x, y, label in blobs(300, 0)]))
    for words in (
        ["train", "job.toml", *QUICK],
        ["versions", "job.toml", "--version", "1"],
        ["status", "job.toml"],
    ):
        done = subprocess.run(
            [*COMMAND, *words],
            cwd=tmp_path,
            env=os.environ | {"PYTHONIOENCODING": "ascii"},
            capture_output=True,
        )
        assert done.returncode == 0, done.stderr
