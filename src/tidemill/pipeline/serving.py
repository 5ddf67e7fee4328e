"""Evaluating a version on files, and writing its predictions for them. Both stream, in this process."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import tidemill_kernels
from tidemill.config.data import DataConfig
from tidemill.config.loading import data_for_reading
from tidemill.config.locations import absolute, public
from tidemill.data.features.file_stream import FileStream
from tidemill.errors import InputError
from tidemill.evaluation.metrics import Scored, summarise
from tidemill.progress import Progress
from tidemill.readers.sources.files import Source, find
from tidemill.versions.destinations import check_output
from tidemill.versions.model import Model, load
from tidemill.versions.predictions import write_predictions
from tidemill_kernels import Kernels

Device = Literal["auto", "cpu", "cuda"]
Settings = Mapping[str, Any]

# Under this size, NumPy is done before the fused kernels have loaded.
_SMALL_FILE_BYTES = 8 * 2**20


def evaluate(
    where: str,
    file: str | Source,
    version: int | None,
    progress: Progress,
    device: Device = "auto",
    settings: Settings | None = None,
) -> dict[str, Any]:
    """`file` may be a folder or a glob. `settings` say how to read it, by dotted key."""
    sources, model, data = _open(where, file, version, device, settings)
    stream = FileStream(sources, data, model.schema, targets=True)

    def batches() -> Iterator[Scored]:
        rows = 0
        for batch in stream:
            yield Scored(model.schema, model.outputs(batch.x), batch.y, batch.row_weights)
            rows += len(batch.x)
            progress.advance("evaluate", rows, None, f"{rows:,} rows")

    metrics = summarise(model.schema, batches())
    if not metrics["rows"]:
        raise InputError(f"{stream.name} has no row with a target. Use `tidemill predict` for such a file.")
    return {"version": model.version, **metrics}


def predict(
    where: str,
    file: str,
    output: Path,
    version: int | None,
    progress: Progress,
    device: Device = "auto",
    settings: Settings | None = None,
    keep: Sequence[str] = (),
) -> dict[str, Any]:
    """As `evaluate`. The columns in `keep` are copied to the output."""
    sources, model, data = _open(where, file, version, device, settings)
    check_output(output, where, sources)
    progress.advance("predict", 0, None)
    rows = write_predictions(model, FileStream(sources, data, model.schema, False, keep), output)
    return {"version": model.version, "rows": rows, "output": str(output)}


def _open(
    where: str, file: str | Source, version: int | None, device: Device, settings: Settings | None
) -> tuple[list[Source], Model, DataConfig]:
    sources = [file] if isinstance(file, Source) else find([absolute(file, Path.cwd())])
    if not sources:
        raise InputError(f"{public(str(file))} holds no sample file.")
    large = sum(source.size for source in sources) > _SMALL_FILE_BYTES
    if device == "auto":
        device = "cuda" if large and tidemill_kernels.gpu_count() else "cpu"
    kernels: Kernels = "fused" if large or device == "cuda" else "reference"
    model = load(where, version, device=device, kernels=kernels)
    return sources, model, data_for_reading(model.data, where, settings or {})
