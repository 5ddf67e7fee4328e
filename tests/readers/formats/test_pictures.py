"""Pictures of every kind come out alike, and a folder's classes and shape are the ones that its owner sees."""

import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests import pictures
from tidemill.config.data import DataConfig
from tidemill.errors import InputError
from tidemill.readers import limits
from tidemill.readers.blocks import Hints, Request
from tidemill.readers.formats.decoding import Decoder, PictureError, shape_of
from tidemill.readers.formats.detection import open_file
from tidemill.readers.sources.files import find

SHAPE = (3, 16, 24)
GREY = np.add.outer(6 * np.arange(16), 4 * np.arange(24)).astype(np.uint8)
UPRIGHT = Image.fromarray(GREY)


def saved(picture, form, **options):
    picture.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def decode(content, shape):
    return Decoder(shape)(content)


def on_its_side(form):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return saved(UPRIGHT.transpose(Image.Transpose.ROTATE_90), form, exif=exif)


def opened(folder, **settings):
    (source,) = find([str(folder)])
    return open_file(source, DataConfig(train=str(folder), **settings), Hints())


def laid_out(folder, paths, size=(4, 4), mode="RGB"):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        Image.new(mode, size).save(folder / path, "PNG")
    return folder


KINDS = {
    **{f"{mode} PNG": saved(UPRIGHT.convert(mode), "PNG") for mode in ("L", "LA", "P", "RGB", "RGBA")},
    **{f"{mode} JPEG": saved(UPRIGHT.convert(mode), "JPEG", quality=95) for mode in ("L", "RGB", "CMYK")},
    **{
        f"16-bit {form}": saved(Image.fromarray(GREY * np.uint16(257)), form)
        for form in ("PNG", "TIFF", "PPM")
    },
    **{f"turned {form}": on_its_side(form) for form in ("JPEG", "PNG", "TIFF", "WEBP")},
    **{form: saved(UPRIGHT, form) for form in ("GIF", "BMP")},
    "float TIFF": saved(Image.fromarray(GREY / np.float32(255)), "TIFF"),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("channels", [1, 3])
def test_every_kind_of_picture_gives_the_same_pixels(kind, channels):
    assert shape_of(KINDS[kind])[1:] == GREY.shape
    pixels = np.frombuffer(decode(KINDS[kind], (channels, *GREY.shape)), np.uint8).reshape(16, 24, channels)
    assert np.abs(pixels - GREY[..., None].astype(int)).mean() < 2


@pytest.mark.parametrize("size", [(480, 320), (100, 900), (12, 8)])
def test_another_size_is_stretched(size):
    content = saved(UPRIGHT.resize(size), "JPEG", quality=95)
    assert np.abs(np.frombuffer(decode(content, (1, 16, 24)), np.uint8) - GREY.ravel().astype(int)).mean() < 2


@pytest.mark.parametrize(("mode", "channels"), [("L", 1), ("RGB", 3)])
def test_a_jpeg_decodes_alike_after_any_other(mode, channels):
    shape, noise = (
        (channels, 16, 24),
        Image.fromarray(pictures.images(1, 0, size=(16, 24))[0][0]).convert(mode),
    )
    first, alike = saved(UPRIGHT.convert(mode), "JPEG"), saved(noise, "JPEG")
    decoder = Decoder(shape)
    for content in (alike, saved(noise.resize((24, 17)), "JPEG"), on_its_side("JPEG"), saved(noise, "PNG")):
        decoder(first)
        assert decoder(content) == decode(content, shape)
    with pytest.raises(PictureError, match="cut short"):
        decoder(alike[:-40])


@pytest.mark.parametrize(("mode", "options"), [("RGBA", {}), ("LA", {}), ("P", {"transparency": 0})])
def test_what_is_transparent_is_white(mode, options):
    assert set(decode(saved(Image.new(mode, (24, 16)), "PNG", **options), SHAPE)) == {255}


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "is empty"),
        (b"<html>Not found</html>", "is no picture"),
        (saved(UPRIGHT, "EPS"), "is no picture"),
        (KINDS["RGB JPEG"][:-40], "cut short"),
        (KINDS["RGB PNG"][:50], "cut short"),
        (b"P4 10000 10000\n", "over 80,000,000 pixels"),
        (b"P4 60000 60000\n", "over 80,000,000 pixels"),
    ],
    ids=range(7),
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_picture_that_cannot_be_used_says_why(content, problem):
    with pytest.raises(PictureError, match=problem):
        decode(content, SHAPE)


@pytest.mark.parametrize(
    ("paths", "labels"),
    [
        (["cat/1.jpg", "cat/more/2.JPG", "dog/1.png"], ["cat", "cat", "dog"]),
        (["train/cat/1.png", "train/dog/1.png"], ["cat", "dog"]),
        (["june/cat/1.png", "may/dog/1.png"], ["cat", "dog"]),
        (["cat/images/1.png", "dog/images/1.png"], ["cat", "dog"]),
        (["NA/1.png", "cover.png", "dog/._1.png", "dog/2.png.part", "dog/3.png"], ["NA", "", "dog"]),
    ],
)
def test_the_classes_are_the_folders_in_which_the_pictures_begin(tmp_path, paths, labels):
    assert opened(laid_out(tmp_path, paths)).sample(48) == labels


def test_the_config_may_say_which_folders_are_the_classes(tmp_path):
    layout = opened(laid_out(tmp_path, ["cat/2023/1.png", "dog/2024/1.png"]), class_depth=1)
    assert layout.sample(48) == ["cat", "dog"]


@pytest.mark.parametrize(
    ("sizes", "mode", "settings", "shape"),
    [
        ([(28, 28)] * 2, "L", {}, (1, 28, 28)),
        ([(30, 20), (30, 20), (500, 500)], "P", {}, (3, 20, 30)),
        ([(400, 300), (640, 480), (800, 600)], "RGB", {}, (3, 55, 74)),
        ([(9, 9)], "RGB", {"grey": True}, (1, 9, 9)),
        ([(9, 9)], "L", {"shape": (3, 100, 120)}, (3, 100, 120)),
    ],
)
def test_the_shape_follows_the_pictures(tmp_path, sizes, mode, settings, shape):
    for number, size in enumerate(sizes):
        laid_out(tmp_path, [f"a/{number}.png"], size, mode)
    assert opened(tmp_path, **settings).shape == shape


def test_a_shape_that_no_picture_has_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"data.shape must be \[3, height, width\]"):
        opened(laid_out(tmp_path, ["a/1.png"]), shape=(2, 4, 4))


def test_the_parts_hold_every_picture_once_with_its_channels_first(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_VALUES", 4 * 108)
    paths = pictures.put(tmp_path, 10, 0)
    reader, request = opened(tmp_path).reader, Request(tuple(range(432)), texts=(432,))
    blocks = [block for part in reader.parts() for block in reader.read(part, request)]
    assert len(blocks) == 3
    rows = {
        path: row
        for block in blocks
        for path, row in zip(block.copied[0].to_pylist(), block.numbers, strict=True)
    }
    found = [rows.pop(str(path.relative_to(tmp_path))) for path in paths]
    np.testing.assert_array_equal(found, pictures.images(10, 0)[0].transpose(0, 3, 1, 2).reshape(10, -1))
    assert not rows


def test_charts_among_tables_make_no_folder_of_pictures(tmp_path):
    (laid_out(tmp_path, ["charts/1.png", "charts/2.png"]) / "sales.csv").write_text("x,y\n")
    assert [each.members for each in find([str(tmp_path)])] == [None] * 3
