"""`rows`: mean pooling along the image's grid."""

from typing import ClassVar, Literal

import numpy as np

from magic_vdb.compression.batch import Part
from magic_vdb.compression.methods.ward import Ward
from magic_vdb.hints import EncodedPage
from magic_vdb.pages import normalised, row_lengths


class Rows(Ward):
    """The normalised mean of each row or column of patches, and then the other tokens. Ward meets a tighter budget."""

    name: str = "rows"
    sizes_itself: ClassVar[bool] = True
    variant: ClassVar[str] = "along"

    along: Literal["rows", "columns"] = "rows"

    @property
    def needs(self) -> tuple[str, ...]:
        return ("grid",)

    def prepare(self, page: EncodedPage, count: int) -> Part:
        lines = page.vectors[page.grid if self.along == "rows" else page.grid.T]
        means = normalised(normalised(lines).mean(1)) * row_lengths(lines).mean(1, keepdims=True)
        rows = np.concatenate([means, np.delete(page.vectors, page.grid.ravel(), axis=0)])
        rows = rows[row_lengths(rows) > 0]  # Opposite patches can cancel.
        return Part(rows, min(count, len(rows))) if len(rows) else Part(page.vectors[:1], 1)
