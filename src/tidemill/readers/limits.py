"""The sizes past which a file is refused, and the size of the pieces in which files are read."""

from tidemill.errors import InputError

MAX_LINE_BYTES = 8 << 20
MAX_COLUMNS = 200_000
MAX_SPARSE_COLUMNS = 2_000_000  # of those that have a value
MAX_CLASSES = 10_000
MAX_PICTURE_PIXELS, MAX_PICTURE_BYTES = 80_000_000, 256 << 20
# These are read whole: a record batch of an Arrow file, and the XML and the cells of a workbook's sheet.
MAX_BATCH_BYTES, MAX_SHEET_BYTES, MAX_SHEET_CELLS = 2 << 30, 512 << 20, 30_000_000
# Any file may unpack to this much. Beyond it, `data.max_expansion` bounds the ratio.
FREE_EXPANSION_BYTES = 1 << 30

# A byte range of text and a block of an array format become one segment each. Neither depends on the workers.
RANGE_BYTES = 16 << 20
BLOCK_VALUES = 4 << 20

# How much of a text file shows its delimiter and its header.
ROWS_TO_JUDGE, COLUMNS_TO_JUDGE = 120, 200


def block_rows(columns: int) -> int:
    return max(1, BLOCK_VALUES // max(columns, 8))


def check_columns(name: str, count: int, most: int = MAX_COLUMNS) -> None:
    if count > most:
        raise InputError(f"{name} has {count:,} columns; the limit is {most:,}.")


def check_expansion(name: str, packed: int, unpacked: int, max_expansion: int) -> None:
    if unpacked > max(FREE_EXPANSION_BYTES, packed * max_expansion):
        raise InputError(
            f"{name} unpacks to over {max_expansion} times its size ({unpacked:,} bytes or more from {packed:,}). "
            "If that is as it should be, raise data.max_expansion."
        )
