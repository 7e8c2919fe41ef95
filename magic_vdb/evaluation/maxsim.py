"""Exhaustive late-interaction scores."""

from collections.abc import Sequence

import numpy as np

from magic_vdb.pages import Matrix


def maxsim(queries: Sequence[Matrix], pages: Sequence[Matrix]) -> Matrix:
    """(queries, pages) scores: each token takes its best dot product on the page, and a query sums its tokens."""
    tokens = np.concatenate(queries)
    starts = np.cumsum([0, *map(len, queries[:-1])])
    scores = np.empty((len(queries), len(pages)), np.float32)
    for index, page in enumerate(pages):
        scores[:, index] = np.add.reduceat((page @ tokens.T).max(0), starts)
    return scores
