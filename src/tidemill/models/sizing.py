"""The net that a config gets if it describes none: an ensemble for a table, and otherwise two dense layers."""

from dataclasses import dataclass

from tidemill.config.model import ModelConfig

# Every column is eight inputs of the first layer. Wider tables are mostly pixels or counts, which gain little.
MOST_EMBEDDED_COLUMNS = 300
# A net is sized again once there are this many times the rows, so all rebuilding costs twice the last.
_GROWTH = 2


@dataclass(frozen=True)
class Size:
    """A default net's layers, with `members` if it is an ensemble, and the `rows` that it was sized for."""

    hidden: tuple[int, ...]
    members: int = 0
    rows: int = 0

    def is_outgrown(self, rows: int) -> bool:
        return rows >= _GROWTH * self.rows


def dense_size(rows: int) -> Size:
    return Size((256, 256) if rows >= 2_000 else (128, 64))


def ensemble_size(model: ModelConfig, rows: int) -> Size:
    width = model.width or 128
    return Size((width, width), model.members or 4, rows)
