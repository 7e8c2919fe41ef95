"""How many candidates to take from the facets, and which pages to add to them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from magic_vdb.compression import CompressorSettings
from magic_vdb.store.coverage import Gaps
from magic_vdb.store.protocol import PageId

_DEPTH_PER_HIT = 4
_MOST_SCALING = 4.0
_MEASURED_PATCHES = 260
"""The length of the pages on which each method's depth was measured."""


@dataclass(frozen=True)
class Shortlist:
    rerank: bool | int
    compressor: CompressorSettings
    gaps: Gaps

    @property
    def facets_alone(self) -> bool:
        """Whether the facets' own answer is the result: the user asked for that, and they hold every page."""
        return self.rerank is False and self.gaps == Gaps()

    def depth(self, wanted: int) -> int:
        """How many candidates to ask for, to find the `wanted` best pages."""
        least = max(self._default_depth(), _DEPTH_PER_HIT * wanted) if self.rerank is True else self.rerank
        return max(least, wanted) + self.gaps.orphans

    def candidates(self, found: Sequence[PageId]) -> list[PageId]:
        return list(dict.fromkeys([*found, *self.gaps.missing]))

    def _default_depth(self) -> int:
        """A smaller budget ranks less well, and needs a longer list."""
        method, facets = self.compressor.method, self.compressor.facets
        keep = facets / _MEASURED_PATCHES if facets else self.compressor.keep or 1
        return math.ceil(method.depth * min(max(math.sqrt(method.depth_keep / keep), 1), _MOST_SCALING))


def default_depth(compressor: CompressorSettings, wanted: int) -> int:
    """How many candidates a client with default settings rescores, when every page has facets."""
    return Shortlist(True, compressor, Gaps()).depth(wanted)
