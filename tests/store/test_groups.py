import asyncio
from pathlib import Path

import numpy as np
import pytest
import zarr
from numcodecs import blosc

from tidemill.errors import DamageError, PassingError
from tidemill.store import folder, objects, open_store
from tidemill.store.groups import Group, write_group

ARRAYS = {
    "numbers": np.random.default_rng(0).normal(size=(25, 3)),
    "pixels": np.arange(25 * 6, dtype=np.uint8).reshape(25, 2, 3),
    "0.bias": np.arange(7, dtype=np.float32),
    "no_rows": np.zeros((0, 3), np.int32),
    "no_columns": np.zeros((25, 0), np.int32),
    "scalar": np.array(2.5, np.float32),
}


@pytest.fixture
def store(tmp_path):
    store = open_store(str(tmp_path / "a #1 100%.store"))
    write_group(
        store,
        "segments/one",
        ARRAYS,
        {"mean": 0.125, "names": ["é", "=1"]},
        chunk_rows=dict.fromkeys(ARRAYS, 10),
    )
    return store


@pytest.mark.parametrize("name", ARRAYS)
def test_we_and_plain_zarr_read_what_was_written(store, name):
    np.testing.assert_array_equal(Group(store, "segments/one").read(name), ARRAYS[name], strict=True)
    plain = zarr.open(Path(store.path("segments/one")), mode="r")
    np.testing.assert_array_equal(plain[name][...], ARRAYS[name], strict=True)
    assert plain.attrs["names"] == ["é", "=1"]


def test_the_last_chunk_is_short(store):
    np.testing.assert_array_equal(
        Group(store, "segments/one").read("numbers", 20, 30), ARRAYS["numbers"][20:]
    )


def test_a_flip_of_any_byte_of_an_array_is_an_error_that_names_it(store):
    file = Path(store.path("segments/one/numbers/c.0.0"))
    whole = file.read_bytes()
    for position in range(len(whole)):
        file.write_bytes(whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :])
        with pytest.raises(DamageError, match=r"numbers/c\.0\.0"):
            Group(store, "segments/one").read("numbers")


@pytest.mark.parametrize("harm", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[:50])])
def test_a_deleted_or_truncated_array_is_an_error_that_names_it(store, harm):
    harm(Path(store.path("segments/one/numbers/c.0.0")))
    with pytest.raises(DamageError, match=r"numbers/c\.0\.0"):
        Group(store, "segments/one").read("numbers")


def test_an_altered_attribute_is_an_error(store):
    file = Path(store.path("segments/one/zarr.json"))
    file.write_text(file.read_text().replace("0.125", "0.126"))
    with pytest.raises(DamageError, match=r"one/zarr\.json"):
        Group(store, "segments/one")


def test_compressing_makes_no_semaphore_for_a_killed_worker_to_leak():
    assert blosc.get_mutex() is None


def test_a_thread_with_a_running_event_loop_can_write(store):
    async def cell():
        write_group(store, "two", ARRAYS, {})

    asyncio.run(cell())
    np.testing.assert_array_equal(Group(store, "two").read("numbers"), ARRAYS["numbers"])


def test_every_file_and_folder_is_flushed_once_whatever_its_size(tmp_path, monkeypatch):
    flushed = []
    monkeypatch.setattr(folder, "_LARGE_BYTES", 500)
    monkeypatch.setattr(folder.Folder, "_flush_one", lambda _, path: flushed.append(tmp_path / path))
    write_group(open_store(str(tmp_path)), "segments/one", ARRAYS, {})
    assert sorted(flushed) == sorted([tmp_path, *tmp_path.rglob("*")])


def test_a_store_that_takes_objects_in_batches_gets_them_all_in_their_order(tmp_path, monkeypatch):
    batches = []
    monkeypatch.setattr(objects, "_MOST_WAITING_BYTES", 5)
    monkeypatch.setattr(folder.Folder, "put_all", lambda _, batch: batches.append("".join(batch)))
    objects.Store.put_each(open_store(str(tmp_path)), ((key, b"123") for key in "abcde"))
    assert batches == ["ab", "cd", "e"]


def test_arrays_are_stored_one_by_one_and_removed_if_a_later_one_fails(tmp_path):
    store, arrays = (
        open_store(str(tmp_path)),
        dict(zip("ab", np.random.default_rng(0).random((2, 500)), strict=True)),
    )
    write_group(store, "whole", iter(arrays.items()), {})
    np.testing.assert_array_equal(Group(store, "whole").read("b"), arrays["b"])

    (tmp_path / "torn").mkdir()
    (tmp_path / "torn" / "b").touch()
    with pytest.raises(PassingError):
        write_group(store, "torn", arrays, {})
    assert [each.key for each in store.list("torn")] == ["torn/b"]
