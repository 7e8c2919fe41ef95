"""Choose the query tokens that a calibration keeps."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from magic_vdb.compression.method import QueryTokens
from magic_vdb.compression.transport import farthest_first
from magic_vdb.pages import Matrix, normalised

PoolRule: TypeAlias = Literal["diverse", "activation", "random"]

POOL_SIZE = 1000
COARSE, FINE = 1000, 3000
"""How many centres each of two clusterings has."""
HELD_OUT = 128
_LLOYD_ROUNDS = 4
_DICTIONARY_SIZE = 200
_CANDIDATE_VALUES = 2**22
"""Farthest-first reads its candidates once for each pick, so they are capped: 32,768 at 128 dimensions."""


def choose_tokens(
    queries: Sequence[Matrix], pages: Sequence[Matrix], rule: PoolRule, rng: np.random.Generator
) -> QueryTokens:
    limit = max(2 * FINE, _CANDIDATE_VALUES // queries[0].shape[1])
    tokens, patches = (
        normalised(rows[rng.permutation(len(rows))[:limit]]) for rows in map(np.concatenate, (queries, pages))
    )
    held = min(HELD_OUT, len(tokens) // 8)
    coarse, fine = _cluster(tokens[held:], COARSE), _cluster(tokens[held:][::-1], FINE)
    centres = np.concatenate([coarse, fine]) if len(fine) > COARSE else coarse
    partners = patches[np.concatenate([(block @ patches.T).argmax(1) for block in np.array_split(coarse, 8)])]
    return QueryTokens(select_pool(tokens, patches, rule), centres, tokens[:held].copy(), partners)


def _cluster(tokens: Matrix, count: int) -> Matrix:
    """Spherical k-means on shuffled tokens. Many are near copies, so centres cover more than a sample would."""
    centres = tokens[:count]
    for _ in range(_LLOYD_ROUNDS):
        nearest = np.concatenate([(block @ centres.T).argmax(1) for block in np.array_split(tokens, 16)])
        sums = np.float32(1e-3) * centres  # An empty cluster stays where it is.
        np.add.at(sums, nearest, tokens)
        centres = normalised(sums)
    return centres


def select_pool(tokens: Matrix, patches: Matrix, rule: PoolRule = "diverse") -> Matrix:
    """MAGIC's pool, from shuffled unit tokens: each pick maximises activation x distance to the earlier picks.

    Activation is a token's best dot product with 200 spread-out patches. The other rules are the paper's ablations.
    """
    if rule == "random":
        return tokens[:POOL_SIZE].copy()
    activation = np.maximum((tokens @ _spread_out(patches, _DICTIONARY_SIZE).T).max(1), 1e-6)
    if rule == "activation":
        return tokens[np.argsort(-activation, kind="stable")[:POOL_SIZE]]
    return _spread_out(tokens, POOL_SIZE, activation[None])


def _spread_out(rows: Matrix, count: int, gain: Matrix | None = None) -> Matrix:
    picks = farthest_first(rows[None], np.ones((1, len(rows)), np.float32), min(count, len(rows)), gain)
    picked: Matrix = rows[picks[0]]
    return picked
