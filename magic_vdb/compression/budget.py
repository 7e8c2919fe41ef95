"""How many facets a page gets."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from magic_vdb.compression import linkage
from magic_vdb.compression.batch import Part
from magic_vdb.errors import SettingsError
from magic_vdb.pages import Matrix, normalised
from magic_vdb.settings import Settings


class PerPage(Settings):
    """A page gets each facet that lowers its error by more than a price. No page need know of any other."""

    price: float = Field(ge=0)
    floor: int = Field(ge=1)
    ceiling: int = Field(ge=1)

    def count(self, gains: np.ndarray) -> int:
        """For a page with these `facet_gains`."""
        return min(max(1 + int((gains > self.price).sum()), self.floor), self.ceiling, len(gains) + 1)

    @classmethod
    def spending(cls, total: int, gains: Sequence[np.ndarray], floor: int, ceiling: int) -> Self:
        """The lowest price at which pages with these gains get at most `total` facets."""
        if not 1 <= floor <= total / len(gains) <= ceiling:
            raise SettingsError(
                f"floor and ceiling must lie either side of the mean budget, {total / len(gains):.1f} facets, and be "
                f"at least 1; got {floor} and {ceiling}"
            )
        left = total - sum(min(floor, len(page) + 1) for page in gains)
        offers = np.sort(np.concatenate([[0.0], *(page[floor - 1 : ceiling - 1] for page in gains)]))[::-1]
        return cls(price=float(offers[min(left, len(offers) - 1)]), floor=floor, ceiling=ceiling)


def facet_gains(page: Matrix) -> np.ndarray:
    """(N - 1,) how much the second facet lowers the squared error of Ward's clusters, the third, and so on."""
    runs = [linkage.merge_costs(normalised(run.rows)) for run in Part(page, len(page)).runs()]
    return np.sort(np.concatenate([*runs, np.full(len(runs) - 1, len(page))]))[::-1]


class Budget(Settings):
    """Either a share of each page's patches, or a fixed number of facets. With `per_page`, that is the mean."""

    keep: float | None = Field(default=None, gt=0, le=1)
    facets: int | None = Field(default=None, ge=1)
    per_page: PerPage | None = None

    @model_validator(mode="after")
    def _one_of_them(self) -> Self:
        if (self.keep is None) == (self.facets is None):
            raise ValueError("give either keep or facets")
        return self

    def count(self, patches: int) -> int:
        """K = ceil(keep * N), at most N. Decimal arithmetic makes 0.07 * 100 come to 7."""
        return min(patches, self.facets or math.ceil(Fraction(str(self.keep)) * patches))

    def most(self, patches: int) -> int:
        """What a page of this length gets at most."""
        return min(patches, self.per_page.ceiling) if self.per_page else self.count(patches)

    def of(self, page: Matrix) -> int:
        return self.per_page.count(facet_gains(page)) if self.per_page else self.count(len(page))
