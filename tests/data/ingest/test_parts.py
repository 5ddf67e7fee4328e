import pytest

from tests.project import blobs, csv
from tidemill.readers.limits import RANGE_BYTES


@pytest.mark.slow
def test_a_file_of_several_ranges_gives_the_same_weights_on_one_worker_and_on_three(project):
    rows = blobs(4000, seed=0, spread=1.0)
    # Nearly every byte lies inside quotes, among lines that look like rows.
    note = '"' + "0.5,0.5,a,\n" * (5 * RANGE_BYTES // 2 // len(rows) // 11) + '"'
    project.deliver("rows.csv", csv([(*row, note) for row in rows], "x,y,label,note"))
    settings = [
        "--set",
        "data.target=label",
        "--set",
        "data.ignore=note",
        "--set",
        "training.shards=4",
        "--json",
    ]
    one, three = (
        project.command(
            "train", "job.toml", "--workers", workers, "--store", f"{workers}.store", *settings
        ).json
        for workers in (1, 3)
    )
    assert len(list((project.folder / "3.store/segments").iterdir())) == 3
    assert (one["new_rows"], one["workers"], three["workers"]) == (4000, 1, 3)
    assert one["weights_sha256"] == three["weights_sha256"]
