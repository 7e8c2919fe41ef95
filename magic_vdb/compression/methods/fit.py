"""`fit`: facets of free length whose best dot product with a query token matches the whole page's."""

from typing import ClassVar

import numpy as np
from array_api_compat import array_namespace
from pydantic import Field

from magic_vdb.compression.batch import Array, Batch, dot, gather, unit
from magic_vdb.compression.method import Method, QueryTokens
from magic_vdb.compression.methods.magic import Magic
from magic_vdb.compression.transport import demand

_GOLDEN = (5**0.5 - 1) / 2
_DEMAND_TOKENS = 500
_BLOCK = 256


class Fit(Method):
    """Minimise sum over tokens x of weight(x) * (max_f x.f - max_p x.p)^2, starting from MAGIC's transport.

    The facets carry information in their length: normalising them loses the whole gain.
    """

    name: str = "fit"
    free_length: ClassVar[bool] = True
    depth: ClassVar[int] = 100

    steps: int = Field(default=5, ge=1)
    probes: int = Field(default=2, ge=1, le=8)
    """Made-up tokens for each patch, which stand in for what the calibration never asked."""
    probe_share: float = Field(default=0.2, ge=0)
    """The weight of all probes together, against 1 for the real tokens."""
    focus: float = Field(default=3.5, ge=0, le=30)
    """How much more a token weighs for matching the page well."""
    softness: float = Field(default=0.05, ge=1e-4)
    """The temperature at which facets share a token's error."""
    ridge: float = Field(default=1e-4, gt=0)
    """The pull towards the start."""

    def compress(self, batch: Batch, tokens: QueryTokens) -> Array:
        xp = batch.xp
        held, sample = len(tokens.held_out), batch.put(np.concatenate([tokens.held_out, tokens.centres]))

        # The settings assume patches of about unit length.
        scale = xp.max(batch.lengths, axis=1)[:, None, None]
        start = Magic().transport(batch, demand(batch, sample[held : held + _DEMAND_TOKENS], 0.05)) / scale
        page = batch.patches * (batch.lengths[..., None] / scale)
        # Padding repeats the first patch, so that it never changes a maximum.
        page = xp.where(batch.lengths[..., None] > 0, page, page[:, :1])

        winner, target = _best_patches(sample[None], page)
        weight = xp.exp(self.focus * (target - xp.max(target, axis=1, keepdims=True)))
        examples = self._with_probes(batch, page, sample[held:], winner[:, held:], target[:, held:], weight[:, held:])
        fitted = self._descend(batch, start, *examples)

        def held_out_error(facets: Array) -> Array:
            best = xp.max(_scores(batch, facets, sample[:held]), axis=1)
            return dot(weight[:, :held], (best - target[:, :held]) ** 2)[:, None, None]

        return xp.where(held_out_error(fitted) <= held_out_error(start), fitted, start) * scale

    def _with_probes(
        self, batch: Batch, page: Array, sample: Array, winner: Array, target: Array, weight: Array
    ) -> tuple[Array, Array, Array]:
        """(B, T, D) tokens with their (B, T) targets and weights: the real ones, then the probes.

        A probe is a patch plus the part of a real token that its best patch missed.
        """
        xp = batch.xp
        weight = weight / xp.sum(weight, axis=1, keepdims=True)
        # Tokens are drawn by weight at evenly spread quantiles, which depend on nothing but the patch's position.
        quantiles = batch.put((np.arange(1, page.shape[1] * self.probes + 1) * _GOLDEN % 1).astype(np.float32))
        drawn = _first_reaching(batch, xp.cumulative_sum(weight, axis=1), quantiles)
        patch = batch.put(np.arange(page.shape[1]).repeat(self.probes))
        miss = sample[drawn] - gather(target, drawn)[..., None] * gather(page, gather(winner, drawn))
        probes = unit(0.8 * page[:, patch] + miss)
        probe_weight = batch.real[:, patch]
        probe_weight *= self.probe_share / xp.sum(probe_weight, axis=1, keepdims=True)
        return (
            xp.concat([xp.broadcast_to(sample, (page.shape[0], *sample.shape)), probes], axis=1),
            xp.concat([target, _best_patches(probes, page)[1]], axis=1),
            xp.concat([weight, probe_weight], axis=1) / (1 + self.probe_share),
        )

    def _descend(self, batch: Batch, start: Array, tokens: Array, target: Array, weight: Array) -> Array:
        """Preconditioned conjugate gradients, with the exact step length for each facet."""
        xp, dim = batch.xp, tokens.shape[-1]
        weighted = tokens * xp.sqrt(weight)[..., None]
        whiten = xp.linalg.inv(weighted.mT @ weighted + batch.put(0.3 / dim * np.eye(dim, dtype=np.float32)))

        facets = start
        logits = _scores(batch, facets / self.softness, tokens)
        direction = last_gradient = xp.zeros_like(start)
        last_size = xp.ones_like(start[..., 0])
        for _ in range(self.steps):
            best = xp.max(logits, axis=1, keepdims=True)
            odds = logits - best
            xp.exp(odds, out=odds)
            share = weight[:, None, :] / xp.sum(odds, axis=1, keepdims=True)
            error = target[:, None, :] - best * self.softness

            gradient = (odds * (share * error)) @ tokens - self.ridge * (facets - start)
            descent = gradient @ whiten
            carry = xp.clip(dot(gradient - last_gradient, descent) / (last_size + 1e-20), 0.0, 1.0)
            direction = descent + carry[..., None] * direction
            last_gradient, last_size = gradient, dot(gradient, descent)

            change = direction @ tokens.mT
            odds *= change
            odds *= change
            curvature = (odds @ share.mT)[..., 0] + self.ridge * dot(direction, direction) + 1e-20
            length = (dot(gradient, direction) / curvature)[..., None]
            facets = facets + length * direction
            change *= length / self.softness
            logits += change
        return facets


def _scores(batch: Batch, facets: Array, tokens: Array) -> Array:
    """(B, K, T) dot products, with minus infinity for the facets outside a page's budget."""
    scores = facets @ tokens.mT
    scores += batch.xp.where(batch.slots[..., None], batch.xp.zeros_like(facets[..., :1]), -batch.xp.inf)
    return scores


def _best_patches(tokens: Array, page: Array) -> tuple[Array, Array]:
    """For (B or 1, T, D) tokens, the (B, T) index of each one's best patch and its score."""
    xp = array_namespace(page)
    winners, scores = [], []
    for start in range(0, tokens.shape[1], _BLOCK):
        similarity = tokens[:, start : start + _BLOCK] @ page.mT
        winners.append(similarity.argmax(-1))
        scores.append(xp.take_along_axis(similarity, winners[-1][..., None], axis=-1)[..., 0])
    return xp.concat(winners, axis=1), xp.concat(scores, axis=1)


def _first_reaching(batch: Batch, rising: Array, levels: Array) -> Array:
    """(B, L) the first index at which each row of (B, T) `rising` reaches each of (L,) `levels`, by bisection."""
    xp, size = batch.xp, rising.shape[1]
    index = batch.put(np.zeros((rising.shape[0], levels.shape[0]), np.int64))
    for bit in reversed(range(size.bit_length())):
        ahead = xp.clip(index + 2**bit, max=size - 1)
        index = xp.where(gather(rising, ahead - 1) < levels, ahead, index)
    return index
