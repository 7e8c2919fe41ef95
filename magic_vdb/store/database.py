"""How commands reach a database. Connectors register in an entry-point group, so the core names none of them."""

from collections.abc import Sequence
from importlib.metadata import entry_points
from typing import Protocol

from magic_vdb.errors import SettingsError
from magic_vdb.pages import Matrix
from magic_vdb.store.options import HookOptions
from magic_vdb.store.protocol import Page, PageId, Store


class Database(Protocol):
    """A connector's client, in the few words that commands need."""

    def __init__(self, location: str, options: HookOptions | None) -> None:
        """`location` is what the database's own client takes. Without `options`, that client is left unhooked."""

    def create(self, collection: str, field: str, dim: int) -> None:
        """A collection with one cosine multivector field."""

    def write(self, collection: str, pages: Sequence[Page]) -> None: ...

    def search(self, collection: str, field: str, query: Matrix, limit: int) -> list[PageId]: ...

    def store(self, collection: str) -> Store: ...

    def close(self) -> None: ...


def open_database(address: str, options: HookOptions | None = None) -> Database:
    """Open KIND:LOCATION, such as "qdrant:./store" or "qdrant:http://localhost:6333"."""
    kind, _, location = address.partition(":")
    connectors = entry_points(group="magic_vdb.connectors")
    if kind not in connectors.names or not location:
        raise SettingsError(f"a database is KIND:LOCATION, where KIND is one of {sorted(connectors.names)}")
    connector: type[Database] = connectors[kind].load()
    return connector(location, options)
