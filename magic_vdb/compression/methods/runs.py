"""`runs`: the first stage that Qdrant recommends, for pages that have no grid."""

from typing import ClassVar

from magic_vdb.compression.batch import Array, Batch
from magic_vdb.compression.method import Method


class Runs(Method):
    """Normalised means of equal runs of patches."""

    name: str = "runs"
    calibrated: ClassVar[bool] = False

    def compress(self, batch: Batch, studied: object) -> Array:
        patches, facets = (batch.xp.sum(mask, axis=1, keepdims=True) for mask in (batch.lengths > 0, batch.slots))
        return batch.merge(batch.range(batch.lengths.shape[1]) * facets // patches, batch.real)[0]
