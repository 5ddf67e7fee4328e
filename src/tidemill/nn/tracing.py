"""From a module to a network: run `forward` on a symbol, and keep the graph."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from tidemill import graph as g
from tidemill.graph.leaves import CONSTANT, INPUT
from tidemill.graph.network import Floats, Network, Role, Traced
from tidemill.graph.op import PROBE_ROWS
from tidemill.graph.ops.broadcasting import CAST, STOP_GRADIENT
from tidemill.graph.ops.tables import LOOKUP
from tidemill.graph.traversal import ordered, rewrite, substitute
from tidemill.nn.module import Buffer, Module, Parameter, Variable, variables

# Up to these, a step over the whole table costs no more than one over a batch's rows.
_MOST_DENSE_WEIGHTS, _USUAL_BATCH = 32_768, 256
# Codes travel as float32.
_MOST_ROWS = 2**24


def trace(module: Module, input_shape: Sequence[int], *, logits: bool = False, codes: int = 0) -> Network:
    """The module's graph for rows of that shape, in float32, both as it trains and as it predicts.

    With `codes`, that many of a row's values, the last, go to `forward` as a second argument of integers.
    With `logits`, a last softmax over the outputs is left off, since the loss and `predict_proba` add theirs.
    Raises ValueError if the module can't be trained, and lets through whatever its own code raises.
    """
    batch = g.input("x", (None, *input_shape))
    inputs = (batch[:, :-codes], g.cast(batch[:, -codes:], np.int32)) if codes else (batch,)
    outputs = [_output(module, inputs, training, logits) for training in (True, False)]
    keys: dict[Variable, list[str]] = {}
    for key, parameter in variables(module):
        keys.setdefault(parameter, []).append(key)
    _check_leaves(outputs, batch, keys)
    _check_shapes(outputs, batch)

    frozen: dict[g.Symbol, g.Symbol] = {
        p: g.stop_gradient(p) for p in module.parameters() if not p.requires_grad
    }
    training, prediction = rewrite(substitute(outputs, frozen), _in_float32)
    tables = _sparse_tables(training)
    traced = [
        Traced(tuple(names), each, _role(names[0], each, each in tables), getattr(each, "input_axes", ()))
        for each, names in keys.items()
    ]
    return Network.of(batch, traced, training, prediction, codes)


def _role(key: str, variable: Variable, is_table: bool) -> Role:
    if isinstance(variable, Buffer):
        return "counter" if variable.is_whole else "buffer"
    is_weight = variable.ndim >= 2 and not key.endswith("bias")
    if variable.requires_grad and (is_weight if variable.decays is None else variable.decays):
        return "decayed table" if is_table else "decayed"
    return "table" if is_table else "parameter"


def _sparse_tables(output: g.Symbol) -> set[g.Symbol]:
    """The parameters that are only looked up, and that ask to be sparse or are too large to update whole."""
    lookups: Counter[g.Symbol] = Counter()
    others: set[g.Symbol] = set()
    for node in ordered([output]):
        if node.op is LOOKUP:
            table = node.inputs[0]
            table = table.inputs[0] if table.op is STOP_GRADIENT else table
            lookups[table] += math.prod(length or 1 for length in node.inputs[1].shape)
        elif node.op is not STOP_GRADIENT:
            others.update(node.inputs)
    tables: set[g.Symbol] = set()
    for table, each_row in lookups.items():
        if isinstance(table, Parameter) and table not in others:
            is_large = table.numel() > _MOST_DENSE_WEIGHTS and len(table) > _USUAL_BATCH * each_row
            if is_large if table.sparse is None else table.sparse:
                tables.add(table)
    if any(len(table) >= _MOST_ROWS for table in lookups):
        raise ValueError(f"an embedding must have fewer than {_MOST_ROWS:,} rows: split it")
    return tables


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


def _check_leaves(outputs: Sequence[g.Symbol], batch: g.Symbol, keys: dict[Variable, list[str]]) -> None:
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
    trained = {
        each: names for each, names in keys.items() if isinstance(each, Parameter) and each.requires_grad
    }
    for parameter, names in trained.items():
        if parameter not in used:
            raise ValueError(
                f"the output doesn't depend on the parameter {names[0]}, so it would never be trained: "
                "use it in forward as it is (its .data is a fixed array), or remove it"
            )
    if not trained:
        raise ValueError("the module has no parameters to train")


def _check_shapes(outputs: Sequence[g.Symbol], batch: g.Symbol) -> None:
    for rows in (PROBE_ROWS, 1):
        try:
            training, prediction = substitute(outputs, {batch: g.input(shape=(rows, *batch.shape[1:]))})
            # In training, an ensemble gives each member's outputs.
            each = training.shape[::2] if training.ndim == 3 else training.shape
            if len(each) != 2 or each[0] != rows or prediction.shape != each:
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


def weights_of(module: Module, network: Network) -> Floats:
    """The module's values as its network's flat vector."""
    return network.pack({key: variable.data for key, variable in variables(module)})
