"""Ward's hierarchy of one page. Its merges are sequential, so they run on the CPU whatever the device."""

import fastcluster
import numpy as np

from magic_vdb.compression.batch import dot
from magic_vdb.pages import Matrix

_BLOCK = 128


def clusters(points: Matrix, count: int) -> np.ndarray:
    """(N,) labels in 0..count-1 for (N, D) points."""
    size = len(points)
    merges = _linkage(points)[: size - count, :2].astype(np.int64)

    # Merge i makes node size + i. Pointer jumping takes every leaf to the root of its tree.
    parent = np.arange(size + len(merges))
    parent[merges] = size + np.arange(len(merges))[:, None]
    for _ in range(size.bit_length()):
        parent = parent[parent]
    return np.unique(parent[:size], return_inverse=True)[1]


def merge_costs(points: Matrix) -> np.ndarray:
    """(N - 1,) how much each merge adds to the squared distance from the points to their clusters' means."""
    return _linkage(points)[:, 2] ** 2 / 2 if len(points) > 1 else np.empty(0)


def _linkage(points: Matrix) -> np.ndarray:
    # With these two columns, one product gives |a|^2 - 2 a.b + |b|^2.
    squares, ones = dot(points, points)[:, None], np.ones((len(points), 1), np.float32)
    left, right = np.hstack([-2 * points, squares, ones]), np.hstack([points, ones, squares])
    pairs = np.concatenate(
        [
            row[index + 1 :]
            for start in range(0, len(points), _BLOCK)
            for index, row in enumerate(left[start : start + _BLOCK] @ right[start:].T)
        ]
    )
    distances = np.sqrt(np.maximum(pairs, 0, out=pairs), out=pairs).astype(np.float64)
    return np.asarray(fastcluster.linkage(distances, "ward", preserve_input=False))
