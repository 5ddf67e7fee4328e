"""Evaluating a version on a file, and writing its predictions for one. Both stream, in this process."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import tidemill_kernels
from tidemill.config.locations import absolute
from tidemill.data.features.file_stream import FileStream
from tidemill.errors import InputError
from tidemill.evaluation.metrics import Scored, summarise
from tidemill.progress import Progress
from tidemill.readers.sources.files import Source, stat
from tidemill.versions.model import Model, load
from tidemill.versions.predictions import write_predictions
from tidemill_kernels import Kernels

Device = Literal["auto", "cpu", "cuda"]

# Under this size, NumPy is done before the fused kernels have loaded.
_SMALL_FILE_BYTES = 8 * 2**20


def evaluate(
    where: str, file: str | Source, version: int | None, progress: Progress, device: Device = "auto"
) -> dict[str, Any]:
    source, model = _open(where, file, version, device)

    def batches() -> Iterator[Scored]:
        rows = 0
        for batch in FileStream(source, model.data, model.schema, targets=True):
            yield Scored(model.schema, model.outputs(batch.x), batch.y, batch.row_weights)
            rows += len(batch.x)
            progress.advance("evaluate", rows, None, f"{rows:,} rows")

    metrics = summarise(model.schema, batches())
    if not metrics["rows"]:
        raise InputError(f"{source.name} has no row with a target. Use `tidemill predict` for such a file.")
    return {"version": model.version, **metrics}


def predict(
    where: str, file: str, output: Path, version: int | None, progress: Progress, device: Device = "auto"
) -> dict[str, Any]:
    source, model = _open(where, file, version, device)
    progress.advance("predict", 0, None)
    return {"version": model.version, "rows": write_predictions(model, source, output), "output": str(output)}


def _open(where: str, file: str | Source, version: int | None, device: Device) -> tuple[Source, Model]:
    source = file if isinstance(file, Source) else stat(absolute(file, Path.cwd()))
    large = source.size > _SMALL_FILE_BYTES
    if device == "auto":
        device = "cuda" if large and tidemill_kernels.gpu_count() else "cpu"
    kernels: Kernels = "fused" if large or device == "cuda" else "reference"
    return source, load(where, version, device=device, kernels=kernels)
