"""Nothing that is stored is lost, whether it is Tidemill's or its user's. These go through the commands."""

import shutil
from pathlib import Path

import pytest

from tests.project import Project, blobs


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
