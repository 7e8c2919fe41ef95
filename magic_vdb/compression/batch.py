"""Pages of unequal length, padded into arrays that NumPy and torch treat alike.

Shapes throughout this package: B pages, N patches, K facets, T tokens, D dimensions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from array_api_compat import array_namespace, device, to_device

from magic_vdb.pages import Matrix

Array: TypeAlias = Any
"""A NumPy array or a torch tensor."""


PART_ROWS = 4096
"""A longer page is compressed in runs, which keeps memory flat and time linear."""

_ROW_STEP = 16
_SLOT_STEP = 2
_namespaces: dict[type, Any] = {}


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
    on: str | None

    @classmethod
    def pad(cls, parts: Sequence[Part], on: str | None) -> Self:
        """On a torch device or, with None, in NumPy."""
        rows, slots = map(max, zip(*map(padded_shape, parts), strict=True))
        padded = _host_buffer((len(parts), rows, parts[0].rows.shape[1]), on)
        for target, part in zip(np.asarray(padded), parts, strict=True):
            target[: len(part.rows)], target[len(part.rows) :] = part.rows, 0
        patches = padded if on is None else padded.to(on)
        lengths = namespace(patches).sqrt(dot(patches, patches))
        patches /= (lengths + (lengths == 0))[..., None]
        return cls(patches, lengths, placed(np.arange(slots) < [[part.facets] for part in parts], on), parts, on)

    @cached_property
    def xp(self) -> Any:
        return namespace(self.patches)

    @cached_property
    def real(self) -> Array:
        """(B, N) 1 for a patch and 0 for padding."""
        return self.xp.astype(self.lengths > 0, self.xp.float32)

    @cached_property
    def barred(self) -> Array:
        """(B, K) 0 for the facets within a page's budget, and minus infinity for the others."""
        return self.xp.where(self.slots, self.xp.zeros_like(self.slots, dtype=self.xp.float32), -self.xp.inf)

    def range(self, count: int) -> Array:
        return self.xp.arange(count, device=device(self.patches))

    def sampled(self, index: Array) -> Self:
        """With the patches of a (B, I) index."""
        return replace(self, patches=gather(self.patches, index), lengths=gather(self.lengths, index))

    def draw(self, weight: Array, count: int) -> Array:
        """(B, count) indices into (B, I) weights, at evenly spaced quantiles. Integers make every device agree."""
        xp, (pages, size) = self.xp, weight.shape
        whole = xp.astype(weight / xp.max(weight, axis=1, keepdims=True) * 2**24, xp.int64)
        rising, totals = xp.cumulative_sum(xp.reshape(whole, (-1,))), xp.sum(whole, axis=1, keepdims=True)
        levels = rising[size - 1 :: size, None] - totals + totals * (2 * self.range(count) + 1) // (2 * count)
        return xp.searchsorted(rising, levels, side="right") - size * self.range(pages)[:, None]

    def nearest(self, facets: Array) -> Array:
        """(B, N) for each patch, the one of (B, K, D) facets within the budget that has the largest dot product."""
        closeness = self.patches @ facets.mT
        closeness += self.barred[:, None, :]
        return closeness.argmax(-1)

    def merge(self, labels: Array, mass: Array) -> tuple[Array, Array]:
        """Average the patches that share a (B, N) label, weighted by (B, N) `mass`.

        Returns (B, K, D) facets, each as long as its patches are on average, and (B, K) whether it has any.
        """
        members = (labels[:, None, :] == self.range(self.slots.shape[1])[:, None]) * mass[:, None, :]
        total = self.xp.sum(members, axis=-1, keepdims=True)
        members /= self.xp.where(total > 0, total, 1.0)
        return unit(members @ self.patches) * (members @ self.lengths[..., None]), total[..., 0] > 0


def namespace(array: Array) -> Any:
    """`array_namespace`, which takes longer than most of a small page's steps, asked once for each type."""
    if type(array) not in _namespaces:
        _namespaces[type(array)] = array_namespace(array)
    return _namespaces[type(array)]


def _host_buffer(shape: tuple[int, ...], on: str | None) -> Array:
    if on is None:
        return np.empty(shape, np.float32)
    import torch

    # A GPU reads pinned memory several times as fast.
    return torch.empty(shape, dtype=torch.float32, device="cpu", pin_memory=on.startswith("cuda"))


def placed(array: np.ndarray, on: str | None) -> Array:
    """A host array on a torch device or, with None, as it is."""
    if on is None:
        return array
    import torch

    return torch.tensor(array, device=on)


def to_host(array: Array) -> np.ndarray:
    return np.asarray(to_device(array, "cpu"))


def unit(rows: Array) -> Array:
    """(..., D) rows scaled to length 1. Zero rows stay zero."""
    xp = namespace(rows)
    return rows / (xp.sqrt(dot(rows, rows)) + 1e-20)[..., None]


def dot(left: Array, right: Array) -> Array:
    """Row-by-row dot products of two (..., D) arrays, with no temporary for the products."""
    return namespace(left).einsum("...d,...d->...", left, right)


def gather(rows: Array, index: Array) -> Array:
    """rows[b, index[b, i]] for (B, N, ...) rows and a (B, I) index."""
    xp = namespace(rows)
    return rows[xp.arange(rows.shape[0], device=device(rows))[:, None], index]
