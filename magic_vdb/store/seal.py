"""A mark inside facets, so that they are never compressed twice.

Without originals, a program reads facets and may write them back: under another id, with another payload, or to
another collection. Only the numbers travel, so the mark is in them. The lowest bits of the first 32 values hold a
checksum of the rest, which moves each of them by one float32 rounding step at most.
"""

import zlib

import numpy as np

from magic_vdb.pages import Matrix

_BITS = 32


def sealed(facets: Matrix) -> Matrix:
    words = facets.astype("<f4", order="C").view("<u4").reshape(-1)
    head = _sealed_head(words)
    words[: len(head)] = head
    return words.view("<f4").reshape(facets.shape)


def is_sealed(rows: Matrix) -> bool:
    """An ordinary page passes once in 2^32."""
    words = np.ascontiguousarray(rows, "<f4").view("<u4").reshape(-1)
    head = _sealed_head(words)
    return np.array_equal(head, words[: len(head)])


def _sealed_head(words: np.ndarray) -> np.ndarray:
    # With fewer values than bits, as in toy programs, each value lends up to a byte.
    width = min(8, -(-_BITS // len(words)))
    shifts = np.arange(0, _BITS, width, dtype=np.uint32)[: len(words)]
    mask = np.uint32(2**width - 1)
    head: np.ndarray = words[: len(shifts)] & ~mask
    checksum = zlib.crc32(words[len(shifts) :].data, zlib.crc32(head.data))
    head |= (np.uint32(checksum) >> shifts) & mask
    return head
