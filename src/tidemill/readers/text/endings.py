"""The last row of a delimited file, which may be half a row, or a spreadsheet's total."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from tidemill.readers.blocks import BadRow, Request
from tidemill.readers.spelling import is_number
from tidemill.readers.text.lines import CUT_OFF
from tidemill.readers.text.records import Record

_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
LIKE_A_TOTAL = "this row looks like a total, not a sample (if it is a sample, move it up)"
_ROWS_TO_SHOW_A_FORMAT = 30
_TAIL_BYTES = 1 << 20


def without_bare_rows(text: bytes, delimiter: str) -> bytes:
    """A spreadsheet leaves rows of nothing but delimiters below its table."""
    tail = text[-_TAIL_BYTES:]
    filled = len(tail.rstrip(f"{delimiter} \r\n".encode()))
    end = tail.find(b"\n", filled) + 1
    return text[: end - len(tail)] if filled and 0 < end < len(tail) else text


def ends_plainly(text: bytes) -> bool:
    """Whether `bad_ending` could find nothing wrong with the last row."""
    last_line = text[-4096:].rstrip(b",;|\t \r\n").rpartition(b"\n")[2].decode(errors="replace")
    return text.endswith(b"\n") and not any(map(_TOTAL.match, re.split(r'[",;|\s]+', last_line)))


def bad_ending(rows: Sequence[Record], known: BadRow | None, request: Request, width: int) -> BadRow | None:
    """What is wrong with the last row, given what is `known` to be. Many whole files lack a last line break."""
    last = rows[-1]
    if not last.text.endswith(("\n", "\r")) and (
        known or (request.to_learn_from and _ends_early(rows, width))
    ):
        mend = f"correct the row ({known.problem})" if known else "end it with a line break"
        problem = f"{CUT_OFF}; if it is whole, {mend}"
        return BadRow(last.line + 1, problem, known.column if known else None, last.text, fatal=True)
    if is_total([row.fields for row in rows], {*request.key, *request.copied}):
        return BadRow(last.line + 1, LIKE_A_TOTAL, text=last.text)
    return None


def _ends_early(rows: Sequence[Record], width: int) -> bool:
    """Whether the last field is new to its column, and shorter than the column leads one to expect."""
    if len(rows[-1].fields) > width:
        return False
    *others, last = (row.fields[width - 1].strip() for row in rows if len(row.fields) >= width)
    if not others or last in others:
        return False
    if not last:
        return True
    if is_number(last):
        decimals = {len(text.partition(".")[2]) for text in others}
        is_fixed = len(decimals) == 1 and len(others) >= _ROWS_TO_SHOW_A_FORMAT
        return is_fixed and len(last.partition(".")[2]) < min(decimals)
    return 2 * len(set(others)) <= len(others) and any(other.startswith(last) for other in others)


def is_total(rows: Sequence[Sequence[str]], key: Collection[int]) -> bool:
    """Whether the last of these rows begins with a word such as Total that none above it has, or has it for a key."""
    filled = {position: text.strip() for position, text in enumerate(rows[-1]) if text.strip()}
    return len(rows) > 2 and any(
        _TOTAL.fullmatch(text)
        and all(fields[position].strip() != text for fields in rows[:-1] if position < len(fields))
        for position, text in filled.items()
        if position == min(filled) or position in key
    )
