"""A version as an ONNX model that goes from raw numbers to predictions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ValueInfoProto, helper

from tidemill import graph as g
from tidemill.data.features.schema import Schema
from tidemill.errors import InputError
from tidemill.export.onnx_ops import Writer, element_type
from tidemill.graph.network import Network
from tidemill.tasks import task_of

OPSET, IR_VERSION = 18, 8
MOST_BYTES = 2**31 - 2**24
"""Protobuf's limit, less room for the graph."""
MOST_FLOAT32_OFFSET = 1e3
"""A column whose mean is more deviations than this from 0, as a timestamp's is, needs float64 input."""


def to_onnx(
    network: Network, weights: Mapping[str, NDArray[Any]], schema: Schema, metadata: Mapping[str, str]
) -> bytes:
    """An ONNX file from `input` to `prediction`, with `probabilities` before that for classes."""
    if 4 * network.size > MOST_BYTES:
        raise InputError("An ONNX file can't hold more than 2 GB of weights. Export to .safetensors.")
    mean, gain, limit = schema.scaling
    precise = (np.abs(mean * gain) > MOST_FLOAT32_OFFSET).any() or (np.abs(mean) > 1e30).any()
    raw = g.input("input", (None, *network.input_shape), np.float64 if precise else np.float32)
    bound = (
        np.where([each.form == "code" for each in schema.inputs], np.inf, limit) if schema.codes else limit
    )
    scaled = g.clip(
        (raw - mean.reshape(network.input_shape)) * gain.reshape(network.input_shape), -bound, bound
    )
    # Only NaN differs from itself.
    batch = g.cast(g.where(g.not_equal(scaled, scaled), 0, scaled), np.float32)
    outputs, leaves = network.graph(batch, training=False)

    writer = Writer({raw: "input"})
    for place, leaf in zip(network.placements, leaves, strict=True):
        writer.names[leaf] = writer.constant(weights[place.keys[0]], f"weights.{place.keys[0]}")
    results = [_result(writer, *each, schema) for each in task_of(schema).decode(outputs).items()]
    inputs = [_declared("input", raw.dtype, network.input_shape)]
    model = helper.make_model(
        writer.graph(inputs, results),
        producer_name="tidemill",
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    helper.set_model_props(model, dict(metadata))
    content: bytes = model.SerializeToString()
    return content


def _result(writer: Writer, name: str, value: g.Symbol, schema: Schema) -> ValueInfoProto:
    if name == "prediction" and schema.classes:
        classes = schema.decode_classes(np.arange(schema.outputs))
        classes = classes.astype(object) if classes.dtype.kind == "U" else classes
        writer.add("Gather", writer.constant(classes), writer.write(value), output=name)
        return _declared(name, classes.dtype, ())
    writer.add("Identity", writer.write(value), output=name)
    return _declared(name, value.dtype, (schema.outputs,) * (value.ndim - 1))


def _declared(name: str, dtype: np.dtype[Any], row_shape: tuple[int, ...]) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(dtype), ["rows", *row_shape])
