"""The net that a config gets if it describes none: an ensemble for a table, a convolutional one, or a dense one."""

import math
from dataclasses import dataclass

from tidemill.config.model import ModelConfig

# Every column is eight inputs of the first layer. Wider tables are mostly pixels or counts, which gain little.
MOST_EMBEDDED_COLUMNS = 300
# A net is sized again once there are this many times the rows, so all rebuilding costs twice the last.
_GROWTH = 2
LEAST_CONVOLVED_SIDE = 16
_LAST_SIDE, _FEWEST_STAGES, _MOST_CHANNELS, _FEWEST_CHANNELS = 4, 3, 256, 16
_MANY_IMAGES = 150_000


@dataclass(frozen=True)
class Size:
    """A default net's layers, with `members` if it is an ensemble, and the `rows` that it was sized for.

    A convolutional net has `channels` in place of `hidden`, and is `mirrored` if it learns mirror images too.
    """

    hidden: tuple[int, ...]
    members: int = 0
    rows: int = 0
    channels: tuple[int, ...] = ()
    mirrored: bool = False

    def is_outgrown(self, rows: int) -> bool:
        return rows >= _GROWTH * self.rows


def convnet_size(shape: tuple[int, ...], rows: int) -> Size:
    """As many stages as halve the images to about 4 by 4. Each has twice the channels of the one before."""
    halvings = round(math.log2(math.sqrt(shape[1] * shape[2]) / _LAST_SIDE))
    stages = min(max(halvings, _FEWEST_STAGES), int(math.log2(min(shape[1:]))))
    last = min(64 * (stages - 1), _MOST_CHANNELS) * (3 if rows >= _MANY_IMAGES else 2) // 2
    channels = tuple(max(last >> before_last, _FEWEST_CHANNELS) for before_last in reversed(range(stages)))
    return Size((), rows=rows, channels=channels)


def dense_size(rows: int) -> Size:
    return Size((256, 256) if rows >= 2_000 else (128, 64))


def ensemble_size(model: ModelConfig, rows: int) -> Size:
    width = model.width or 128
    return Size((width, width), model.members or 4, rows)
