"""What `fit` learns from a calibration: which tokens matter, and how a model asks about a patch."""

from typing import NamedTuple, Self

import numpy as np

from magic_vdb.compression.batch import Array, Batch, dot, unit
from magic_vdb.compression.method import QueryTokens
from magic_vdb.pages import Matrix

_GOLDEN = (5**0.5 - 1) / 2
_HELD_OUT = 64
_MISSES = 2048
_AXES_STEP = 8
_GROUPS, _GROUP_SIZE = 10, 100


class QueryModel(NamedTuple):
    known: Array
    """(T + H, D) the tokens to fit, and then those to check on."""
    commonness: Array
    """(T,) how well each of the first matches other tokens. A common one tells little about a page."""
    axes: Array
    """(D, R) the directions in which tokens vary most."""
    along_axes: Array
    """(T + H, R) the known tokens."""
    asking: Array
    """(D, D) from a patch to the token that would ask for it."""
    misses: Array
    """(M, D) what real tokens have besides that, in random order."""
    whiten: Array
    """(D, D) the preconditioner."""

    @classmethod
    def of(cls, given: QueryTokens, count: int, detail: float) -> Self:
        # Without partners there are no coarse centres either, and only all of them together cover the queries.
        tokens = given.centres[: count if len(given.partners) else None]
        dim = tokens.shape[1]
        asking, misses = regression(given.centres[: len(given.partners) or count], given.partners)
        whiten = np.linalg.inv(tokens.T @ tokens / len(tokens) + 1.5 / dim * np.eye(dim, dtype=np.float32))
        known, axes = np.concatenate([tokens, given.held_out[:_HELD_OUT]]), _main_axes(tokens, detail)
        return cls(known, _commonness(tokens), axes, known @ axes, asking, misses, whiten)

    @property
    def tokens(self) -> Array:
        return self.known[: len(self.commonness)]

    @property
    def held_out(self) -> Array:
        return self.known[len(self.commonness) :]

    def probes(self, directions: Array) -> Array:
        """(B, P, D) made-up tokens, one for each of (B, P, D) patches of unit length."""
        made = directions @ self.asking
        for start in range(0, made.shape[1], _MISSES):
            made[:, start : start + _MISSES] += self.misses[: made.shape[1] - start]
        return unit(made)


def distinctness(batch: Batch, strength: float) -> Array:
    """(B, N) how likely a query is to ask for each patch: the further from the page's mean, the more."""
    xp, real = batch.xp, batch.real
    count = xp.sum(real, axis=1, keepdims=True)
    central = (batch.patches @ (real[:, None, :] @ batch.patches).mT)[..., 0] / count
    central = real * (central - xp.sum(central, axis=1, keepdims=True) / count)
    deviation = xp.sqrt(dot(central, central)[:, None] / count + 1e-8)
    return real * xp.exp(-strength * xp.clip(central / deviation, -3.0, 3.0))


def regression(tokens: Matrix, partners: Matrix) -> tuple[Matrix, Matrix]:
    """Ridge regression of tokens on the patches that answer them, and its residuals. Good matches count for more."""
    if not len(partners):  # Each token's nearest other one stands in.
        partners = tokens[(tokens @ tokens.T - 2 * np.eye(len(tokens), dtype=np.float32)).argmax(1)]
    dim, match = tokens.shape[1], dot(tokens, partners)
    weight = np.exp(5 * match) / np.exp(5 * match).sum()
    identity, weighted, aside = np.eye(dim, dtype=np.float32), partners.T * weight, tokens - match[:, None] * partners
    shift = np.linalg.solve(weighted @ partners + 0.37 / dim * identity, weighted @ aside)
    drawn = np.searchsorted(np.cumsum(weight)[:-1], np.arange(1, _MISSES + 1) * _GOLDEN % 1)
    # A regression pulls towards the mean, so more than all of the shift did best on train queries.
    return 1.2 * identity + 1.7 * shift, (aside - partners @ shift)[drawn]


def _main_axes(tokens: Matrix, share: float) -> Matrix:
    """(D, R) the tokens' principal axes: one for their mean, and enough for a `share` of the variance about it."""
    if share == 1:
        return np.eye(tokens.shape[1], dtype=np.float32)
    _, spread, axes = np.linalg.svd(tokens, full_matrices=False)
    held = np.cumsum(spread[1:] ** 2)
    count = 2 + int((held < share * held[-1:]).sum())
    return np.ascontiguousarray(axes[: -(-count // _AXES_STEP) * _AXES_STEP].T)


def _commonness(tokens: Matrix) -> Matrix:
    """Groups of tokens act as pages. A token's best group, which may be its own, is left out."""
    groups = min(_GROUPS, len(tokens))
    others = tokens[: groups * min(_GROUP_SIZE, len(tokens) // groups)]
    best = (tokens @ others.T).reshape(len(tokens), groups, -1).max(2)
    return np.asarray((best.sum(1) - best.max(1)) / max(groups - 1, 1))
