"""Pages of unequal length, padded into arrays that NumPy and torch treat alike.

Shapes throughout this package: B pages, N patches, K facets, T tokens, D dimensions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from array_api_compat import array_namespace, device, to_device

from magic_vdb.errors import needs_extra
from magic_vdb.pages import Matrix, normalised, row_lengths

Array: TypeAlias = Any
"""A NumPy array or a torch tensor."""


@dataclass(frozen=True)
class Batch:
    patches: Array
    """(B, N, D) directions of unit length; zero past a page's end."""
    lengths: Array
    """(B, N) the length that each patch had; zero past a page's end."""
    slots: Array
    """(B, K) True for the facets within a page's budget."""

    @classmethod
    def pad(cls, pages: Sequence[Matrix], counts: Sequence[int], rows: int, slots: int, on: str | None) -> Self:
        """Pad to `rows` patches and `slots` facets, on a torch device or, with None, in NumPy."""
        padded = np.zeros((len(pages), rows, pages[0].shape[1]), np.float32)
        for target, page in zip(padded, pages, strict=True):
            target[: len(page)] = page
        arrays = [normalised(padded), row_lengths(padded), np.arange(slots) < np.array(counts)[:, None]]
        if on is None:
            return cls(*arrays)
        with needs_extra("torch"):
            import torch
        return cls(*(torch.from_numpy(array).to(on) for array in arrays))

    @property
    def xp(self) -> Any:
        return array_namespace(self.patches)

    @property
    def real(self) -> Array:
        """(B, N) 1 for a patch and 0 for padding."""
        return self.xp.astype(self.lengths > 0, self.xp.float32)

    def put(self, array: np.ndarray) -> Array:
        """A host array, where the batch is."""
        return self.xp.asarray(
            array, device=device(self.patches), copy=not isinstance(self.patches, np.ndarray) or None
        )

    def merge(self, labels: Array, mass: Array) -> tuple[Array, Array]:
        """Average the patches that share a (B, N) label, weighted by (B, N) `mass`.

        Returns (B, K, D) facets, each as long as its patches are on average, and (B, K) whether it has any.
        """
        members = (labels[:, None, :] == self.put(np.arange(self.slots.shape[1]))[:, None]) * mass[:, None, :]
        total = self.xp.sum(members, axis=-1, keepdims=True)
        members /= self.xp.where(total > 0, total, 1.0)
        return unit(members @ self.patches) * (members @ self.lengths[..., None]), total[..., 0] > 0


def to_host(array: Array) -> np.ndarray:
    return np.asarray(to_device(array, "cpu"))


def unit(rows: Array) -> Array:
    """(..., D) rows scaled to length 1. Zero rows stay zero."""
    xp = array_namespace(rows)
    return rows / (xp.sqrt(dot(rows, rows)) + 1e-20)[..., None]


def dot(left: Array, right: Array) -> Array:
    """Row-by-row dot products of two (..., D) arrays, with no temporary for the products."""
    return array_namespace(left).einsum("...d,...d->...", left, right)


def gather(rows: Array, index: Array) -> Array:
    """rows[b, index[b, i]] for (B, N, ...) rows and a (B, I) index."""
    xp = array_namespace(rows)
    return rows[xp.arange(rows.shape[0], device=device(rows))[:, None], index]
