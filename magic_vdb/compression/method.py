"""What a compression method is."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

from magic_vdb.compression.batch import Array, Batch
from magic_vdb.pages import Matrix
from magic_vdb.settings import Settings


class QueryTokens(NamedTuple):
    """What a calibration knows about queries. All rows have unit length."""

    pool: Matrix
    """(T, D) tokens that are active on pages and unlike one another: where MAGIC reads demand."""
    centres: Matrix
    """(T, D) centres of clusters of tokens, in random order: what `fit` fits."""
    held_out: Matrix
    """(T, D) tokens that are in no cluster: what `fit` checks itself on."""


class Method(Settings):
    """A method is its settings and one function."""

    calibrated: ClassVar[bool] = True
    """Whether it needs query tokens."""
    depth: ClassVar[int] = 400
    """How many candidates its facets need at keep 0.1, for rescoring to reach 99% of exact search's nDCG@5."""

    @abstractmethod
    def compress(self, batch: Batch, tokens: QueryTokens) -> Array:
        """(B, K, D) facets. Those outside `batch.slots` are ignored."""
