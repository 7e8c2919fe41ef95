"""`kmeans`: spherical k-means."""

from typing import ClassVar

from pydantic import Field

from magic_vdb.compression.batch import Array, Batch, gather, unit
from magic_vdb.compression.method import Method
from magic_vdb.compression.transport import farthest_first


class KMeans(Method):
    """Lloyd's rounds from a farthest-first start. A facet that loses all of its patches stays where it is."""

    name: str = "kmeans"
    calibrated: ClassVar[bool] = False

    rounds: int = Field(default=5, ge=1)

    def compress(self, batch: Batch, studied: object) -> Array:
        picks = farthest_first(batch.patches, batch.real, batch.slots.shape[1])
        facets = gather(batch.patches, picks) * gather(batch.lengths, picks)[..., None]
        for _ in range(self.rounds):
            merged, used = batch.merge(batch.nearest(unit(facets)), batch.real)
            facets = batch.xp.where(used[..., None], merged, facets)
        return facets
