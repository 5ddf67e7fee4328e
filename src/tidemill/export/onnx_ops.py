"""Each op of a prediction graph as ONNX nodes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from tidemill.errors import InputError
from tidemill.graph import Symbol
from tidemill.graph.ops.arrangement import inverse
from tidemill.graph.ops.elementwise import Ufunc
from tidemill.graph.ops.images import TO_NCHW, TO_NHWC, TO_OIHW
from tidemill.graph.ops.slicing import WHOLE
from tidemill.graph.traversal import ordered

LAST = np.iinfo(np.int64).max


def element_type(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def result_names(first: str, count: int) -> list[str]:
    return [first, *(f"{first}_{place}" for place in range(1, count))]


class Writer:
    """Collects ONNX nodes. `names` has the ONNX value of each symbol that is written."""

    def __init__(self, names: Mapping[Symbol, str]) -> None:
        self.names = dict(names)
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._transposed: dict[tuple[str, tuple[int, ...]], str] = {}

    def write(self, output: Symbol) -> str:
        for node in ordered([output]):
            if node not in self.names:
                self.names[node] = self._translate(node)
        return self.names[output]

    def _translate(self, node: Symbol) -> str:
        if rule := RULES.get(node.op.name):
            return rule(self, node, *(self.names[each] for each in node.inputs))
        if isinstance(node.op, Ufunc) and node.op.formula:
            return self.write(node.op.formula(*node.inputs))
        raise InputError(f"The net's {node.op.name} has no form in ONNX. Export to .safetensors.")

    def add(
        self, kind: str, *inputs: str, output: str | None = None, results: int = 1, **attributes: Any
    ) -> str:
        """The name of the node's first result. Names begin with a slash, so that none is that of a column."""
        output = output or f"/{kind}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, inputs, result_names(output, results), **attributes))
        return output

    def constant(self, value: ArrayLike, name: str | None = None) -> str:
        name = name or f"/constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def integers(self, values: Sequence[int]) -> str:
        return self.constant(np.array(values, np.int64))

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.add("Cast", value, to=element_type(dtype))

    def transpose(self, value: str, axes: tuple[int, ...]) -> str:
        """Undoing a transposition costs nothing, so the graph's NHWC leaves no trace in ONNX's NCHW."""
        if len(axes) < 2:
            return value
        if (value, axes) not in self._transposed:
            result = self._transposed[value, axes] = self.add("Transpose", value, perm=axes)
            self._transposed[result, inverse(axes)] = value
        return self._transposed[value, axes]

    def graph(self, inputs: Sequence[ValueInfoProto], outputs: Sequence[ValueInfoProto]) -> GraphProto:
        """Only what the outputs need."""
        needed, nodes = {output.name for output in outputs}, []
        for node in reversed(self._nodes):
            if not needed.isdisjoint(node.output):
                needed.update(node.input)
                nodes.append(node)
        constants = [constant for constant in self._constants if constant.name in needed]
        return helper.make_graph(nodes[::-1], "tidemill", inputs, outputs, constants)


Rule = Callable[..., str]
"""`(writer, node, *the inputs' names)` -> the result's name."""


def _plain(kind: str, *attributes: str) -> Rule:
    return lambda w, node, *inputs: w.add(kind, *inputs, **{key: node.settings[key] for key in attributes})


def _logical(kind: str) -> Rule:
    return lambda w, node, *inputs: w.add(kind, *(w.cast(each, bool) for each in inputs))


def _reduction(kind: str) -> Rule:
    return lambda w, node, x: w.add(
        kind, x, w.integers(node.settings["axes"]), keepdims=int(node.settings["keepdims"])
    )


def _position(kind: str) -> Rule:
    return lambda w, node, x: w.add(
        kind, x, axis=node.settings["axes"][0], keepdims=int(node.settings["keepdims"])
    )


def _sliding(kind: str, **attributes: Any) -> Rule:
    def rule(w: Writer, node: Symbol, images: str, *parameters: str) -> str:
        size, stride, padding = (node.settings[key] for key in ("size", "stride", "padding"))
        filters = [w.transpose(weight, TO_OIHW) for weight in parameters[:1]]
        inputs = w.transpose(images, TO_NCHW), *filters, *parameters[1:]
        window = {"kernel_shape": size, "strides": stride, "pads": padding * 2}
        return w.transpose(w.add(kind, *inputs, **window, **attributes), TO_NHWC)

    return rule


def _index(w: Writer, node: Symbol, x: str) -> str:
    taken = [entry for entry in node.settings["key"] if entry is not None]
    for axis, entry in reversed(list(enumerate(taken))):
        if isinstance(entry, int):
            x = w.add("Gather", x, w.constant(np.int64(entry)), axis=axis)
        elif entry != WHOLE:
            start, stop, step = entry[0], entry[1], entry[2] or 1
            first, last = (0, LAST) if step > 0 else (-1, -LAST)
            bounds = first if start is None else start, last if stop is None else stop, axis, step
            x = w.add("Slice", x, *(w.integers([bound]) for bound in bounds))
    kept = [entry for entry in node.settings["key"] if not isinstance(entry, int)]
    new = [axis for axis, entry in enumerate(kept) if entry is None]
    return w.add("Unsqueeze", x, w.integers(new)) if new else x


def _reshape(w: Writer, node: Symbol, x: str) -> str:
    """To ONNX, 0 is what None is to us. A known length stands in for -1, which an empty batch leaves open."""
    lengths = zip(node.settings["shape"], node.shape, strict=True)
    return w.add(
        "Reshape", x, w.integers([0 if asked is None else known or asked for asked, known in lengths])
    )


def _count(w: Writer, node: Symbol, x: str) -> str:
    lengths = w.add("Gather", w.add("Shape", x), w.integers(node.settings["axes"]))
    return w.cast(w.add("ReduceProd", lengths, keepdims=0), node.dtype)


def _one_hot(w: Writer, node: Symbol, labels: str, scores: str) -> str:
    classes = w.add("Gather", w.add("Shape", scores), w.constant(np.int64(-1)))
    positions = w.add("Range", w.constant(np.int64(0)), classes, w.constant(np.int64(1)))
    return w.add("Equal", w.add("Unsqueeze", w.cast(labels, np.int64), w.integers([-1])), positions)


RENAMED = {
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "negative": "Neg",
    "maximum": "Max",
    "minimum": "Min",
    "matmul": "MatMul",
    "less_equal": "LessOrEqual",
    "greater_equal": "GreaterOrEqual",
}
_ALIKE = "add abs sign sqrt exp log sin cos less greater equal where relu tanh sigmoid softplus"

RULES: dict[str, Rule] = {
    **{name: _plain(name.capitalize()) for name in _ALIKE.split()},
    **{name: _plain(kind) for name, kind in RENAMED.items()},
    **{f"logical_{name}": _logical(name.capitalize()) for name in ("and", "or", "not")},
    **{name: _reduction(f"Reduce{name.capitalize()}") for name in ("sum", "mean", "max", "min")},
    "argmax": _position("ArgMax"),
    "argmin": _position("ArgMin"),
    "softmax": _plain("Softmax", "axis"),
    "log_softmax": _plain("LogSoftmax", "axis"),
    "concatenate": _plain("Concat", "axis"),
    "conv2d": _sliding("Conv"),
    "max_pool2d": _sliding("MaxPool"),
    "avg_pool2d": _sliding("AveragePool", count_include_pad=1),
    "lookup": _plain("Gather"),
    "index": _index,
    "count": _count,
    "one_hot": _one_hot,
    "constant": lambda w, node: w.constant(node.settings["value"]),
    "log1p": lambda w, node, x: w.add("Log", w.add("Add", x, w.constant(np.ones((), node.dtype)))),
    "square": lambda w, node, x: w.add("Mul", x, x),
    "not_equal": lambda w, node, a, b: w.add("Not", w.add("Equal", a, b)),
    "cast": lambda w, node, x: w.cast(x, node.dtype),
    "broadcast_like": lambda w, node, x, like: w.add("Expand", x, w.add("Shape", like)),
    "reshape": _reshape,
    "transpose": lambda w, node, x: w.transpose(x, node.settings["axes"]),
    "stop_gradient": lambda w, node, x: x,
    "paired": lambda w, node, targets, outputs: targets,
}
