"""What a trainer needs of the channel: a link that carries flat float arrays to one other worker."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tidemill_kernels import Array, Backend


class Link(Protocol):
    """Both ends know the size of the next array, so nothing else travels."""

    def send(self, array: Array) -> None: ...

    def receive(self, into: Array) -> None: ...


def on_device(link: Link, backend: Backend) -> Link:
    return link if backend.device == "cpu" else _ThroughHost(link, backend)


@dataclass(frozen=True)
class _ThroughHost:
    link: Link
    backend: Backend

    def send(self, array: Array) -> None:
        self.link.send(self.backend.download(array))

    def receive(self, into: Array) -> None:
        staged = np.empty(into.shape, np.float32)
        self.link.receive(staged)
        self.backend.fill(into, staged)
