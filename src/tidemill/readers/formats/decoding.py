"""One picture file as bytes of a given shape: upright, without transparency, in eight bits, grey or RGB."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager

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
    with _opened(content) as picture:
        width, height = picture.size
        # Pillow gives a TIFF's size as turned.
        if picture.format != "TIFF" and picture.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS:
            width, height = height, width
        is_grey = picture.mode != "P" and Image.getmodebase(picture.mode) == "L"
        return 1 if is_grey else 3, height, width


def decode(content: bytes, shape: tuple[int, ...]) -> bytes:
    """The pixels, row by row with their channels last. A picture of another size is stretched to `shape`."""
    mode, size = "L" if shape[0] == 1 else "RGB", (shape[2], shape[1])
    picture: Image.Image
    with _opened(content) as picture:
        if picture.size != size:
            picture.draft(None, (_HEADROOM * max(size),) * 2)
        picture.load()
        if not _ORIENTED_BY.isdisjoint(picture.info):
            ImageOps.exif_transpose(picture, in_place=True)
        if picture.mode != mode or "transparency" in picture.info:
            picture = _opaque(_in_eight_bits(picture)).convert(mode)
        if picture.size != size:
            picture = picture.resize(size, Image.Resampling.BICUBIC, reducing_gap=_HEADROOM)
        return picture.tobytes()


@contextmanager
def _opened(content: bytes) -> Iterator[Image.Image]:
    too_large = f"has over {limits.MAX_PICTURE_PIXELS:,} pixels, which is the limit"
    try:
        picture = Image.open(io.BytesIO(content), formats=_FORMATS)
        if picture.width * picture.height > limits.MAX_PICTURE_PIXELS:
            raise PictureError(too_large)
        yield picture
    except (PictureError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise PictureError(too_large) from None
    except UnidentifiedImageError:
        raise PictureError("is no picture, or its beginning is damaged" if content else "is empty") from None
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
