"""What a compression method is."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from magic_vdb.compression.batch import Array, Batch
from magic_vdb.pages import Matrix
from magic_vdb.settings import Settings


@dataclass(frozen=True)
class QueryTokens:
    """What a calibration knows about queries. All rows have unit length."""

    pool: Matrix
    """(T, D) tokens that are active on pages and unlike one another: where MAGIC reads demand."""
    sample: Matrix
    """(T, D) tokens drawn at random, in random order: what `fit` fits."""


class Method(Settings):
    """A method is its settings and one function."""

    calibrated: ClassVar[bool] = True
    """Whether it needs query tokens."""

    @abstractmethod
    def compress(self, batch: Batch, tokens: QueryTokens) -> Array:
        """(B, K, D) facets. Those outside `batch.slots` are ignored."""
