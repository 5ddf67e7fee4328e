"""What a segment holds: rows in the order of their file, whole numbers to the last bit, and sparse rows as such."""

import numpy as np
import pyarrow as pa
import pytest
import zarr
from pyarrow import parquet

from tests.data.storing import Shelf, table
from tests.project import csv
from tidemill.data.segments.segment import StoredSegment

LONG = [2**53 + 1, -(2**53) - 1, 7_300_000_000_000_000_006, 2**63 - 1, -(2**63), 12]


def test_plain_zarr_reads_the_rows_in_the_order_of_their_file(tmp_path):
    shelf, values = Shelf(tmp_path), np.random.default_rng(0).permutation(9000)
    (segment,) = shelf.ingest(table(("x", "y"), *((value, value / 2) for value in values))).segments
    group = zarr.open(shelf.store.path(segment.name), mode="r")
    np.testing.assert_array_equal(group["numbers"][:, 0], values)
    np.testing.assert_array_equal(group["targets"][:, 0], values / 2)


def as_text(path, codes):
    path.write_text(table(("code", "y"), *((code, 0.5) for code in codes)))


def as_parquet(path, codes):
    kind = pa.uint64() if 2**64 - 1 in codes else pa.int64()
    parquet.write_table(pa.table({"code": pa.array(codes, kind), "y": [0.5] * len(codes)}), path)


def as_array(path, codes):
    with path.open("wb") as file:
        np.savez(file, x=np.array(codes)[:, None], y=np.full(len(codes), 0.5))


@pytest.mark.parametrize(
    ("write", "codes"),
    [
        *((write, LONG) for write in (as_text, as_parquet, as_array)),
        *(
            (write, codes)
            for write in (as_text, as_parquet)
            for codes in ([2**64 - 1, 2**64 - 2, None], [2**24 + 1, 2**24 + 3, None])
        ),
    ],
)
def test_whole_numbers_keep_all_their_bits(tmp_path, write, codes):
    write(path := tmp_path / "codes", codes)
    shelf = Shelf(tmp_path)
    (segment,) = shelf.ingest(path).segments
    stored, values = StoredSegment(shelf.store, segment).read().as_category(0)
    assert [values[each] for each in stored] == ["" if code is None else str(code) for code in codes]


def test_long_codes_that_were_stored_as_numbers_can_become_categories(project):
    shops = np.random.default_rng(0).integers(6, size=600)
    project.deliver(
        "a.csv",
        csv(
            [(n / 600, 7 * 10**18 + shop, "ab"[shop % 2]) for n, shop in enumerate(shops.tolist())],
            "x,shop,y",
        ),
    )
    project.ingest()
    assert (
        project.train({"model.hidden": [], "training.epochs": 10, "data.categories": ["shop"]}).metrics[
            "accuracy"
        ]
        == 1
    )


def test_sparse_rows_take_room_by_their_values_and_are_stored_once(project):
    random = np.random.default_rng(0)
    lines = [
        f"{n % 2} "
        + " ".join(
            f"{index}:{random.random():.3f}"
            for index in np.sort(random.choice(50_000, 10, replace=False)) + 1
        )
        + "\n"
        for n in range(2500)
    ]
    path = project.deliver("1.svm", "".join(lines[:2000]))
    project.ingest()
    assert sum(each.size for each in project.store.list("")) < 2 * path.stat().st_size
    project.deliver("2.svm", "".join([*lines[::-1], "1 60000:1\n"]))
    ingested = project.ingest()
    assert (ingested.new_rows, ingested.repeated_rows) == (501, 2000)
