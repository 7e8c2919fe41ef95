"""Made-up pages and queries. They test plumbing, never quality."""

import numpy as np

DIM = 48


def unit(rows):
    return (rows / np.linalg.norm(rows, axis=-1, keepdims=True)).astype(np.float32)


def page(seed, rows=40, dim=DIM):
    """Unit rows around a few topics of the page's own."""
    rng = np.random.default_rng(seed)
    topics = rng.standard_normal((4, dim))
    return unit(topics[rng.integers(4, size=rows)] + 0.5 * rng.standard_normal((rows, dim)))


def pages(count, rows=40, dim=DIM):
    return [page(seed, rows + seed % 7, dim) for seed in range(count)]


def query(about, seed=0, tokens=6):
    """Tokens near some patches of a page."""
    rng = np.random.default_rng(seed)
    picked = about[rng.integers(len(about), size=tokens)]
    return unit(picked + 0.4 * unit(rng.standard_normal(picked.shape)))


def queries(about, count):
    return [query(about[index % len(about)], index) for index in range(count)]
