"""What another process needs to use an embedded cluster."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Access:
    """The certificate and the key are PEM text. Whoever holds them can run code on the workers."""

    address: str
    certificate: str = field(repr=False)
    key: str = field(repr=False)
