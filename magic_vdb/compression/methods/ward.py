"""`ward`: hierarchical token pooling, which needs no calibration."""

from typing import ClassVar

import numpy as np

from magic_vdb.compression import linkage
from magic_vdb.compression.batch import Array, Batch, placed, to_host
from magic_vdb.compression.method import Method


class Ward(Method):
    """Normalised means of Ward clusters.

    Unlike sentence-transformers' pooler, it protects no token and gives exactly K facets when distances tie.
    """

    name: str = "ward"
    calibrated: ClassVar[bool] = False

    def compress(self, batch: Batch, studied: object) -> Array:
        labels = np.zeros(batch.lengths.shape, np.int64)
        for target, patches, part in zip(labels, to_host(batch.patches), batch.parts, strict=True):
            size = len(part.rows)
            target[:size] = linkage.clusters(patches[:size] if part.guide is None else part.guide, part.facets)
        return batch.merge(placed(labels, batch.on), batch.real)[0]
