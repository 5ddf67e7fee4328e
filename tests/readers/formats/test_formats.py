import gzip
import io
import pickle
import struct
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.data.storing import Shelf, in_order, table
from tidemill.readers import limits
from tidemill.readers.formats.detection import can_grow

IMAGES = np.random.default_rng(0).integers(256, size=(6, 3, 32, 32), dtype=np.uint8)
LABELS = np.array([0, 3, 9, 3, 0, 9], np.uint8)
CIFAR = np.concatenate([LABELS[:, None], IMAGES.reshape(6, -1)], axis=1).tobytes()


def rows_of(samples, labels=LABELS):
    return in_order(
        (*sample.ravel().tolist(), str(label)) for sample, label in zip(samples, labels, strict=True)
    )


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def parquet(columns, **options):
    return saved(lambda file: pyarrow.parquet.write_table(pa.table(columns), file, **options))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_VALUES", 4000)


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_idx_images_find_their_labels(suffix, pack, tmp_path):
    shelf = Shelf(tmp_path)
    shelf.write(pack(idx(LABELS)), f"t-labels-idx1-ubyte{suffix}")
    assert shelf.rows(shelf.write(pack(idx(IMAGES[:, 0])), f"t-images-idx3-ubyte{suffix}")) == rows_of(
        IMAGES[:, 0]
    )
    assert (shelf.columns.shape, shelf.columns.task) == ((1, 32, 32), "classification")


def test_an_idx_set_that_is_not_whole_is_refused(tmp_path):
    shelf, images = Shelf(tmp_path), idx(IMAGES[:, 0])
    assert "need their label file" in shelf.refusal(shelf.write(images, "images-idx3"))
    assert "holds labels" in shelf.refusal(shelf.write(idx(LABELS[:5]), "labels-idx1"))
    assert "6 images but" in shelf.refusal(tmp_path / "images-idx3")
    shelf.write(idx(LABELS), "labels-idx1")
    assert "ends before its last row" in shelf.refusal(shelf.write(images[:-1], "images-idx3"))
    assert "goes on after" in shelf.refusal(shelf.write(images + b"\0", "images-idx3"))


def test_cifar_binary_batches_are_read_in_colour_or_grey(tmp_path):
    path = Shelf(tmp_path).write(CIFAR, "data_batch_1.bin")
    assert Shelf(tmp_path).rows(path) == rows_of(IMAGES)
    grey = Shelf(tmp_path, grey=True)
    light = [row[:-1] for row in grey.stored(grey.ingest(path))]
    expected = np.tensordot([0.299, 0.587, 0.114], IMAGES, (0, 1)).reshape(6, -1)
    assert grey.columns.shape == (1, 32, 32)
    assert all(np.abs(expected - row).max(axis=1).min() < 0.51 for row in light)
    assert "ends before its last row" in grey.refusal(grey.write(CIFAR[:-7], "data_batch_2.bin"))


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("labels", [LABELS.tolist(), list(LABELS), LABELS])
def test_cifar_python_batches_are_read(protocol, labels, tmp_path):
    batch = {b"batch_label": b"one", b"labels": labels, b"data": IMAGES.reshape(6, -1)}
    assert Shelf(tmp_path).rows(pickle.dumps(batch, protocol)) == rows_of(IMAGES)


def test_cifar_batches_as_python_2_wrote_them_are_read(tmp_path):
    dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x01M\x00\x0c\x86"
    )
    pixels = b"\x89T" + struct.pack("<I", 3072) + IMAGES[0].tobytes() + b"tb"
    content = b"\x80\x02}(U\x04data" + array + dtype + pixels + b"U\x06labels]K\x07au."
    assert Shelf(tmp_path).rows(content) == rows_of(IMAGES[:1], [7])


def test_what_a_pickle_asks_for_is_never_run(tmp_path):
    class Toucher:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    assert "it asks to run" in Shelf(tmp_path).refusal(pickle.dumps({b"data": Toucher()}))
    objects = saved(np.savez, x=np.ones((1, 2)), y=np.array([Toucher()]))
    assert "never loaded" in Shelf(tmp_path).refusal(objects)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("x", [IMAGES, IMAGES.transpose(0, 2, 3, 1), np.asfortranarray(IMAGES.astype(">i4"))])
def test_npz_images_come_out_channels_first(save, x, tmp_path):
    shelf = Shelf(tmp_path)
    assert shelf.rows(saved(save, x=x, y=LABELS)) == rows_of(IMAGES)
    assert shelf.columns.shape == (3, 32, 32)


@pytest.mark.parametrize(
    ("y", "task", "labels"),
    [
        (np.array(["cat", "dog"] * 3), "classification", ("cat", "dog")),
        (np.array([1.0, 0.0] * 3), "classification", ("0", "1")),
        (np.eye(3)[[0, 1, 2] * 2], "classification", ("0", "1", "2")),
        (np.linspace(0, 1, 6), "regression", ()),
        (np.linspace(0, 1, 12).reshape(6, 2), "regression", ()),
    ],
)
def test_the_targets_of_an_npz_file_decide_the_task(y, task, labels, tmp_path):
    ingested = Shelf(tmp_path).ingest(saved(np.savez, x=np.ones((6, 2)), y=y))
    assert (ingested.columns.task, ingested.labels, ingested.rows) == (task, labels, 6)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (saved(np.savez, a=LABELS), "holds 'a', but no `x`"),
        (saved(np.savez, x=IMAGES, y=LABELS[:5]), "6 rows in `x` but 5"),
        (saved(np.savez, x=IMAGES, y=LABELS)[:-30], "cut short or damaged"),
        (saved(np.savez, x=[[1, 2], [3, np.inf]], y=[0, 1]), "row 2, column '1': 'inf' is not a finite"),
        (saved(np.save, np.ones((9, 3)))[:-1], "ends before its last row"),
        (parquet({"x": [1.5], "y": [1]})[:-9], "can't be read as Parquet"),
        (parquet({"x": [1, 2, 3, np.inf], "y": [1] * 4}, row_group_size=2), "row 4, column 'x': 'inf'"),
        (b"1 1:2\n\n0 1:3 2:x\n" + b"1 1:2\n" * 9, "line 3: it is not a label followed by index:value pairs"),
        (b"1 1:2 2:3\n" * 9 + b"0 1:3 2:", "line 10: the file ends in the middle"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_faulty_file_is_refused_with_the_cause(content, message, tmp_path):
    assert message in Shelf(tmp_path).refusal(content)


def test_the_same_rows_are_held_out_in_every_format(tmp_path):
    x = np.random.default_rng(1).normal(size=(300, 3)).round(2) * (np.arange(900).reshape(300, 3) % 4 > 0)
    y = np.arange(300)
    sparse = [
        f"{label} " + " ".join(f"{n}:{v}" for n, v in enumerate(row, 1) if v) for label, row in enumerate(x)
    ]
    files = [
        table(*np.column_stack([x, y])),
        "\n".join(sparse) + "\n",
        saved(np.save, np.column_stack([x, y])),
        saved(np.savez, x=x.astype(np.float32), y=y),
        parquet({"a": x[:, 0], "b": x[:, 1].astype(np.float32), "c": x[:, 2], "y": y}, row_group_size=70),
    ]
    shelves = [Shelf(tmp_path, task="regression") for _ in files]
    hashes = [shelf.hashes(shelf.ingest(file)) for shelf, file in zip(shelves, files, strict=True)]
    held = [{target for _, target, is_held in each if is_held} for each in hashes]
    assert 15 < len(held[0]) < 45
    assert all(each == held[0] for each in held)


def test_parquet_columns_keep_their_types(tmp_path):
    columns = {
        "count": pa.array([1, None], pa.int8()),
        "price": pa.array([1.5, 2.25]).cast(pa.decimal128(5, 2)),
        "code": pa.array(["7", "8"]).dictionary_encode(),
        "flag": [True, None],
        "at": pa.array([86_400_000, None], pa.timestamp("ms", "Europe/Oslo")),
        "tags": [["a"], []],
        "y": [1.0, 0.0],
    }
    expected = [(1, 1.5, "7", "True", 86_400, "1"), (None, 2.25, "8", "", None, "0")]
    assert Shelf(tmp_path).rows(parquet(columns)) == in_order(expected)


def test_libsvm_indices_that_appear_later_were_zero_before(tmp_path):
    shelf = Shelf(tmp_path)
    first = shelf.ingest("# made by hand\n+1 qid:4 1:0.5 2:-1 # one\n-1\n-1.0 2:3e0\r\n")
    assert shelf.stored(first) == in_order([(0.5, -1, "1"), (0, 0, "-1"), (0, 3, "-1")])
    old = shelf.schema()
    new = shelf.schema(shelf.ingest("1 3:4\n-1 1:1\n"), old)
    assert (old.features, new.features) == (2, 3)
    np.testing.assert_allclose(shelf.encoded(new, first)[0][:, :2], shelf.encoded(old, first)[0], rtol=1e-6)


def test_a_wide_libsvm_file_has_only_the_columns_that_occur(tmp_path):
    shelf = Shelf(tmp_path)
    ingested = shelf.ingest("1 7:2 4000000000:1\n0 90000:3\n")
    assert ingested.columns.names == ("label", "7", "90000", "4000000000")
    assert shelf.stored(ingested) == in_order([(2, 0, 1, "1"), (0, 3, 0, "0")])
    assert "the limit is 200,000" in Shelf(tmp_path, shape=[2, 2]).refusal(b"1 999999999:1\n")


def test_only_plain_text_can_grow(tmp_path):
    contents = ["1,a\n", "1 1:2\n", gzip.compress(b"1,a\n"), "1,a\n".encode("utf-16"), saved(np.save, LABELS)]
    assert [can_grow(Shelf(tmp_path).source(each)) for each in contents] == [True, True, False, False, False]
