"""Streams, events and graphs. Work waits in its stream until it is needed, as it may on a GPU."""

import threading
import weakref
from collections import deque
from itertools import count

import numpy as np

running = threading.RLock()
by_pointer = weakref.WeakValueDictionary()
_pointers = count(16)
_thread = threading.local()


class CUDARuntimeError(RuntimeError):
    pass


class Stream:
    null = None

    def __init__(self, null=False, non_blocking=False):
        assert null or non_blocking, "a blocking stream's ties to the default stream are not modelled"
        self.ptr = 0 if null else next(_pointers)
        by_pointer[self.ptr] = self
        self.submitted = 0
        self._queue = deque()
        self._captured = None
        self._invalidated = False

    def __enter__(self):
        _entered().append(self)
        return self

    def __exit__(self, *failure):
        _entered().pop()

    def is_capturing(self):
        return self._captured is not None

    def refuse_in_capture(self, what):
        if self.is_capturing():
            self._invalidated = True
            raise CUDARuntimeError(f"cudaErrorStreamCaptureUnsupported: {what} during capture")

    def submit(self, work, memories=()):
        """Queue or capture `work(replayed)`. A graph, like CUDA's, keeps none of its memory alive."""
        with running:
            if self.is_capturing():
                self._captured.append((work, [weakref.ref(memory) for memory in memories]))
            else:
                self._queue.append((work, memories))
                self.submitted += 1

    def run_until(self, mark):
        with running, np.errstate(all="ignore"):
            while self.submitted - len(self._queue) < mark:
                work, memories = self._queue.popleft()
                work(False)
                for memory in memories:
                    memory.check_guards()

    def synchronize(self):
        self.refuse_in_capture("a host wait")
        self.run_until(self.submitted)

    def wait_event(self, event):
        self.refuse_in_capture("a wait for work outside the graph")
        stream, mark = event.place
        self.submit(lambda replayed: stream.run_until(mark))

    def begin_capture(self):
        if self.ptr == 0:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        self.refuse_in_capture("a second capture")
        self._captured, self._invalidated = [], False

    def end_capture(self):
        nodes, self._captured = self._captured, None
        if self._invalidated:
            raise CUDARuntimeError("cudaErrorStreamCaptureInvalidated")
        return Graph(nodes)


Stream.null = Stream(null=True)


class Event:
    def __init__(self, block=False, disable_timing=False):
        self.place = (Stream.null, 0)

    def record(self, stream=None):
        stream = stream or get_current_stream()
        stream.refuse_in_capture("an event for use outside the graph")
        self.place = (stream, stream.submitted)


class Graph:
    def __init__(self, nodes):
        self.nodes = nodes

    def launch(self, stream=None):
        stream = stream or get_current_stream()
        stream.refuse_in_capture("a graph launch")
        memories = {reference() for _, references in self.nodes for reference in references}
        if None in memories:
            raise CUDARuntimeError("cudaErrorIllegalAddress: a graph uses memory that has been freed")

        def replay(replayed):
            for work, _ in self.nodes:
                work(True)

        stream.submit(replay, memories)


def get_current_stream():
    return _entered()[-1]


def _entered():
    return _thread.__dict__.setdefault("streams", [Stream.null])
