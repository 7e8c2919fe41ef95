"""How commands reach a database. Connectors register in an entry-point group, so the core names none of them."""

from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Protocol, Self

from magic_vdb.errors import MissingExtraError, SettingsError
from magic_vdb.pages import Matrix
from magic_vdb.store.options import HookOptions
from magic_vdb.store.protocol import Page, PageHit, PageId
from magic_vdb.store.server import Server


class Database(Protocol):
    """A connector's client, in the few words that commands need."""

    server: Server
    """It takes calls from several threads."""

    @classmethod
    def open(cls, location: str) -> Self:
        """`location` is what the database's own client takes."""

    @classmethod
    def around(cls, client: Any) -> Self | None:
        """For a blocking client of this database, hooked or not."""

    def hook(self, options: HookOptions) -> None: ...

    def create(self, collection: str, field: str, dim: int) -> None:
        """A collection with one cosine field of pages."""

    def load(self, collection: str) -> None:
        """Make it ready to be read."""

    def write(self, collection: str, pages: Sequence[Page]) -> None:
        """Insert pages with integer ids, or replace them."""

    def delete(self, collection: str, ids: Sequence[PageId]) -> None: ...

    def search(self, collection: str, field: str, query: Matrix, limit: int) -> list[PageHit]: ...

    def close(self) -> None: ...


def open_database(address: str, options: HookOptions | None = None, *, create: bool = False) -> Database:
    """Open KIND:LOCATION, such as "qdrant:./store" or "milvus:http://localhost:19530". `options` hook it."""
    kind, _, location = address.partition(":")
    connectors = entry_points(group="magic_vdb.connectors")
    if kind not in connectors.names or not location:
        raise SettingsError(f"a database is KIND:LOCATION, where KIND is one of {sorted(connectors.names)}")
    if not (create or "://" in location or location.startswith((":memory:", "unix:")) or Path(location).exists()):
        raise SettingsError("that database does not exist: a LOCATION is a URL, or the path of an embedded one")
    connector: type[Database] = connectors[kind].load()
    database = connector.open(location)
    if options:
        database.hook(options)
    return database


def database_around(client: Any) -> Database:
    for entry in entry_points(group="magic_vdb.connectors"):
        with suppress(MissingExtraError):
            connector: type[Database] = entry.load()
            if database := connector.around(client):
                return database
    raise SettingsError(f"a database is KIND:LOCATION or a blocking client, got {type(client).__name__}")
