"""The net that a config gets if it describes none: an ensemble for a table, a convolutional one, or a dense one."""

import math
from dataclasses import dataclass, replace

from tidemill.config.model import ModelConfig
from tidemill.models.ensemble import EMBEDDING

# A net is sized again once there are this many times the rows, so all rebuilding costs twice the last.
_GROWTH = 2
# Many small deliveries are learned less well than all rows at once, so after those it takes less.
_MANY_RETRAININGS, _SLOW_GROWTH = 8, 1.3
# A small table gains most from more rows, and its ensemble is built in seconds.
_SMALL_TABLE, _SMALL_RETRAININGS, _SMALL_GROWTH = 10_000, 4, 1.15
LEAST_CONVOLVED_SIDE = 16
_LAST_SIDE, _FEWEST_STAGES, _MOST_CHANNELS, _FEWEST_CHANNELS = 4, 3, 256, 16
_MANY_IMAGES = 150_000
# By a member's work in an epoch, in which the second layer counts as that many columns. More members help most
# where rows are few, and there they cost seconds.
_MEMBERS, _COLUMNS_OF_A_LAYER = ((250_000, 12), (625_000, 8), (math.inf, 4)), 16
_WIDTH = 128
_FEW_CATEGORIES, _ROWS_TO_A_CATEGORY = 20, 100


@dataclass(frozen=True)
class Size:
    """A default net's layers, with `members` if it is an ensemble, and the `rows` that it was sized for.

    A convolutional net has `channels` in place of `hidden`, and is `mirrored` if it learns mirror images too.
    An ensemble embeds each number in `number_width` values.
    Once it has been trained, `epochs` are those that it took from scratch to the weights that were kept.
    """

    hidden: tuple[int, ...]
    members: int = 0
    rows: int = 0
    channels: tuple[int, ...] = ()
    mirrored: bool = False
    epochs: float = 0.0
    number_width: int = EMBEDDING

    def is_outgrown(self, rows: int, retrainings: int) -> bool:
        if self.members and rows < _SMALL_TABLE and retrainings >= _SMALL_RETRAININGS:
            return rows >= self.rows * _SMALL_GROWTH
        return rows >= self.rows * (_GROWTH if retrainings < _MANY_RETRAININGS else _SLOW_GROWTH)


def convnet_size(shape: tuple[int, ...], rows: int) -> Size:
    """As many stages as halve the images to about 4 by 4. Each has twice the channels of the one before."""
    halvings = round(math.log2(math.sqrt(shape[1] * shape[2]) / _LAST_SIDE))
    stages = min(max(halvings, _FEWEST_STAGES), int(math.log2(min(shape[1:]))))
    last = min(64 * (stages - 1), _MOST_CHANNELS) * (3 if rows >= _MANY_IMAGES else 2) // 2
    channels = tuple(max(last >> before_last, _FEWEST_CHANNELS) for before_last in reversed(range(stages)))
    return Size((), rows=rows, channels=channels)


def are_seldom(categories: int, rows: int) -> bool:
    """Whether a column has so many categories for its rows that the net could memorise them."""
    return categories > max(_FEW_CATEGORIES, rows / _ROWS_TO_A_CATEGORY)


def dense_size(rows: int) -> Size:
    return Size((256, 256) if rows >= 2_000 else (128, 64))


def ensemble_size(model: ModelConfig, rows: int, columns: int, is_wide: bool) -> Size:
    """In a wide table a number is one input of the first layer, which would otherwise be most of the work."""
    work = rows * (columns + _COLUMNS_OF_A_LAYER)
    members = next(members for most, members in _MEMBERS if work < most)
    number_width = 1 if is_wide else EMBEDDING
    return resized(Size((_WIDTH, _WIDTH), members, rows, number_width=number_width), model)


def resized(size: Size, model: ModelConfig) -> Size:
    """An ensemble's size, with whatever the config says of it."""
    hidden = (model.width, model.width) if model.width else size.hidden
    return replace(size, hidden=hidden, members=model.members or size.members)
