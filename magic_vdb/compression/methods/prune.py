"""`prune`: keep the patches that the model attends to (DocPruner, arXiv 2509.23883)."""

from typing import ClassVar

import numpy as np

from magic_vdb.compression.batch import Part
from magic_vdb.compression.methods.ward import Ward
from magic_vdb.hints import EncodedPage


class Prune(Ward):
    """The patches whose attention exceeds mean + k x deviation. A tighter budget keeps the most attended of them."""

    name: str = "prune"
    sizes_itself: ClassVar[bool] = True

    k: float = -0.25

    @property
    def needs(self) -> tuple[str, ...]:
        return ("attention",)

    def prepare(self, page: EncodedPage, count: int) -> Part:
        kept, safe = np.flatnonzero(survivors(page, self.k)), protected(page)
        best = kept[np.lexsort((-page.attention[kept], ~safe[kept]))[:count]]
        return Part(page.vectors[np.sort(best)], len(best))


def survivors(page: EncodedPage, k: float) -> np.ndarray:
    """(N,) True above the threshold, in a protected box, and for the best patch."""
    kept: np.ndarray = (page.attention > page.attention.mean() + k * page.attention.std()) | protected(page)
    kept[page.attention.argmax()] = True
    return kept


def protected(page: EncodedPage) -> np.ndarray:
    """(N,) True for the patches that a protected box touches."""
    inside = np.zeros(len(page.vectors), bool)
    for box in () if page.protected is None else page.protected:
        corners = (box.reshape(2, 2) * page.grid.shape[::-1]).round(6)
        (left, top), (right, bottom) = np.floor(corners[0]).astype(int), np.ceil(corners[1]).astype(int)
        inside[page.grid[top:bottom, left:right]] = True
    return inside
