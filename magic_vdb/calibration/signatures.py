"""Recognise a query again from a few numbers, which survive rounding and do not hold its text."""

from collections.abc import Sequence

import numpy as np

from magic_vdb.pages import Matrix, normalised

SIZE = 16
_SAME = 0.01
"""bfloat16 moves a signature by a few thousandths, and another word by several hundredths."""
_BLOCK = 1024


def of(queries: Sequence[Matrix]) -> Matrix:
    """(queries, SIZE) fixed random projections of each query's mean direction, which keep distances about the same."""
    if not len(queries):
        return np.empty((0, SIZE), np.float32)
    means = normalised(np.stack([normalised(query).mean(0) for query in queries]))
    # NumPy promises that RandomState's stream never changes, and stored signatures depend on that.
    directions = np.random.RandomState(3).standard_normal((means.shape[1], SIZE)) / SIZE**0.5
    return np.asarray(means @ directions, np.float32)


def among(asked: Matrix, known: Matrix) -> list[int]:
    """The positions of those `asked` that are `known`."""
    found: list[int] = []
    for start in range(0, len(asked), _BLOCK):
        block = asked[start : start + _BLOCK]
        squared = (block**2).sum(1)[:, None] - 2 * block @ known.T + (known**2).sum(1)
        found += (start + np.flatnonzero((squared < _SAME**2).any(1))).tolist()
    return found
