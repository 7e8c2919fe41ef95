"""What magic-vdb needs from a late-interaction model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from magic_vdb.pages import Matrix


@dataclass(frozen=True)
class EncodedPage:
    vectors: Matrix
    grid: np.ndarray | None
    """(height, width) the row of `vectors` for each patch of the image. None for text."""
    attention: Matrix | None
    """(rows,) the last layer's attention from the final token to each row, averaged over heads."""


class Encoder(Protocol):
    """Encoding gives one (rows, dim) float32 array for each input, without padding."""

    name: str
    resolution: int | None
    """For a visual model, whose pages are PIL images, the longer side to give them. None for a text model."""

    def encode_pages(self, pages: Sequence[Any]) -> list[Matrix]: ...

    def encode_queries(self, queries: Sequence[str]) -> list[Matrix]: ...

    def inspect_page(self, page: Any, *, attention: bool = False) -> EncodedPage: ...

    def split(self, text: str) -> list[str]:
        """Parts that the model reads whole, and that together hold all of the text."""
