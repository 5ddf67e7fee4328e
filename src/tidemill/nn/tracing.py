"""From a module to a network: run `forward` on a symbol, and keep the graph."""

from collections.abc import Sequence

import numpy as np

from tidemill import graph as g
from tidemill.graph.leaves import CONSTANT, INPUT
from tidemill.graph.network import Network, Traced
from tidemill.graph.op import PROBE_ROWS
from tidemill.graph.ops.broadcasting import CAST
from tidemill.graph.traversal import ordered, rewrite, substitute
from tidemill.nn.module import Module, Parameter


def trace(module: Module, input_shape: Sequence[int], *, logits: bool = False, codes: int = 0) -> Network:
    """The module's graph for rows of that shape, in float32, both as it trains and as it predicts.

    With `codes`, that many of a row's values, the last, go to `forward` as a second argument of integers.
    With `logits`, a last softmax over the outputs is left off, since the loss and `predict_proba` add theirs.
    Raises ValueError if the module can't be trained, and lets through whatever its own code raises.
    """
    batch = g.input("x", (None, *input_shape))
    inputs = (batch[:, :-codes], g.cast(batch[:, -codes:], np.int32)) if codes else (batch,)
    outputs = [_output(module, inputs, training, logits) for training in (True, False)]
    keys: dict[Parameter, list[str]] = {}
    for key, parameter in module.named_parameters(remove_duplicate=False):
        keys.setdefault(parameter, []).append(key)
    _check_leaves(outputs, batch, keys)
    _check_shapes(outputs, batch)

    traced = [Traced(tuple(names), p, _decays(names[0], p), p.input_axes) for p, names in keys.items()]
    frozen: dict[g.Symbol, g.Symbol] = {p: g.stop_gradient(p) for p in keys if not p.requires_grad}
    training, prediction = rewrite(substitute(outputs, frozen), _in_float32)
    return Network.of(batch, traced, training, prediction, codes)


def _decays(key: str, parameter: Parameter) -> bool:
    is_weight = parameter.ndim >= 2 and not key.endswith("bias")
    return parameter.requires_grad and (is_weight if parameter.decays is None else parameter.decays)


def _output(module: Module, inputs: Sequence[g.Symbol], training: bool, logits: bool) -> g.Symbol:
    modes = [(inner, inner.training) for inner in module.modules()]
    try:
        output = module.train(training)(*inputs)
    finally:
        for inner, mode in modes:
            inner.training = mode
    if not isinstance(output, g.Symbol):
        raise ValueError(f"forward must return one symbol, not {output!r:.60}")
    if logits and output.op is g.softmax and output.settings["axis"] == 1:
        output = output.inputs[0]
    return g.cast(output[:, None] if output.ndim == 1 else output, np.float32)


def _check_leaves(outputs: Sequence[g.Symbol], batch: g.Symbol, keys: dict[Parameter, list[str]]) -> None:
    nodes = ordered(outputs)
    for node in nodes:
        if node.op is INPUT and node is not batch:
            raise ValueError(f"forward uses the input {node!r}, but it will be given only the batch")
        if isinstance(node, g.Shared) and node not in keys:
            raise ValueError(
                f"forward uses a variable of shape {node.shape} that isn't among the module's parameters: "
                "make it an nn.Parameter, and an attribute, in __init__"
            )
    used = set(nodes)
    for parameter, names in keys.items():
        if parameter.requires_grad and parameter not in used:
            raise ValueError(
                f"the output doesn't depend on the parameter {names[0]}, so it would never be trained: "
                "use it in forward as it is (its .data is a fixed array), or remove it"
            )
    if not any(parameter.requires_grad for parameter in keys):
        raise ValueError("the module has no parameters to train")


def _check_shapes(outputs: Sequence[g.Symbol], batch: g.Symbol) -> None:
    for rows in (PROBE_ROWS, 1):
        try:
            training, prediction = substitute(outputs, {batch: g.input(shape=(rows, *batch.shape[1:]))})
            if training.ndim != 2 or training.shape[0] != rows or prediction.shape != training.shape:
                shapes = " or ".join(dict.fromkeys([str(training.shape), str(prediction.shape)]))
                raise g.ShapeError(f"the output must have one shape, ({rows}, outputs), not {shapes}")
        except g.ShapeError as error:
            message = f"with a batch of size {rows}: {error}"
            raise g.ShapeError(message.replace(str(PROBE_ROWS), "n")) from None


def _in_float32(node: g.Symbol, original: g.Symbol) -> g.Symbol:
    """NumPy's float64 constants would otherwise widen all that follows them."""
    if node.dtype.kind == "f" and node.op in (CONSTANT, CAST):
        return g.cast(node.inputs[0] if node.inputs else node, np.float32)
    return node
