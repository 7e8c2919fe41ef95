"""`ward`: hierarchical token pooling, which needs no calibration."""

from typing import ClassVar, Literal

import fastcluster
import numpy as np

from magic_vdb.compression.batch import Array, Batch, to_host
from magic_vdb.compression.method import Method, QueryTokens


class Ward(Method):
    """Normalised means of Ward clusters.

    Unlike sentence-transformers' pooler, it protects no token and gives exactly K facets when distances tie.
    The merges are sequential, so they run on the CPU whatever the device.
    """

    name: Literal["ward"] = "ward"
    calibrated: ClassVar[bool] = False

    def compress(self, batch: Batch, tokens: QueryTokens) -> Array:
        labels = np.zeros(batch.lengths.shape, np.int64)
        sizes, counts = (to_host(batch.lengths) > 0).sum(1), to_host(batch.slots).sum(1)
        for index, (size, count) in enumerate(zip(sizes.tolist(), counts.tolist(), strict=True)):
            page = batch.patches[index, :size]
            labels[index, :size] = _clusters(to_host(page @ page.mT), count)
        return batch.merge(batch.put(labels), batch.real)[0]


def _clusters(cosines: np.ndarray, count: int) -> np.ndarray:
    """(N,) labels in 0..count-1, from the (N, N) cosines of unit rows."""
    size = len(cosines)
    pairs = np.concatenate([row[index + 1 :] for index, row in enumerate(cosines)])
    distances = np.sqrt(np.maximum(2 - 2 * pairs, 0)).astype(np.float64)
    merges = fastcluster.linkage(distances, "ward", preserve_input=False)[: size - count, :2].astype(np.int64)

    # Merge i makes node size + i. Pointer jumping takes every leaf to the root of its tree.
    parent = np.arange(size + len(merges))
    parent[merges] = size + np.arange(len(merges))[:, None]
    for _ in range(size.bit_length()):
        parent = parent[parent]
    return np.unique(parent[:size], return_inverse=True)[1]
