"""A digest of the page that some facets came from.

A database hands back not quite what it was given: it renormalises cosine rows, and may round them to float16. A hash
would call that a change. So the digest is a few fixed random projections of the page, compared within a tolerance.
"""

import base64
import zlib
from collections.abc import Mapping
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from magic_vdb.pages import MAX_ROWS, Matrix

STAMP_KEY = "_magic_vdb"
"""The payload key of the stamp, in the facet collection."""

Stamp: TypeAlias = dict[str, str]
"""For each field, base64 of little-endian float32: the row count, the page's norm, and the projections.

After a rebuild, a colon and the manifest's `build` follow. For a method that reads hints, those do always, and then a
slash and a checksum of the hints.
"""

_PROJECTIONS = 8
_TOLERANCE = 2e-3
"""As a share of the page's norm. Float16 moves a projection by 0.0002 of it, and one row in 8,191 by 0.015."""


def stamp(vectors: Mapping[str, Matrix], build: int = 0, hints: Mapping[str, Any] | None = None) -> Stamp:
    suffix = f":{build}" if build or hints else ""
    if hints:
        values = (np.asarray(hints[name], "<f4").tobytes() for name in sorted(hints))
        suffix += f"/{zlib.crc32(b'/'.join(values)):x}"
    return {name: base64.b64encode(_digest(page).tobytes()).decode() + suffix for name, page in vectors.items()}


def same_source(left: Stamp, right: Stamp | None) -> bool:
    def close(*texts: str) -> bool:
        digests, _, builds = zip(*(text.partition(":") for text in texts), strict=True)
        one, other = (np.frombuffer(base64.b64decode(digest), "<f4") for digest in digests)
        same_count = one[0] == other[0] and builds[0] == builds[1]
        return bool(same_count and np.abs(one - other).max() <= _TOLERANCE * one[1])

    return right is not None and left.keys() == right.keys() and all(close(left[name], right[name]) for name in left)


def _digest(page: Matrix) -> np.ndarray:
    rows, dim = page.shape
    projections = (page @ _directions(dim, seed=1) * _directions(MAX_ROWS, seed=2)[:rows]).sum(0)
    return np.array([rows, np.linalg.norm(page), *projections], "<f4")


@cache
def _directions(size: int, seed: int) -> Matrix:
    # NumPy promises that RandomState's stream never changes, and stored stamps depend on that.
    return np.random.RandomState(seed).standard_normal((size, _PROJECTIONS)).astype(np.float32)
