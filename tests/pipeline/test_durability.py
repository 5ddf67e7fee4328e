"""Nothing that is stored is lost, whether it is Tidemill's or its user's. These go through the commands."""

import shutil
from pathlib import Path

import pytest

from tests.project import ROOT, Project, blobs


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("trained"))
    for number in (1, 2):
        project.deliver(f"{number}.csv", blobs(500, number))
        project.train()
    return project


@pytest.fixture
def root(project, trained):
    """The folder of a store in which version 2 is live."""
    return Path(shutil.copytree(trained.store.location, project.store.location))


def test_a_users_files_in_the_store_outlast_commits_and_prune(project, root):
    snapshot = project.ledger().versions[1].snapshot
    theirs = [
        root / name
        for name in (
            "checkpoints/2/best.pt",
            "checkpoints/2/0123456789abcdef/epoch-1/zarr.json",
            "checkpoints/best.pt",
            "runs/events.out",
            f"drafts/{'0a' * 16}",
            f"drafts/{'0a' * 16}-letter.txt",
            f"{snapshot}/notes.txt",
            f"{snapshot}.bak/zarr.json",
        )
    ]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("[]")
    project.deliver("3.csv", blobs(500, 3))
    assert project.train().version == 3
    project.command("prune", "job.toml", "--keep", 0)
    assert [path for path in theirs if not path.exists()] == []
    assert not (root / snapshot / "zarr.json").exists()


def lose_the_last_entry(root):
    max((root / "log").iterdir()).unlink()


def lose_the_log(root):
    shutil.rmtree(root / "log")


def lose_the_log_and_its_copy(root):
    for folder in root.glob("*log"):
        shutil.rmtree(folder)


def files(root):
    return sorted(root.rglob("*"))


@pytest.mark.parametrize("lose", [lose_the_last_entry, lose_the_log, lose_the_log_and_its_copy])
def test_a_lost_entry_stops_every_command_and_prune_deletes_nothing(project, root, lose):
    rows = project.deliver("3.csv", blobs(500, 3))
    lose(root)
    before = files(root)
    for name, *words in (["prune", "--keep", 0], ["status"], ["predict", rows, "-o", "out.csv"], ["train"]):
        assert "The store is damaged" in project.command(name, "job.toml", *words, status=1).stderr
    assert files(root) == before


@pytest.mark.parametrize("entries_left", [0, 5, 6])
def test_prune_spares_what_the_lost_entries_of_a_format_1_log_named(project, entries_left):
    root = Path(shutil.copytree(ROOT / "tests/fixtures/format-1/store", project.store.location))
    for entry in sorted((root / "log").iterdir())[entries_left:]:
        entry.unlink()
    before = files(root)
    # Entry 5 is a version. Entry 6 is a delivery, whose segment looks just like an interrupted run's.
    project.command("prune", "job.toml", status=int(entries_left < 6))
    assert set(before) <= set(files(root))
