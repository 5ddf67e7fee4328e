"""What a check finds wrong with a delivery."""

from typing import NamedTuple


class Fault(NamedTuple):
    """`message` names the column and the figures."""

    message: str
    change: str | None = None
    """Names the change in the world that would look the same, or is None if there is nothing to learn from one."""
    is_broken: bool = False
    """Whether it is the work of an export far more often than of the world, however long it lasts."""
