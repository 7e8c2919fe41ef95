"""What magic-vdb needs from a late-interaction model."""

from collections.abc import Sequence
from typing import Protocol

from magic_vdb.pages import Matrix


class Encoder(Protocol):
    """Both methods give one (rows, dim) float32 array for each input, without padding."""

    name: str

    def encode_pages(self, pages: Sequence[str]) -> list[Matrix]: ...

    def encode_queries(self, queries: Sequence[str]) -> list[Matrix]: ...
