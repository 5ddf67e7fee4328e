"""Recording a step's launches once, as a CUDA graph, and replaying them with one call."""

import threading
from contextlib import suppress
from typing import Any

from tidemill_kernels.specs import Call


class Recorder:
    """The stream that graphs are captured on. Nothing ever runs on it.

    It is non-blocking and CuPy captures in relaxed mode, so other threads may go on using the GPU meanwhile.
    """

    def __init__(self, cupy: Any) -> None:
        self._cuda, self._pool = cupy.cuda, cupy.get_default_memory_pool()
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._recording = threading.Lock()

    def record(self, call: Call) -> tuple[Any, list[object]]:
        """The graph of what `call` launches, and the temporaries that must live as long as the graph.

        A graph holds bare addresses. A temporary that went back to the pool would be lent to someone else,
        and overwritten by the next replay.
        """
        temporaries: list[object] = []

        def allocate(size: int) -> object:
            temporaries.append(self._pool.malloc(size))
            return temporaries[-1]

        with self._recording, self._stream, self._cuda.using_allocator(allocate):
            self._stream.begin_capture()
            try:
                call()
            except BaseException:
                # Ending a broken capture fails too, but frees the stream. The first error is the one to tell.
                with suppress(self._cuda.runtime.CUDARuntimeError):
                    self._stream.end_capture()
                raise
            return self._stream.end_capture(), temporaries


class Replay:
    """A call that runs plainly the first time, and as a graph from the second on.

    The plain run makes CuPy compile, and cuBLAS load, whatever they need: work to keep out of a capture.
    It also spares a call that is used only once the cost of recording it.
    """

    def __init__(self, recorder: Recorder, call: Call) -> None:
        self._recorder, self._call = recorder, call
        self._warm = False
        self._graph: Any = None

    def __call__(self) -> None:
        if not self._warm:
            self._call()
            self._warm = True
            return
        if self._graph is None:
            self._graph, self._temporaries = self._recorder.record(self._call)
        self._graph.launch()
