"""`fit`: facets of free length whose best dot product with a query token matches the whole page's."""

from dataclasses import replace
from typing import Any, ClassVar, Literal

from pydantic import Field, model_validator

from magic_vdb.compression.batch import Array, Batch, dot, gather, namespace, unit
from magic_vdb.compression.method import Method, QueryTokens
from magic_vdb.compression.probes import QueryModel, distinctness
from magic_vdb.compression.transport import SHARPEST_DIRECT, farthest_first, sinkhorn

_THOROUGH = {"tokens": 4000, "detail": 1, "samples": 24, "rounds": 5, "steps": 10, "probes": 2, "lift": 0.15}

_LONGEST_RUN = 352
_FEWEST_PROBES = 384
_FEWEST_SAMPLES, _SEEDS_A_FACET = 256, 3
_PICKED = 0.75
"""The share of the start's sample that real tokens pick. Probes pick the rest."""


class Fit(Method):
    """Minimise sum over tokens x of weight(x) * (max_f x.f - max_p x.p)^2, starting from MAGIC's transport.

    The tokens are the calibration's, and probes, which stand in for what it never asked. The facets carry information
    in their length: normalising them loses the whole gain.
    """

    name: str = "fit"
    depth: ClassVar[int] = 60
    free_length: ClassVar[bool] = True
    variant: ClassVar[str] = "effort"

    effort: Literal["quick", "thorough"] = "quick"
    """"thorough" changes the defaults below, and takes several times as long."""
    tokens: int = Field(default=1000, ge=1)
    """How many of the calibration's tokens to fit."""
    detail: float = Field(default=0.75, gt=0, le=1)
    """A token's best patch is sought along the tokens' main axes, which hold this share of their variance."""
    samples: int = Field(default=10, ge=1)
    """How many patches the transport moves for each facet."""
    rounds: int = Field(default=2, ge=1)
    """How often the transport runs."""
    steps: int = Field(default=5, ge=1)
    """How often the facets move to lower the error."""
    probes: float = Field(default=0.4, gt=0, le=8)
    """How many probes there are for each patch."""
    probe_share: float = Field(default=0.28, ge=0)
    """The weight of all probes together, against 1 for the real tokens."""
    focus: float = Field(default=3.5, ge=0, le=30)
    """How much more a token weighs for matching the page well."""
    rarity: float = Field(default=3, ge=0, le=30)
    """How much more it weighs for being unlike other tokens."""
    distinct: float = Field(default=0.6, ge=0, le=5)
    """How much more a patch is probed for being unlike the rest of its page."""
    lift: float = Field(default=0.12, ge=0, le=1)
    """Probes' targets rise by what the start lacks, up to this. Least squares would flatten rare, exact matches."""
    excess: float = Field(default=4, gt=0)
    """How much more a score weighs for being too high than too low."""
    softness: float = Field(default=0.03, ge=1e-4)
    """The temperature at which facets share a token's error."""
    stride: float = Field(default=0.72, gt=0, le=1)
    """The share of the exact step that is taken. Each facet finds its own as if the others stood still."""
    ridge: float = Field(default=3e-4, gt=0)
    """The pull towards the start."""

    @model_validator(mode="before")
    @classmethod
    def _effort(cls, given: Any) -> Any:
        return _THOROUGH | given if isinstance(given, dict) and given.get("effort") == "thorough" else given

    def study(self, tokens: QueryTokens) -> QueryModel:
        return QueryModel.of(tokens, self.tokens, self.detail)

    def compress(self, batch: Batch, model: QueryModel) -> Array:
        xp = batch.xp
        # The settings assume patches of about unit length.
        scale = xp.max(batch.lengths, axis=1)[:, None, None]
        batch = replace(batch, lengths=batch.lengths / scale[..., 0])
        winner, best = _best_patches(batch, model)
        target, exact = best[:, : len(model.tokens)], best[:, len(model.tokens) :]

        weight = xp.exp(self.focus * (target - 1) - self.rarity * model.commonness)
        weight /= xp.sum(weight, axis=1, keepdims=True)
        appeal = distinctness(batch, self.distinct)
        start = self._start(batch, winner, weight, appeal)

        probed = batch.sampled(batch.draw(appeal, max(_FEWEST_PROBES, int(self.probes * appeal.shape[1]))))
        probes = model.probes(probed.patches)
        tokens = xp.concat([xp.broadcast_to(model.tokens, (len(probes), *model.tokens.shape)), probes], axis=1)
        scores = _scores(batch, start, tokens)
        probe_target = dot(probes, probed.patches) * probed.lengths
        shortfall = probe_target - xp.max(scores[..., len(model.tokens) :], axis=1)
        probe_target += xp.mean(shortfall, axis=1, keepdims=True).clip(0, self.lift)
        target = xp.concat([target, probe_target], axis=1)
        weight = xp.concat([weight, xp.full_like(probe_target, self.probe_share / probes.shape[1])], axis=1)
        fitted = self._descend(start, scores, tokens, target, weight, model.whiten)

        def held_out_error(facets: Array) -> Array:
            error = xp.max(_scores(batch, facets, model.held_out), axis=1) - exact
            return dot(xp.exp(self.focus * (exact - 1)), error**2)[:, None, None]

        return xp.where(held_out_error(fitted) <= held_out_error(start), fitted, start) * scale

    def _start(self, batch: Batch, winner: Array, weight: Array, appeal: Array) -> Array:
        """Balanced transport from a sample of the patches, drawn as queries would pick them."""
        count, patches = batch.slots.shape[1], appeal.shape[1]
        size = max(_FEWEST_SAMPLES, min(max(self.samples * count, patches // 2), 2 * patches))
        picked = gather(winner, batch.draw(weight, int(_PICKED * size)))
        drawn = batch.xp.concat([picked, batch.draw(appeal, size - picked.shape[1])], axis=1)
        sample = batch.sampled(drawn)
        seeds = batch.sampled(drawn[:, :: max(1, size // max(_FEWEST_SAMPLES, _SEEDS_A_FACET * count))])
        facets = gather(seeds.patches, farthest_first(seeds.patches, seeds.real, count))
        for _ in range(self.rounds):
            plan, sums = sinkhorn(facets, sample.patches, sample.real, batch.slots, SHARPEST_DIRECT, 2)
            facets = unit(plan @ sample.patches)
        return facets * (plan @ sample.lengths[..., None] / sums)

    def _descend(
        self, start: Array, scores: Array, tokens: Array, target: Array, weight: Array, whiten: Array
    ) -> Array:
        """Preconditioned conjugate gradients on (B, T, D) tokens with (B, T) targets and weights.

        `scores` are the start's, (B, K, T), and are overwritten.
        """
        xp = namespace(start)
        target, weight = target[:, None, :], weight[:, None, :] / (1 + self.probe_share)
        facets, logits = start, scores
        logits /= self.softness
        # Arrays of this size are slower to allocate than to fill.
        odds, change = xp.empty_like(logits), xp.empty_like(logits)
        direction = last_gradient = xp.zeros_like(start)
        last_size = xp.ones_like(start[..., 0])
        for _ in range(self.steps):
            best = xp.max(logits, axis=1, keepdims=True)
            error = target - best * self.softness
            xp.exp(xp.subtract(logits, best, out=odds), out=odds)
            odds *= xp.where(error < 0, self.excess * weight, weight) / xp.sum(odds, axis=1, keepdims=True)

            gradient = xp.multiply(odds, error, out=change) @ tokens - self.ridge * (facets - start)
            descent = gradient @ whiten
            carry = (dot(gradient - last_gradient, descent) / (last_size + 1e-20)).clip(0, 1)
            direction = descent + carry[..., None] * direction
            last_gradient, last_size = gradient, dot(gradient, descent)

            xp.matmul(direction, tokens.mT, out=change)
            odds *= change
            curvature = dot(odds, change) + self.ridge * dot(direction, direction) + 1e-20
            length = (self.stride * dot(gradient, direction) / curvature)[..., None]
            facets = facets + length * direction
            change *= length / self.softness
            logits += change
        return facets


def _scores(batch: Batch, facets: Array, tokens: Array) -> Array:
    """(B, K, T) dot products, with minus infinity for the facets outside a page's budget."""
    scores = facets @ tokens.mT
    scores += batch.barred[..., None]
    return scores


def _best_patches(batch: Batch, model: QueryModel) -> tuple[Array, Array]:
    """For each token that the model knows, the (B, T + H) index of its best patch and its score.

    Each run of patches names one along the main axes, and those few are scored in full.
    """
    xp, page = batch.xp, batch.patches @ model.axes
    page *= batch.lengths[..., None]
    # Padding repeats the first patch, so that it never changes a maximum.
    page += (1 - batch.real[..., None]) * page[:, :1]
    run = -(-page.shape[1] // -(-page.shape[1] // _LONGEST_RUN))
    winners, scores = [], []
    for start in range(0, page.shape[1], run):
        winner = start + (model.along_axes @ page[:, start : start + run].mT).argmax(-1)
        named = batch.sampled(winner := winner * (gather(batch.lengths, winner) > 0))
        winners.append(winner)
        scores.append(dot(named.patches, model.known[None]) * named.lengths)
    best = xp.stack(scores, axis=-1).argmax(-1)[..., None]
    winner, score = (xp.take_along_axis(xp.stack(each, axis=-1), best, axis=-1)[..., 0] for each in (winners, scores))
    return winner, score
