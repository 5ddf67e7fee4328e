"""What files in buckets and on the web have in common."""

from typing import NamedTuple

from tidemill.config.locations import public
from tidemill.errors import InputError


class Description(NamedTuple):
    size: int
    modified: float
    fingerprint: str


def changed(url: str) -> InputError:
    return InputError(f"{public(url)} changed while it was being read. Run again once it is complete.")
