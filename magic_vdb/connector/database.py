"""What the commands need from a database. Each database's package implements it, and registers an entry point."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

from magic_vdb.connector.collection import Calibrations, Collection
from magic_vdb.connector.conditions import Condition
from magic_vdb.connector.description import Description
from magic_vdb.connector.options import HookOptions
from magic_vdb.connector.page import Page, PageHit, PageId
from magic_vdb.errors import MissingExtraError, SettingsError
from magic_vdb.formats.manifest import Manifest, VectorField
from magic_vdb.pages import Matrix
from magic_vdb.search.stages import Stages

SETTLE = 3.0
"""Seconds after which every hooked client has seen a new manifest, and its writes from before have landed."""


class Cost(NamedTuple):
    """Bytes."""

    memory: float
    disk: float


class FieldCosts(NamedTuple):
    patch: Cost
    """Of one original vector, as the collection stands."""
    parked_patch: Cost
    """The same, once it is parked as far as the manifest says."""
    facet: Cost
    page: Cost
    """Of what we add to each page besides facets."""


@dataclass(frozen=True)
class Footprint:
    pages: int
    costs: Mapping[str, FieldCosts]
    outline: Mapping[str, str] = field(default_factory=dict)
    """In words: its "layout", the "target" that holds the facets, and what a migration adds and rewrites."""
    advice: Sequence[str] = ()
    """What stands between this collection and the saving."""


class Database(Calibrations, Protocol):
    """It takes calls from several threads. A change has been applied when its call returns, and is safe to repeat."""

    # Collections

    def describe(self, name: str) -> Description | None:
        """The collection behind a name or an alias, under its own name."""

    def names(self) -> list[str]: ...

    def create(
        self,
        name: str,
        fields: Mapping[str, VectorField],
        notes: Mapping[str, str],
        options: HookOptions | None,
        ids: type[int] | type[str] | None = None,
    ) -> bool:
        """Make a collection, compressed if there are options. Of rivals, only one gets True.

        `ids` is their type, if pages will bring ids and payload keys of the user's own.
        """

    def drop(self, name: str) -> None: ...

    def note(self, name: str, key: str, text: str) -> None:
        """Set one key of a collection's metadata."""

    # Pages

    def key(self, collection: Collection, given: int | str) -> PageId:
        """A user's id for a page if the collection takes such ids, or else a stand-in that is always the same."""

    def find(self, collection: Collection, condition: Condition) -> list[PageId]:
        """The pages whose payloads meet it."""

    def spans(self, collection: Collection, size: int, after: PageId | None = None) -> Iterator[list[PageId]]:
        """Every page's id, `size` at a time, in an order that never changes. Give `read` these lists themselves."""

    def sample(self, collection: Collection, size: int) -> list[PageId]:
        """Up to `size` pages from all over the collection."""

    def read(self, collection: Collection, ids: Sequence[PageId], *, vectors: bool) -> list[Page]:
        """The pages that exist, with their payloads and, if asked, their originals and what is derived from those."""

    def write(self, collection: Collection, pages: Sequence[Page]) -> None:
        """Insert or replace pages, as a hooked client does."""

    def delete(self, collection: Collection, ids: Sequence[PageId]) -> None: ...

    def search(
        self,
        collection: Collection,
        field: str,
        queries: Sequence[Matrix],
        limit: int,
        stages: Stages | None = None,
        condition: Any = None,
    ) -> list[list[PageHit]]:
        """The best pages for each query, among those that pass a `Condition` or a filter in the database's own terms.

        Without `stages` it searches as a hooked client does. With them it measures: it takes just these stages,
        whatever the manifest's state, and gives no payloads.
        """

    # Facets

    def plan(self, source: Description, options: HookOptions) -> Manifest | None:
        """The manifest that these options come to on this database, or None if no field is to be compressed.

        Writes nothing. Raises `SettingsError` for what the database cannot do.
        """

    def footprint(self, collection: Collection) -> Footprint: ...

    def apply(self, collection: Collection, manifest: Manifest | None) -> None:
        """Store a manifest, and make the schema, the stored calibration and the parking match it.

        Facets from another `build` need not be kept. None takes away all that we added.
        """

    def refresh(self, collection: Collection, ids: Sequence[PageId]) -> None:
        """Derive these pages' facets and summaries again. A write that lands meanwhile must not be hidden by it."""

    def finalize(
        self, name: str, verify: Callable[[Collection], Any], check: Callable[[], None], own: Mapping[str, Any]
    ) -> None:
        """Delete the originals, or finish doing so.

        `verify` mends a collection's facets, raises if deleting its originals would lose anything, and returns its
        report. `check` raises if another command has taken over. `own` holds the options that only some databases have.
        """

    def close(self) -> None: ...


@runtime_checkable
class SearchesInOneRequest(Protocol):
    """A database that a program in any language can search as we do."""

    def request(self, collection: Collection, field: str, query: Any, limit: int, condition: Any) -> Any:
        """The JSON body of a search. Without a query, placeholders stand for its vectors."""


def open_database(given: Any, *, create: bool = False) -> Database:
    """From KIND:LOCATION, such as "qdrant-edge:./store" or "milvus:http://localhost:19530", or from a blocking client.

    An entry point names a function from a location or a client to a `Database`, or to None for another's client.
    """
    connectors, found = entry_points(group="magic_vdb.connectors"), None
    if isinstance(given, str):
        kind, _, location = given.partition(":")
        if kind not in connectors.names or not location:
            raise SettingsError(f"a database is KIND:LOCATION, where KIND is one of {sorted(connectors.names)}")
        if not (create or "://" in location or location.startswith((":memory:", "unix:")) or Path(location).exists()):
            raise SettingsError("that database does not exist: a LOCATION is a URL, or the path of an embedded one")
        found = connectors[kind].load()(location)
    for entry in connectors:
        with suppress(MissingExtraError):
            found = found or entry.load()(given)
    if found is None:
        raise SettingsError(f"a database is KIND:LOCATION or a blocking client, got {type(given).__name__}")
    database: Database = found
    return database
