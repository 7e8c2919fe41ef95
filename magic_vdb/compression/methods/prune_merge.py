"""`prune-merge`: prune by attention, drop repeated neighbours, and cluster the rest (arXiv 2602.19549)."""

from typing import ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from magic_vdb.compression.batch import Part, dot
from magic_vdb.compression.methods.prune import protected, survivors
from magic_vdb.compression.methods.ward import Ward
from magic_vdb.hints import EncodedPage
from magic_vdb.pages import Matrix, normalised


class _Preset(NamedTuple):
    k: float
    factor: float
    alpha: float


_PRESETS = {"text": _Preset(-0.5, 2, 1), "mixed": _Preset(-0.75, 4, 1), "charts": _Preset(-1, 4, 0.7)}
_MANY_FIGURES = 0.3
_TEXT_TO_FIGURES = 4
"""Text dominates a page when it covers this many times as much as figures do."""


class PruneMerge(Ward):
    """`prune`, and then Ward to floor(survivors / factor). A setting that is None takes the preset's value."""

    name: str = "prune-merge"
    sizes_itself: ClassVar[bool] = True
    variant: ClassVar[str] = "preset"

    preset: Literal["text", "mixed", "charts", "auto"] = "mixed"
    """"auto" chooses for each page, by its coverage."""
    k: float | None = None
    factor: float | None = Field(default=None, ge=1)
    alpha: float | None = Field(default=None, ge=0, le=1)
    """Ward's squared distance is alpha x the cosine distance + (1 - alpha) x (distance on the page / diagonal)^2."""
    duplicate: float = Field(default=0.9, ge=-1, le=1)
    """Of two neighbours on the grid with a higher cosine, the less attended goes. Text has no such neighbours."""

    @property
    def needs(self) -> tuple[str, ...]:
        spatial = self._settings("mixed" if self.preset == "auto" else self.preset).alpha < 1
        return "attention", *["grid"] * spatial, *["coverage"] * (self.preset == "auto")

    def prepare(self, page: EncodedPage, count: int) -> Part:
        k, factor, alpha = self._settings(_suited(*page.coverage) if self.preset == "auto" else self.preset)
        kept, directions = survivors(page, k), normalised(page.vectors)
        if page.grid is not None:
            self._drop_duplicates(page, directions, kept)
        guide = None
        if alpha < 1 and page.grid is not None:
            guide = np.hstack([alpha**0.5 * directions, (2 - 2 * alpha) ** 0.5 * _positions(page)])[kept]
        return Part(page.vectors[kept], min(count, max(1, int(kept.sum() / factor))), guide)

    def _settings(self, preset: str) -> _Preset:
        own = {name: value for name in _Preset._fields if (value := getattr(self, name)) is not None}
        return _PRESETS[preset]._replace(**own)

    def _drop_duplicates(self, page: EncodedPage, directions: Matrix, kept: np.ndarray) -> None:
        """Going down by attention, so that a patch is dropped only for one that stays."""
        grid, order = page.grid, np.argsort(-page.attention, kind="stable")
        rank = np.argsort(order)
        pairs = np.hstack([[grid[:, :-1].ravel(), grid[:, 1:].ravel()], [grid[:-1].ravel(), grid[1:].ravel()]])
        pairs = pairs[:, dot(*directions[pairs]) > self.duplicate]
        ranks, safe = np.sort(rank[pairs], axis=0), protected(page)
        for better, worse in order[ranks[:, np.argsort(ranks[0])]].T.tolist():
            if kept[better] and not safe[worse]:
                kept[worse] = False


def _suited(text: float, figures: float) -> str:
    if figures > _MANY_FIGURES:
        return "charts"
    return "text" if text > _TEXT_TO_FIGURES * figures else "mixed"


def _positions(page: EncodedPage) -> Matrix:
    """(N, 2) from the page's centre, where the other tokens lie too, in diagonals."""
    shape, positions = np.array(page.grid.shape), np.zeros((len(page.vectors), 2), np.float32)
    positions[page.grid] = (np.indices(page.grid.shape).transpose(1, 2, 0) - (shape - 1) / 2) / np.hypot(*shape)
    return positions
