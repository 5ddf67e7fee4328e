"""Writing a version for other programs: ONNX to run it, or safetensors to load its weights."""

from __future__ import annotations

import json
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from tidemill.errors import InputError
from tidemill.nn.files import encode
from tidemill.outputs import whole_or_absent

if TYPE_CHECKING:
    from tidemill.versions.model import Model


def export(model: Model, path: str | Path) -> None:
    """Write the format that the suffix names. After a failure, the path holds what it held before."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix == ".safetensors":
        # Beside the weights, the scaling would stop PyTorch's strict load_state_dict.
        content = encode(model.state_dict(), _metadata(model) | _scaling(model) | {"format": "pt"})
    elif suffix == ".onnx":
        if find_spec("onnx") is None:
            raise InputError("Writing ONNX needs the onnx package. Run: pip install 'tidemill[onnx]'")
        from tidemill.export.onnx_model import to_onnx

        content = to_onnx(model.network, model.state_dict(), model.schema, _metadata(model))
    else:
        raise InputError(f"Can't tell the format of {path}. End its name with .onnx or .safetensors.")
    with whole_or_absent(path) as file:
        file.write(content)


def _metadata(model: Model) -> dict[str, str]:
    schema = model.schema
    facts = {
        "version": model.version,
        "input_shape": schema.input_shape,
        "input_names": schema.input_names,
        "target_names": schema.target_names,
        "classes": schema.classes,
    }
    if schema.codes:
        facts["vocabulary"] = [(schema.columns.names[each.column], each.detail) for each in schema.vocabulary]
    return {key: json.dumps(value) for key, value in facts.items()}


def _scaling(model: Model) -> dict[str, str]:
    mean, gain, limit = model.schema.scaling
    targets = model.schema.target_scales
    facts = {
        "input_mean": mean.tolist(),
        "input_gain": gain.tolist(),
        "input_limit": limit,
        "target_mean": [target.mean for target in targets],
        "target_deviation": [target.deviation for target in targets],
        "target_floor": [target.floor for target in targets],
    }
    return {key: json.dumps(value) for key, value in facts.items()}
