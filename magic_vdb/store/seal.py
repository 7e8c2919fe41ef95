"""A mark inside facets, so that they are never compressed twice.

Without originals, a program reads facets and may write them back: under another id, with another payload, or to
another collection. Only the numbers travel, so the mark is in them. The lowest bits of the first 32 values hold a
checksum of the rest, which moves each of them by one rounding step at most.

No such bits survive 4-bit storage. There the mark is an echo: the first facet comes again last, which changes no score.
"""

import zlib

import numpy as np

from magic_vdb.pages import Matrix
from magic_vdb.store.storage import Storage

_BITS = 32
_HALF = np.finfo(np.float16)
_HALF_SHIFT = 13
"""Where the lowest bit of a normal float16 lies in a float32."""


def sealed(facets: Matrix, storage: Storage) -> Matrix:
    if storage.precision == "4bit":
        others = facets[(facets != facets[0]).any(1)]
        return np.concatenate([facets[:1], others, facets[:1]])
    values = facets.astype("<f4", order="C").reshape(-1)
    if storage.is_half:
        values = values.clip(_HALF.min, _HALF.max).astype("<f2").astype("<f4") + 0  # Adding 0 turns -0 into 0.
        values[:_BITS] = np.copysign(np.maximum(np.abs(values[:_BITS]), _HALF.smallest_normal), values[:_BITS])
    words = values.view("<u4")
    head = _sealed_head(words, _HALF_SHIFT * storage.is_half)
    words[: len(head)] = head
    return values.reshape(facets.shape)


def is_sealed(rows: Matrix) -> bool:
    """By a checksum, which an ordinary page passes once in 2^32."""
    words = np.ascontiguousarray(rows, "<f4").view("<u4").reshape(-1)
    is_half = len(words) >= _BITS and not (words[:_BITS] % 2**_HALF_SHIFT).any()
    heads = (_sealed_head(words, shift) for shift in (_HALF_SHIFT, 0)[not is_half :])
    return any(np.array_equal(head, words[: len(head)]) for head in heads)


def is_whole(facets: Matrix, storage: Storage) -> bool:
    """Whether what is known to be facets still has its mark."""
    return _ends_alike(facets) if storage.precision == "4bit" else is_sealed(facets)


def is_echoed(rows: Matrix) -> bool:
    """A blank page also ends as it begins, but repeats its first row elsewhere too."""
    return _ends_alike(rows) and not (rows[1:-1] == rows[0]).all(1).any()


def _ends_alike(rows: Matrix) -> bool:
    return len(rows) > 1 and rows[0].any() and np.array_equal(rows[0], rows[-1])


def _sealed_head(words: np.ndarray, lowest: int) -> np.ndarray:
    # With fewer values than bits, as in toy programs, each value lends up to a byte.
    width = min(8, -(-_BITS // len(words)))
    shifts = np.arange(0, _BITS, width, dtype=np.uint32)[: len(words)]
    mask = np.uint32(2**width - 1)
    head: np.ndarray = words[: len(shifts)] & ~(mask << lowest)
    checksum = zlib.crc32(words[len(shifts) :].data, zlib.crc32(head.data))
    head |= ((np.uint32(checksum) >> shifts) & mask) << lowest
    return head
