"""`chunk`: cluster patches that are alike and close together (ColChunk, arXiv 2604.10167)."""

import numpy as np
from pydantic import Field

from magic_vdb.compression.batch import Part
from magic_vdb.compression.methods.ward import Ward
from magic_vdb.hints import EncodedPage
from magic_vdb.pages import Matrix, normalised


class Chunk(Ward):
    """Ward on (1 - spatial) x vector + spatial x position code. Facets are means of the vectors themselves."""

    name: str = "chunk"

    spatial: float = Field(default=0.2, ge=0, le=1)

    @property
    def needs(self) -> tuple[str, ...]:
        return ("grid",)

    def prepare(self, page: EncodedPage, count: int) -> Part:
        guide = (1 - self.spatial) * normalised(page.vectors)
        guide[page.grid] += self.spatial * _position_code(page.grid.shape[0], page.grid.shape[1], guide.shape[1])
        return Part(page.vectors, count, guide)


def _position_code(height: int, width: int, dim: int) -> Matrix:
    """(height, width, dim) unit vectors: a transformer's sines and cosines of the column, and then of the row."""
    code, quarter = np.zeros((height, width, dim), np.float32), dim // 4
    rates = 10_000 ** (-np.arange(quarter) / quarter)
    across, down = (np.outer(np.arange(size), rates) for size in (width, height))
    code[..., : 2 * quarter] = np.hstack([np.sin(across), np.cos(across)])
    code[..., 2 * quarter : 4 * quarter] = np.hstack([np.sin(down), np.cos(down)])[:, None]
    return normalised(code)
