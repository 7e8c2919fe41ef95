"""What magic-vdb needs from a late-interaction model."""

from collections.abc import Sequence
from typing import Any, Protocol

from magic_vdb.hints import EncodedPage
from magic_vdb.pages import Matrix

RESOLUTION = 1600
"""The default for a rendered page's longer side, in pixels: about 140 dpi on A4."""


class Encoder(Protocol):
    """A late-interaction model. Encoding gives one (rows, dim) float32 array for each input, whole and unpadded."""

    name: str
    resolution: int | None
    """For a visual model, whose pages are PIL images, the longer side to give them. None for a text model."""

    def encode_pages(self, pages: Sequence[Any]) -> list[Matrix]:
        """From texts or, for a visual model, PIL images."""

    def encode_queries(self, queries: Sequence[str]) -> list[Matrix]:
        """One that is longer than the model reads is refused."""

    def inspect_page(self, page: Any, *, attention: bool = False) -> EncodedPage:
        """One page, with its grid and, if asked, its attention."""

    def split(self, text: str) -> list[str]:
        """Parts that the model reads whole, and that together hold all of the text."""
