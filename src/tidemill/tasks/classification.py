"""Classification: outputs are logits, and a target is a class's index, or -1 for a class that the net lacks."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidemill import graph as g
from tidemill.data.features.schema import Schema
from tidemill.errors import InputError
from tidemill.graph.losses import Loss
from tidemill.tasks.ranking import Histograms

# With more classes than this, a confusion matrix is unreadable and a histogram for each is large.
_MOST_DETAILED = 64


class Classification:
    score, target_shape = "accuracy", ()

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self.columns = ["prediction", *(f"p_{name}" for name in schema.classes)]

    def loss(self, class_weights: str | Mapping[str, float] | None, label_smoothing: float = 0.0) -> Loss:
        if not class_weights:
            return Loss("cross_entropy", None, label_smoothing)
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
        return Loss(
            "cross_entropy", tuple((weights / np.average(weights, weights=counts)).tolist()), label_smoothing
        )

    def decode(self, outputs: Any) -> dict[str, Any]:
        """Of an array or a symbol. The prediction is a class's index."""
        chances = g.softmax(outputs) if isinstance(outputs, g.Symbol) else _softmax(outputs)
        return {"probabilities": chances, "prediction": outputs.argmax(1)}

    def losses(self, outputs: NDArray[Any], targets: NDArray[Any]) -> NDArray[np.float64]:
        """Each row's loss, leaving out those of unknown classes, whose loss would be infinite."""
        known = targets >= 0
        return -np.take_along_axis(_log_softmax(outputs[known]), targets[known, None], 1)[:, 0]

    def values(self, outputs: NDArray[Any], targets: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """The probabilities and the one-hot targets of the rows whose class is known."""
        known = targets >= 0
        return np.exp(_log_softmax(outputs[known])), targets[known, None] == np.arange(outputs.shape[1])

    def scores(self, batches: Iterable[tuple[NDArray[Any], ...]]) -> dict[str, Any]:
        """Of outputs, targets and weights.

        Rows of unknown classes count as wrong in the accuracy, and are left out of the other scores.
        """
        tally = _Tally(self._schema.classes)
        for batch in batches:
            tally.add(*batch)
        return tally.scores()

    def loss_and_score(
        self, outputs: NDArray[Any], targets: NDArray[Any], weights: NDArray[np.float64]
    ) -> tuple[float, float]:
        """These two of the `scores`. With many classes, the others take longer than the net's outputs did."""
        loss = np.average(self.losses(outputs, targets), weights=weights[targets >= 0])
        return float(loss), float(np.average(outputs.argmax(axis=1) == targets, weights=weights))


class _Tally:
    """Sums of weights, except for the counts of rows and the confusion matrix."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self._names, self._rows, self._unknown_rows = names, 0, 0
        self._weight = self._loss = self._squared_error = 0.0
        self._present, self._right = np.zeros((2, len(names)))
        detailed = len(names) if len(names) <= _MOST_DETAILED else 0
        self._confusion = np.zeros((detailed, detailed), np.int64)
        self._by_class, self._answers = Histograms(detailed), Histograms(1)

    def add(self, outputs: NDArray[Any], targets: NDArray[Any], weights: NDArray[np.float64]) -> None:
        known = targets >= 0
        self._rows += len(targets)
        self._unknown_rows += int((~known).sum())
        self._weight += float(weights.sum())
        log_chances, true, weights = _log_softmax(outputs[known]), targets[known], weights[known]
        predicted, own = log_chances.argmax(axis=1), log_chances[np.arange(len(true)), true]
        self._loss -= float((own * weights).sum())
        self._squared_error += float(
            ((np.exp(2 * log_chances).sum(axis=1) - 2 * np.exp(own) + 1) * weights).sum()
        )
        np.add.at(self._present, true, weights)
        np.add.at(self._right, true, weights * (predicted == true))
        self._answers.add(log_chances.max(axis=1, keepdims=True), (predicted == true)[:, None], weights)
        if self._confusion.size:
            np.add.at(self._confusion, (true, predicted), 1)
            self._by_class.add(log_chances, true[:, None] == np.arange(len(self._names)), weights)

    def scores(self) -> dict[str, Any]:
        weight, present, known = self._weight, self._present, float(self._present.sum())
        scores: dict[str, Any] = {"rows": self._rows, "loss": self._loss / known if known else None}
        if not self._rows:
            return scores
        seen, is_binary = np.flatnonzero(present).tolist(), len(present) == 2
        scores["accuracy"], scores["baseline"] = (
            float(self._right.sum()) / weight,
            float(present.max()) / weight,
        )
        scores["recall"] = {self._names[each]: float(self._right[each] / present[each]) for each in seen}
        if self._unknown_rows:
            scores["unknown_class_rows"] = self._unknown_rows
        if self._confusion.size:
            scores["confusion"] = self._confusion.tolist()
        if not known:
            return scores
        # Of two classes, each mirrors the other, and it is the rarer that one looks for.
        events = [int(present[1] <= present[0])] if is_binary else seen
        scores["brier"] = max(self._squared_error, 0.0) / known / (2 if is_binary else 1)
        if self._confusion.size and len(seen) > 1:
            for name in ("auc", "average_precision"):
                scores[name] = float(np.mean([getattr(self._by_class, name)(each) for each in events]))
        if is_binary:
            scores["positive_class"] = self._names[events[0]]
        scores["calibration"] = (
            self._by_class.calibration(events[0]) if is_binary else self._answers.calibration(0)
        )
        return scores


def _softmax(logits: NDArray[Any]) -> NDArray[np.float64]:
    """In few calls, each of which takes a single row as long as a layer of the net does."""
    chances = logits.astype(np.float64)
    chances -= np.maximum.reduce(chances, 1, keepdims=True)
    np.exp(chances, chances)
    chances /= np.add.reduce(chances, 1, keepdims=True)
    return chances


def _log_softmax(logits: NDArray[Any]) -> NDArray[np.float64]:
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))
