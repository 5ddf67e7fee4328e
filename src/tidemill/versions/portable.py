"""A version that travels to workers, and that threads use side by side."""

import threading

from tidemill.engine import Engine
from tidemill.tasks import task_of
from tidemill.versions.inference import Inference
from tidemill.versions.snapshot import Floats, Snapshot


class PortableModel:
    """Each thread compiles the net for itself, at its first rows. A pickled one has nothing compiled."""

    def __init__(self, snapshot: Snapshot, engine: Engine) -> None:
        self._snapshot, self._engine = snapshot, engine
        self.schema, self.task = snapshot.schema, task_of(snapshot.schema)
        self._by_thread: dict[int, Inference] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return PortableModel, (self._snapshot, self._engine)

    def outputs(self, x: Floats) -> Floats:
        """The net's logits or scaled targets, for encoded rows."""
        if (thread := threading.get_ident()) not in self._by_thread:
            snapshot, backend = self._snapshot, self._engine.backend()
            is_compiled = self._engine.kernels == "fused"
            self._by_thread[thread] = Inference(
                snapshot.network, snapshot.weights, backend, in_bulk=is_compiled
            )
        return self._by_thread[thread](x)
