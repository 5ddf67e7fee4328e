"""Whether mirroring is safe on some images: it is if no class's images can be told from their mirror images.

A cat that looks left is as likely as one that looks right, but a mirrored b is a d. Each image is described by where
it is bright, and by how strongly it answers to random filters anywhere. Mirroring changes that description, and
in a class that has a direction it changes that of every image in much the same way.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

_COARSE, _MOST_FINE, _MIDDLE = 8, 32, 16
_FILTERS, _FILTER = 16, 5
_IMAGES_AT_ONCE = 64
_RIDGE = 0.1
_FEWEST_IN_A_CLASS, _FEWEST, _MOST_UNJUDGED = 20, 200, 0.1
# The shares of images that may be told from their mirror images, where guessing gives a half.
_MOST_TOLD, _MOST_TOLD_IN_A_CLASS = 0.6, 0.65


def is_safe_to_mirror(images: NDArray[np.float32], labels: NDArray[Any]) -> bool:
    """`images` are (rows, channels, height, width). Too few of them show nothing, and so are not safe."""
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    judged = counts >= _FEWEST_IN_A_CLASS
    if counts[judged].sum() < max(_FEWEST, (1 - _MOST_UNJUDGED) * len(labels)):
        return False
    told = _told_apart(images.mean(axis=1), classes)
    by_class = np.bincount(classes, told) / counts
    # Each image is judged by the others, so their share varies twice as much as that of as many coins.
    allowed = _MOST_TOLD_IN_A_CLASS + np.sqrt(2 / counts)
    return bool(told.mean() <= _MOST_TOLD and (by_class <= allowed)[judged].all())


def _told_apart(grey: NDArray[np.float32], classes: NDArray[np.intp]) -> NDArray[np.float64]:
    """1 for an image that a linear discriminant of the rest of its class tells from its mirror image; 1/2 for a tie."""
    pieces = np.array_split(grey, len(grey) // _IMAGES_AT_ONCE + 1)
    changes = np.concatenate(
        [_described(each) - _described(each[..., ::-1]) for each in pieces], dtype=np.float64
    )
    # What is left of an image that is its own mirror image is rounding, which scaling must not make a signal.
    changes[np.abs(changes) < 1e-4] = 0
    changes /= np.sqrt(np.square(changes).mean(axis=0)).clip(1e-9)
    moments = changes.T @ changes / len(changes) + _RIDGE * np.eye(changes.shape[1])
    sums = np.zeros((classes.max() + 1, changes.shape[1]))
    np.add.at(sums, classes, changes)
    agreement = (np.linalg.solve(moments, changes.T).T * (sums[classes] - changes)).sum(axis=1)
    return np.asarray((np.sign(agreement) + 1) / 2)


def _described(grey: NDArray[np.float32]) -> NDArray[np.float32]:
    filters = np.random.default_rng(0).standard_normal((_FILTER**2, _FILTERS), np.float32)
    filters -= filters.mean(axis=0)
    parts = [_shrunk(grey, _COARSE).reshape(len(grey), -1)]
    for side in (_MOST_FINE, _MIDDLE):
        patches = sliding_window_view(_shrunk(grey, side), (_FILTER, _FILTER), axis=(1, 2))
        answers = (patches.reshape(-1, len(filters)) @ filters).reshape(len(grey), -1, _FILTERS)
        parts += [answers.max(axis=1), answers.min(axis=1), np.abs(answers).mean(axis=1)]
    return np.concatenate(parts, axis=1)


def _shrunk(grey: NDArray[np.float32], side: int) -> NDArray[np.float32]:
    """To at most that side, by averages that favour neither left nor right."""

    def weights(length: int) -> NDArray[np.float32]:
        count = min(side, length)
        distances = np.subtract.outer(np.arange(count) + 0.5, (np.arange(length) + 0.5) * count / length)
        tent = (1 - np.abs(distances)).clip(0).astype(np.float32)
        return np.asarray(tent / tent.sum(axis=1, keepdims=True))

    return weights(grey.shape[1]) @ grey @ weights(grey.shape[2]).T
