"""`magic`: spend the budget where queries look (Yuan, Liu, Fan and Li, arXiv 2609.21018)."""

from typing import Literal, NamedTuple

from pydantic import Field

from magic_vdb.compression.batch import Array, Batch, gather, unit
from magic_vdb.compression.method import Method, QueryTokens
from magic_vdb.compression.transport import demand, farthest_first, sinkhorn


class _Pool(NamedTuple):
    tokens: Array


class Magic(Method):
    """Balanced entropic transport from patches, weighted by demand, to facets. The defaults are the paper's."""

    name: str = "magic"
    temperature: float = Field(default=0.05, ge=1e-6)
    entropy: float = Field(default=0.05, ge=1e-6)
    rounds: int = Field(default=5, ge=1)
    iterations: int = Field(default=5, ge=1)
    step: float = Field(default=0.982, gt=0, le=1)

    # The paper's ablations.
    source: Literal["demand", "uniform"] = "demand"
    target: Literal["balanced", "free"] = "balanced"
    readout: bool = True

    def study(self, tokens: QueryTokens) -> _Pool:
        return _Pool(tokens.pool)

    def compress(self, batch: Batch, pool: _Pool) -> Array:
        if self.source == "uniform":
            return self.transport(batch, batch.real)
        return self.transport(batch, demand(batch, pool.tokens, self.temperature))

    def transport(self, batch: Batch, weight: Array) -> Array:
        """(B, K, D) facets for patches of (B, N) `weight`."""
        xp, patches, real = batch.xp, batch.patches, batch.real
        mean_weight = xp.sum(weight, axis=1, keepdims=True) / xp.sum(real, axis=1, keepdims=True)
        source = weight / mean_weight + 1e-12 * real
        iterations = self.iterations if self.target == "balanced" else 1

        facets = gather(patches, farthest_first(patches, real, batch.slots.shape[1]))
        for _ in range(self.rounds):
            plan, sums = sinkhorn(facets, patches, source, batch.slots, self.entropy, iterations)
            facets = unit((1 - self.step) * facets + self.step / sums * (plan @ patches))
        soft = facets * (plan @ batch.lengths[..., None] / sums)
        if not self.readout:
            return soft

        merged, used = batch.merge(batch.nearest(facets), source)
        return xp.where(used[..., None], merged, soft)
