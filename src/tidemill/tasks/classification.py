"""Classification: outputs are logits, and a target is a class's index, or -1 for a class that the net lacks."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidemill import graph as g
from tidemill.data.features.schema import Schema
from tidemill.errors import InputError
from tidemill.graph.objective import Loss

# With more classes than this, a confusion matrix is unreadable and the AUC's histograms are large.
_MOST_DETAILED = 64
# The AUC comes from histograms of the log-odds, through asinh; rows that share a bin count as ties.
_BINS, _WIDEST = 4096, 5.0


class Classification:
    score, target_shape = "accuracy", ()

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self.columns = ["prediction", *(f"p_{name}" for name in schema.classes)]

    def loss(self, class_weights: str | Mapping[str, float] | None) -> Loss:
        if not class_weights:
            return Loss("cross_entropy")
        classes, counts = self._schema.classes, np.maximum(self._schema.class_counts, 1)
        if isinstance(class_weights, str):
            weights = 1 / counts
        elif unknown := class_weights.keys() - set(classes):
            raise InputError(
                f"training.class_weights names {min(unknown)!r}, which is not a class. "
                f"The classes begin {', '.join(classes[:10])}."
            )
        else:
            weights = np.array([class_weights.get(name, 1.0) for name in classes])
        # The average row weighs 1, so that the weights don't change the rate.
        return Loss("cross_entropy", tuple((weights / np.average(weights, weights=counts)).tolist()))

    def decode(self, outputs: Any) -> dict[str, Any]:
        """Of an array or a symbol. The prediction is a class's index."""
        chances = g.softmax(outputs) if isinstance(outputs, g.Symbol) else np.exp(_log_softmax(outputs))
        return {"probabilities": chances, "prediction": outputs.argmax(1)}

    def losses(self, outputs: NDArray[Any], targets: NDArray[Any]) -> NDArray[np.float64]:
        """Each row's loss, leaving out those of unknown classes, whose loss would be infinite."""
        known = targets >= 0
        return -np.take_along_axis(_log_softmax(outputs[known]), targets[known, None], 1)[:, 0]

    def values(self, outputs: NDArray[Any], targets: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """The probabilities and the one-hot targets of the rows whose class is known."""
        known = targets >= 0
        return np.exp(_log_softmax(outputs[known])), targets[known, None] == np.arange(outputs.shape[1])

    def scores(self, batches: Iterable[tuple[NDArray[Any], NDArray[Any]]]) -> dict[str, Any]:
        names, rows, loss = self._schema.classes, 0, 0.0
        present, right = np.zeros((2, len(names)), np.int64)
        detailed = np.arange(len(names) if len(names) <= _MOST_DETAILED else 0)
        confusion = np.zeros((len(detailed), len(detailed)), np.int64)
        histograms = np.zeros((len(detailed), 2, _BINS))
        for outputs, targets in batches:
            rows, logits, true = rows + len(targets), outputs[targets >= 0], targets[targets >= 0]
            predicted, loss = logits.argmax(axis=1), loss + float(self.losses(logits, true).sum())
            np.add.at(present, true, 1)
            np.add.at(right, true[predicted == true], 1)
            if len(detailed):
                np.add.at(confusion, (true, predicted), 1)
                log_p = _log_softmax(logits)
                odds = np.nan_to_num(log_p - np.log(np.maximum(-np.expm1(log_p), 1e-300)))
                bins = ((np.arcsinh(odds) / _WIDEST + 1) * (_BINS / 2)).clip(0, _BINS - 1).astype(np.intp)
                np.add.at(histograms, (detailed, (true[:, None] == detailed).astype(np.intp), bins), 1)
        if not rows:
            return {"rows": 0, "loss": None}
        seen, known = np.flatnonzero(present), int(present.sum())
        scores: dict[str, Any] = {
            "rows": rows,
            "loss": loss / known if known else None,
            "accuracy": int(right.sum()) / rows,
            "baseline": int(present.max()) / rows,
            "recall": {names[index]: float(right[index] / present[index]) for index in seen},
        }
        if unknown := rows - known:
            scores["unknown_class_rows"] = unknown
        if len(detailed):
            scores["confusion"] = confusion.tolist()
            if len(seen) > 1:
                others, own = histograms[seen].transpose(1, 0, 2)
                beaten = (own * (others.cumsum(axis=1) - others / 2)).sum(axis=1)
                scores["auc"] = float((beaten / own.sum(axis=1) / others.sum(axis=1)).mean())
        return scores


def _log_softmax(logits: NDArray[Any]) -> NDArray[np.float64]:
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))
