"""One picture file as bytes of a given shape: upright, without transparency, in eight bits, grey or RGB."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from tidemill.readers import limits

# Pillow knows many more, and hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")
_QUARTER_TURNS = (5, 6, 7, 8)
_ORIENTED_BY = frozenset(("exif", "Raw profile type exif", "xmp"))
# Decoding or averaging down to this many times the wanted size looks the same as scaling all the way.
_HEADROOM = 2


class PictureError(Exception):
    """What is wrong with a picture. It goes on from the picture's path."""


def shape_of(content: bytes) -> tuple[int, int, int]:
    """The channels, height and width of a picture as it is shown."""
    with _opened(io.BytesIO(content)) as picture:
        width, height = picture.size
        # Pillow gives a TIFF's size as turned.
        if picture.format != "TIFF" and picture.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS:
            width, height = height, width
        is_grey = picture.mode != "P" and Image.getmodebase(picture.mode) == "L"
        return 1 if is_grey else 3, height, width


class Decoder:
    """Gives a picture's pixels, row by row with their channels last. One of another size is stretched to `shape`."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._mode, self._size = "L" if shape[0] == 1 else "RGB", (shape[2], shape[1])
        self._plain_header = b""
        """That of the last JPEG that needed no change."""

    def __call__(self, content: bytes) -> bytes:
        # Small JPEGs from one program all begin alike, and parsing that takes Pillow longer than their pixels do.
        if self._plain_header and content.startswith(self._plain_header):
            with suppress(ValueError):
                return Image.frombytes(self._mode, self._size, content, "jpeg", self._mode, "").tobytes()
        return self._converted(content).tobytes()

    def _converted(self, content: bytes) -> Image.Image:
        mode, size, file = self._mode, self._size, io.BytesIO(content)
        picture: Image.Image
        with _opened(file) as picture:
            is_oriented = not _ORIENTED_BY.isdisjoint(picture.info)
            if (picture.format, picture.mode, picture.size) == ("JPEG", mode, size) and not is_oriented:
                self._plain_header = content[: file.tell()]
            elif picture.size != size:
                picture.draft(None, (_HEADROOM * max(size),) * 2)
            picture.load()
            # A PNG may say so only after its pixels.
            if not _ORIENTED_BY.isdisjoint(picture.info):
                ImageOps.exif_transpose(picture, in_place=True)
            if picture.mode != mode or "transparency" in picture.info:
                picture = _opaque(_in_eight_bits(picture)).convert(mode)
            if picture.size != size:
                picture = picture.resize(size, Image.Resampling.BICUBIC, reducing_gap=_HEADROOM)
            return picture


@contextmanager
def _opened(file: io.BytesIO) -> Iterator[Image.Image]:
    too_large = f"has over {limits.MAX_PICTURE_PIXELS:,} pixels, which is the limit"
    try:
        picture = Image.open(file, formats=_FORMATS)
        if picture.width * picture.height > limits.MAX_PICTURE_PIXELS:
            raise PictureError(too_large)
        yield picture
    except (PictureError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise PictureError(too_large) from None
    except UnidentifiedImageError:
        raise PictureError(
            "is no picture, or its beginning is damaged" if file.getvalue() else "is empty"
        ) from None
    except Exception as error:  # each of Pillow's decoders has errors of its own
        raise PictureError(f"is cut short or damaged ({error})") from None


def _in_eight_bits(picture: Image.Image) -> Image.Image:
    """Pillow's own conversion would cut all values off at 255."""
    if picture.mode[0] not in "IF":
        return picture
    values = np.nan_to_num(np.asarray(picture, np.float32))
    white = 65535 if picture.mode != "F" else 1 if values.max() <= 1 else 255
    return Image.fromarray(np.rint(values.clip(0, white) * (255 / white)).astype(np.uint8))


def _opaque(picture: Image.Image) -> Image.Image:
    """On white, since the colour under a transparent pixel is arbitrary."""
    if not picture.has_transparency_data:
        return picture
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
