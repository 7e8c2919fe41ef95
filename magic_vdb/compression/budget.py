"""How many facets a page gets."""

import math
from fractions import Fraction
from typing import Self

from pydantic import Field, model_validator

from magic_vdb.settings import Settings


class Budget(Settings):
    """Either a share of each page's patches, or a fixed number of facets."""

    keep: float | None = Field(default=None, gt=0, le=1)
    facets: int | None = Field(default=None, ge=1)

    @model_validator(mode="after")
    def _one_of_them(self) -> Self:
        if (self.keep is None) == (self.facets is None):
            raise ValueError("give either keep or facets")
        return self

    def count(self, patches: int) -> int:
        """K = ceil(keep * N), at most N. Decimal arithmetic makes 0.07 * 100 come to 7."""
        return min(patches, self.facets or math.ceil(Fraction(str(self.keep)) * patches))
