"""Links through shared memory."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from tidemill.cluster.transport import shared_memory
from tidemill.training.rank import LinkError


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="this needs Linux")
def test_arrays_longer_than_the_ring_arrive_whole_and_a_sender_notices_a_death():
    size, ends, descriptor = 3_000_001, socket.socketpair(), os.memfd_create("test")
    parent, child = (
        shared_memory._link(
            descriptor, size, 2, SimpleNamespace(connection=end, watch=lambda: None), end is ends[0]
        )
        for end in ends
    )
    assert os.fstat(descriptor).st_size < 4 * size
    os.close(descriptor)
    values = np.random.default_rng(0).random(size + 1, np.float32)
    with ThreadPoolExecutor(1) as thread, ends[0]:
        for sender, receiver, array in (
            (child, parent, values),
            (child, parent, values[5:9]),
            (parent, child, values[1:]),
        ):
            sent = thread.submit(sender.send, array)
            receiver.receive(found := np.empty_like(array))
            sent.result()
            np.testing.assert_array_equal(found, array)
        ends[1].close()
        with pytest.raises(LinkError):
            parent.send(values)
