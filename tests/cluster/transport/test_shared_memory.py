"""Links through shared memory."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from tidemill.cluster.transport.shared_memory import MemoryLink
from tidemill.training.rank import PIECE_FLOATS, LinkError


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="this needs Linux")
def test_more_pieces_than_the_ring_holds_arrive_in_order_and_a_sender_notices_a_death():
    ends, descriptor = socket.socketpair(), os.memfd_create("test")
    parent, child = (
        MemoryLink(descriptor, SimpleNamespace(connection=end, watch=lambda: None), end is ends[0])
        for end in ends
    )
    os.close(descriptor)
    random = np.random.default_rng(0)
    pieces = [random.random(size, np.float32) for size in (PIECE_FLOATS, 1, *random.integers(1, 999, 50))]
    with ThreadPoolExecutor(1) as thread, ends[0]:
        for sender, receiver in ((child, parent), (parent, child), (child, parent)):
            sent = thread.map(sender.send, pieces)
            for piece, added in zip(pieces[::2], pieces[1::2], strict=True):
                receiver.receive(found := np.empty_like(piece))
                receiver.add_to(total := np.ones_like(added))
                np.testing.assert_array_equal(found, piece)
                np.testing.assert_array_equal(total, 1 + added)
            list(sent)
        ends[1].close()
        with pytest.raises(LinkError):
            list(map(parent.send, pieces))
