"""A workload's layers as modules of PyTorch or of Tidemill, which has the same names.

Each workload's name is also a factory, for a config.
"""

from types import ModuleType

import tidemill.nn
from benchmarks.workloads import WORKLOADS, Stage, Workload


def sequential(nn: ModuleType, workload: Workload) -> object:
    class Residual(nn.Sequential):
        def forward(self, x: object) -> object:
            return x + super().forward(x)

    def layer(stage: Stage) -> object:
        width = stage.inputs[0]
        match stage.kind:
            case "dense":
                return nn.Linear(width, *stage.outputs)
            case "conv":
                return nn.Conv2d(width, stage.outputs[0], stage.size, stage.stride, stage.padding)
            case "max_pool" | "avg_pool":
                return (nn.MaxPool2d if stage.kind == "max_pool" else nn.AvgPool2d)(stage.size)
            case "layer_norm":
                return nn.LayerNorm(width)
            case "residual":
                up, down = nn.Linear(width, stage.size), nn.Linear(stage.size, width)
                return Residual(nn.LayerNorm(width), up, nn.GELU(), down)
        plain = {"flatten": nn.Flatten, "relu": nn.ReLU, "tanh": nn.Tanh, "gelu": nn.GELU, "silu": nn.SiLU}
        return plain[stage.kind]()

    return nn.Sequential(*map(layer, workload.stages()))


globals().update(
    {
        name: lambda *_, workload=workload: sequential(tidemill.nn, workload)
        for name, workload in WORKLOADS.items()
    }
)
