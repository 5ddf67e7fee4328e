"""A folder of pictures with a subfolder for each class. Its rows are those of any stack of images with labels."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeVar

import numpy as np

from tidemill.config.data import DataConfig
from tidemill.config.locations import is_url
from tidemill.errors import InputError
from tidemill.readers import limits
from tidemill.readers.arrow_columns import arrow_column
from tidemill.readers.blocks import BadRow, Block, Hints, Layout, Part, Reader, Request, positions
from tidemill.readers.formats.arrays import matrix_block
from tidemill.readers.formats.decoding import Decoder, PictureError, shape_of
from tidemill.readers.sources.files import Source
from tidemill.readers.sources.members import Listed, Members
from tidemill.readers.sources.remote import Description
from tidemill.readers.spelling import Spelling

# Training takes time in proportion to the pixels, so larger pictures are scaled down unless data.shape is set.
_USUAL_MOST_PIXELS = 64 * 64
_PICTURES_TO_JUDGE = 100
# A bucket takes far longer to answer than a small picture to decode.
_FETCHES_AT_ONCE = 16
# So that the workers share even a few hundred photographs.
_PART_BYTES = 128 << 20

Result = TypeVar("Result")


def open_pictures(source: Source, data: DataConfig, hints: Hints) -> Layout:
    """Of a folder, or of a single picture, which has no class."""
    members = source.members
    if members is None:
        description = Description(source.size, source.modified, source.fingerprint)
        members = Members.of(source.location.rpartition("/")[0] + "/", [(source.location, description)])
    if hints.widths and not hints.shape:
        raise InputError(
            f"{source.name} holds pictures, but this store is for a table. Give the pictures a store of their "
            "own, and name the tables that lie among them by a glob, such as *.csv."
        )
    shape = hints.shape or data.shape or _guessed_shape(members, data.grey)
    shape = (1, *shape) if len(shape) == 2 else shape
    if len(shape) != 3 or shape[0] not in (1, 3):
        raise InputError(
            f"{source.name} holds pictures, which can't take the shape {list(shape)}. "
            "data.shape must be [3, height, width], or [1, height, width] for grey."
        )
    limits.check_columns(f"{source.name}, at data.shape = {list(shape)},", pixels := math.prod(shape))
    depth = data.class_depth or class_depth(members)
    some = members.take(slice(None, None, len(members) // _PICTURES_TO_JUDGE + 1))
    return Layout(
        PictureReader(source.name, members, depth, shape),
        names=positions(pixels + 1),
        named=False,
        sample=lambda position: list(map(_text, _labels(some, depth))) if position == pixels else [],
        kind=lambda position: "category" if position == pixels else "number",
        guesses={"class_depth": depth or None},
        targets=(pixels,),
        labelled=True,
        typed=True,
        shape=shape,
        row_name="path",
    )


def class_depth(members: Members) -> int:
    """How many folders down the classes lie: where the pictures begin. 0 if none is in a subfolder.

    Folders that all have one name, as in `cat/images` and `dog/images`, are no classes.
    """
    folders = [
        each.split(b"/") for each in {path.rpartition(b"/")[0] for path in members.paths.tolist()} if each
    ]
    depth = min(map(len, folders), default=0)
    names = [{each[level] for each in folders} for level in range(depth)]
    return max((level for level, each in enumerate(names, 1) if len(each) > 1), default=depth)


@dataclass(frozen=True)
class PictureReader(Reader):
    """A part is a range of the members."""

    name: str
    members: Members
    depth: int
    shape: tuple[int, ...]
    unit = "picture"

    def parts(self, start: int = 0) -> list[Part]:
        count = len(self.members)
        pieces = min(
            max(-(-count // self._block_rows), -(-int(self.members.sizes.sum()) // _PART_BYTES)), count
        )
        return [
            Part(*ends) for ends in pairwise(count * each // max(pieces, 1) for each in range(pieces + 1))
        ]

    def short_parts(self, rows: int) -> list[Part]:
        return self.parts()

    def lines_before(self, starts: Sequence[int]) -> list[int]:
        return list(starts)

    def read(self, part: Part, request: Request) -> Iterator[Block]:
        if request.to_learn_from and not self.depth:
            raise InputError(
                f"{self.name}: no picture lies in a subfolder, so there are no classes. "
                "Name a folder that has a subfolder of pictures for each class."
            )
        for start in range(part.start, part.stop, self._block_rows):
            members = self.members.take(slice(start, min(start + self._block_rows, part.stop)))
            yield self._block(members, request, start - part.start)

    @property
    def _block_rows(self) -> int:
        return limits.block_rows(math.prod(self.shape) // 4)

    def _block(self, members: Members, request: Request, rows_before: int) -> Block:
        decoded, blank = _each(Decoder(self.shape), members), bytes(math.prod(self.shape))
        pixels = np.frombuffer(
            b"".join(each if isinstance(each, bytes) else blank for each in decoded), np.uint8
        )
        images = pixels.reshape(len(members), -1, self.shape[0]).transpose(0, 2, 1)
        block = matrix_block(images, np.array(_labels(members, self.depth)), request, Spelling(missing=()))
        paths = list(map(_text, members.paths.tolist()))
        problems = {row: f"is in a folder whose name, {bad.problem}" for row, bad in block.bad.items()}
        problems |= {row: str(each) for row, each in enumerate(decoded) if isinstance(each, PictureError)}
        bad = {
            row: BadRow(rows_before + row + 1, f"{paths[row]!r} {problems[row]}", text=paths[row])
            for row in sorted(problems)
        }
        return replace(block, bad=bad, copied=[*block.copied, arrow_column(paths)])


def _labels(members: Members, depth: int) -> list[bytes]:
    """Empty for a picture that lies above the classes."""
    split = (path.split(b"/") for path in members.paths.tolist())
    return [names[depth - 1] if 0 < depth < len(names) else b"" for names in split]


def _text(name: bytes) -> str:
    return name.decode(errors="backslashreplace")


def _guessed_shape(members: Members, grey: bool) -> tuple[int, ...]:
    """That of most pictures, or else the median's, with no more than the usual pixels."""
    sample = members.take(members.names().argsort()[:_PICTURES_TO_JUDGE])
    # If none can be read, each is about to be a bad row.
    shapes = [each for each in _each(shape_of, sample) if isinstance(each, tuple)] or [(1, 1, 1)]
    ((commonest, count),) = Counter(each[1:] for each in shapes).most_common(1)
    sides = (
        np.array(commonest) if 2 * count > len(shapes) else np.median([each[1:] for each in shapes], axis=0)
    )
    height, width = np.rint(sides * min(math.sqrt(_USUAL_MOST_PIXELS / sides.prod()), 1)).clip(1).astype(int)
    return 1 if grey else max(each[0] for each in shapes), int(height), int(width)


def _each(function: Callable[[bytes], Result], members: Members) -> list[Result | PictureError]:
    """The result for each file's content, or what is wrong with it."""

    def attempt(listed: Listed) -> Result | PictureError:
        file = Source(listed[0], *listed[1])
        if file.size > limits.MAX_PICTURE_BYTES:
            return PictureError(f"has over {limits.MAX_PICTURE_BYTES >> 20} MiB, which is the limit")
        try:
            return function(file.read(0, file.size))
        except InputError as error:
            return PictureError(f"can't be read ({str(error).rstrip('.')})")
        except PictureError as error:
            # Without its traceback, which holds the file.
            return PictureError(str(error))

    if not is_url(members.root):
        return list(map(attempt, members))
    with ThreadPoolExecutor(_FETCHES_AT_ONCE, "tidemill-pictures") as threads:
        return list(threads.map(attempt, members))
