"""The fused back end for a GPU: which kernels replace the reference's."""

from collections.abc import Sequence
from typing import Any

from tidemill_kernels.cuda import arithmetic, images, schedules, tables, updates
from tidemill_kernels.cuda.device import CupyBackend
from tidemill_kernels.cuda.graphs import Recorder, Replay
from tidemill_kernels.cuda.launches import Launches
from tidemill_kernels.cuda.products import Products
from tidemill_kernels.specs import Call


class FusedBackend(CupyBackend):
    """Kernels that neither allocate nor wait once they are bound, so that a whole step can be one graph."""

    loop = arithmetic.loop
    product = arithmetic.product
    gather = arithmetic.gather
    gather_images = images.gather_images
    conv = images.conv
    conv_relu_pool = images.conv_relu_pool
    conv_input_gradient = images.conv_input_gradient
    conv_weight_gradient = images.conv_weight_gradient
    max_pool = images.max_pool
    max_pool_backward = images.max_pool_backward
    average_pool = images.average_pool
    average_pool_backward = images.average_pool_backward
    update = updates.update
    lookup = tables.lookup
    add_rows = tables.add_rows
    merge_rows = tables.merge_rows
    take_rows = tables.take_rows
    put_rows = tables.put_rows
    sequence = schedules.join

    def __init__(self, cupy: Any, cublas: Any, tf32: bool) -> None:
        super().__init__(cupy)
        self.tf32 = tf32
        self.launches = Launches(cupy)
        self.products = Products(cupy, cublas, tf32)
        self._recorder = Recorder(cupy)

    @property
    def description(self) -> str:
        return f"{super().description}, {self.products.description}"

    def capture(self, calls: Sequence[Call]) -> Call:
        return Replay(self._recorder, self.sequence(calls))
