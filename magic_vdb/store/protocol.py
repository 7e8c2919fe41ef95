"""What a database must do for the shared logic. A connector translates these calls, and decides nothing."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias

from magic_vdb.pages import Matrix

PageId: TypeAlias = int | str
Side: TypeAlias = Literal["originals", "facets"]


@dataclass(frozen=True)
class Page:
    id: PageId
    vectors: Mapping[str, Matrix] = field(default_factory=dict)
    """The compressed fields that this page has."""
    payload: Mapping[str, Any] = field(default_factory=dict)
    partition: Hashable = None
    """The shard key or partition that the page was read from."""


class Store(Protocol):
    """A user's collection and its facets. A write has been applied when it returns."""

    def read(self, side: Side, ids: Sequence[PageId], *, vectors: bool) -> dict[PageId, Page]:
        """The pages that exist, without the payload keys that the manifest skips."""

    def ids(self, side: Side) -> Iterator[PageId]: ...

    def count(self, side: Side) -> int: ...

    def write_facets(self, pages: Sequence[Page]) -> None:
        """Insert these pages, or replace them whole."""

    def patch_facets(self, ids: Sequence[PageId], put: Mapping[str, Any], drop: Sequence[str]) -> None:
        """Set and remove top-level payload keys on those of the pages that exist."""

    def delete_facets(self, ids: Sequence[PageId]) -> None: ...

    def read_calibration(self, fingerprint: str) -> bytes | None: ...
