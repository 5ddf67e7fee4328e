"""Tables whose rows recur, target and all. Some future rows will be such copies, so knowing a row by heart pays.

The holdout can't show that, since equal rows fall on one side of it.
"""

import numpy as np
from numpy.typing import NDArray

from tidemill.data.features.encoding import Samples

# Copies may also be an export's slip, and never come again. The net then loses on new rows at most a quarter of
# what it has gained on its training rows.
_MOST_SHARE = 0.2
_MOST_DISAGREEMENT = 0.1


def share_of_copies(rows: Samples) -> float:
    """Of rows that have a copy. 0 unless equal inputs agree on the target far more often than any two rows do."""
    targets = rows.y.reshape(len(rows.y), -1).astype(np.float32)
    inputs, whole = len(_counts(rows.x)), _counts(np.hstack([rows.x, targets]))
    repeats, by_chance = len(targets) - inputs, 1 - np.square(_counts(targets) / len(targets)).sum()
    agrees = len(whole) - inputs <= _MOST_DISAGREEMENT * by_chance * repeats
    return min(float(whole[whole > 1].sum() / len(targets)), _MOST_SHARE) if agrees else 0.0


def _counts(rows: NDArray[np.float32]) -> NDArray[np.intp]:
    return np.unique(np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}"), return_counts=True)[1]
