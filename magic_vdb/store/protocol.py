"""What a database must do with pages for the shared logic. A connector translates these calls, and decides nothing."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias

from magic_vdb.pages import Matrix

PageId: TypeAlias = Any
"""An integer or a string, or a tuple of them where a page's key has several columns."""
Side: TypeAlias = Literal["originals", "facets"]


@dataclass(frozen=True)
class Page:
    id: PageId
    vectors: Mapping[str, Matrix] = field(default_factory=dict)
    """The compressed fields that this page has."""
    payload: Mapping[str, Any] = field(default_factory=dict)
    partition: Hashable = None
    """The shard key or partition that the page was read from."""
    rows: int = 1
    """How many of the database's rows its original takes."""
    fault: str | None = None
    """What is wrong with how those rows fit together."""
    unmerged: tuple[str, ...] = ()
    """The columns that differ from patch to patch, of which the payload has one value at most."""


@dataclass(frozen=True)
class PageHit:
    id: PageId
    score: float
    payload: dict[str, Any]


@dataclass(frozen=True)
class Span:
    """Consecutive pages of a scan."""

    ids: list[PageId]
    rows: Sequence[int | str] = ()
    """Where a page is many rows, their primary keys, which are much quicker to read by."""


def rank(page: PageId) -> tuple[bool, Any]:
    """The order of scans: ascending, with numbers before text."""
    return isinstance(page, str), page


class Store(Protocol):
    """A user's collection and its facets. A write has been applied when it returns."""

    def read(self, side: Side, ids: Sequence[PageId], *, vectors: bool) -> dict[PageId, Page]:
        """The pages that exist, without the payload keys that the manifest skips."""

    def spans(self, side: Side, size: int, after: PageId | None = None) -> Iterator[Span]:
        """Every page, in the order of `rank`, at most `size` at a time."""

    def sample(self, size: int) -> list[PageId]:
        """Up to `size` originals, found without going through them all."""

    def within(self, span: Span) -> "Store":
        """A store for the pages of this span of originals. It need not see rows that they gained after the scan."""

    def count(self, side: Side) -> int:
        """The sum of `Page.rows`."""

    def nearest(self, field: str, query: Matrix, limit: int) -> list[PageId]:
        """The best pages by their facets, best first, for a query as the originals would take it."""

    def write_facets(self, pages: Sequence[Page]) -> None:
        """Insert these pages, or replace them whole."""

    def patch_facets(self, ids: Sequence[PageId], put: Mapping[str, Any], drop: Sequence[str]) -> None:
        """Set and remove top-level payload keys on those of the pages that exist."""

    def delete_facets(self, ids: Sequence[PageId]) -> None: ...

    def read_calibration(self, fingerprint: str) -> bytes | None: ...
