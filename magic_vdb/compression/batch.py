"""Pages of unequal length, padded into arrays that NumPy and torch treat alike.

Shapes throughout this package: B pages, N patches, K facets, T tokens, D dimensions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from array_api_compat import array_namespace, device, to_device

from magic_vdb.errors import needs_extra
from magic_vdb.pages import Matrix, normalised, row_lengths

Array: TypeAlias = Any
"""A NumPy array or a torch tensor."""


PART_ROWS = 4096
"""A longer page is compressed in runs, which keeps memory flat and time linear."""

_ROW_STEP = 16
_SLOT_STEP = 2


class Part(NamedTuple):
    """Rows to turn into a number of facets."""

    rows: Matrix
    facets: int
    guide: Matrix | None = None
    """(N, any) what Ward is to cluster, if not the rows' directions."""

    def runs(self) -> list["Part"]:
        """Equal runs of at most PART_ROWS rows that share the budget.

        With fewer facets than runs, each run gets the whole budget, and the caller merges what comes out.
        """
        if (count := -(-len(self.rows) // PART_ROWS)) == 1:
            return [self]
        guides = [None] * count if self.guide is None else np.array_split(self.guide, count)
        return [
            Part(rows, self.facets if self.facets < count else len(range(run, self.facets, count)), guides[run])
            for run, rows in enumerate(np.array_split(self.rows, count))
        ]


def padded_shape(part: Part) -> tuple[int, int]:
    """N and K. They depend on the part alone, so its neighbours cannot change even its rounding."""
    return -(-len(part.rows) // _ROW_STEP) * _ROW_STEP, -(-part.facets // _SLOT_STEP) * _SLOT_STEP


@dataclass(frozen=True)
class Batch:
    patches: Array
    """(B, N, D) directions of unit length; zero past a page's end."""
    lengths: Array
    """(B, N) the length that each patch had; zero past a page's end."""
    slots: Array
    """(B, K) True for the facets within a page's budget."""
    parts: Sequence[Part]

    @classmethod
    def pad(cls, parts: Sequence[Part], on: str | None) -> Self:
        """On a torch device or, with None, in NumPy."""
        rows, slots = map(max, zip(*map(padded_shape, parts), strict=True))
        padded = np.zeros((len(parts), rows, parts[0].rows.shape[1]), np.float32)
        for target, part in zip(padded, parts, strict=True):
            target[: len(part.rows)] = part.rows
        arrays = [normalised(padded), row_lengths(padded), np.arange(slots) < [[part.facets] for part in parts]]
        if on is not None:
            with needs_extra("torch"):
                import torch
            arrays = [torch.from_numpy(array).to(on) for array in arrays]
        return cls(arrays[0], arrays[1], arrays[2], parts)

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

    def nearest(self, facets: Array) -> Array:
        """(B, N) for each patch, the one of (B, K, D) facets within the budget that has the largest dot product."""
        closeness = self.patches @ facets.mT
        closeness += self.xp.where(self.slots, self.xp.zeros_like(facets[..., 0]), -self.xp.inf)[:, None, :]
        return closeness.argmax(-1)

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
