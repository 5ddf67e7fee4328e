"""Scores of how probabilities rank rows and match their rates, from histograms, so that memory stays bounded."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# The bins are even in the asinh of the log-odds. Rows that share a bin count as ties.
_BINS, _WIDEST = 4096, 5.0
_CALIBRATION_POINTS = 10
_FEWEST_ROWS_TO_A_POINT = 20


class Histograms:
    """For each of some events, the rows in which it happened and didn't, by the probability given to it."""

    def __init__(self, events: int) -> None:
        self._missed, self._happened, self._expected = np.zeros((3, events, _BINS))

    def add(
        self, log_chances: NDArray[np.float64], happened: NDArray[np.bool_], weights: NDArray[Any]
    ) -> None:
        """The first two are (rows, events)."""
        odds = np.nan_to_num(log_chances - np.log(np.maximum(-np.expm1(log_chances), 1e-300)))
        bins = ((np.arcsinh(odds) / _WIDEST + 1) * (_BINS / 2)).clip(0, _BINS - 1).astype(np.intp)
        places = (bins + _BINS * np.arange(len(self._missed))).ravel()
        for sums, amounts in (
            (self._missed, ~happened),
            (self._happened, happened),
            (self._expected, np.exp(log_chances)),
        ):
            sums += np.bincount(places, (amounts * weights[:, None]).ravel(), sums.size).reshape(sums.shape)

    def auc(self, event: int) -> float:
        missed, happened = self._missed[event], self._happened[event]
        return float(happened @ (missed.cumsum() - missed / 2) / happened.sum() / missed.sum())

    def average_precision(self, event: int) -> float:
        """The mean, over the rows where it happened, of its rate among the rows that rank at least as high."""
        missed, happened = self._missed[event, ::-1], self._happened[event, ::-1]
        precisions = happened.cumsum() / np.maximum((missed + happened).cumsum(), 1e-300)
        return float(happened @ precisions / happened.sum())

    def calibration(self, event: int) -> list[tuple[float, float, int]]:
        """The mean probability, the true rate and the count, for groups of rows by rising probability.

        The groups are as even as can be in the sum of the square roots of the probabilities. Groups of equal
        size would give a rare event's few likely rows a single point.
        """
        happened, expected = self._happened[event], self._expected[event]
        rows = happened + self._missed[event]
        mass = np.sqrt(rows * expected)
        points = int(np.clip(rows.sum() // _FEWEST_ROWS_TO_A_POINT, 1, _CALIBRATION_POINTS))
        groups = np.nan_to_num(points * (mass.cumsum() - mass / 2) / (mass.sum() or 1)).clip(0, points - 1)
        sums = (np.bincount(groups.astype(np.intp), each) for each in (expected, happened, rows))
        return [
            (float(f"{chance / count:.4g}"), float(f"{true / count:.4g}"), round(count))
            for chance, true, count in zip(*sums, strict=True)
            if count
        ]
