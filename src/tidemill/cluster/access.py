"""Where a run finds its workers, if its config names no scheduler."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Access:
    """An embedded cluster that is already up. Whoever holds its certificate and key (PEM) can run code there."""

    address: str
    certificate: str = field(repr=False)
    key: str = field(repr=False)


@dataclass(frozen=True)
class InProcess:
    """Threads of the calling process."""


Workers = Access | InProcess | None
"""With None, a run starts an embedded cluster of its own."""
