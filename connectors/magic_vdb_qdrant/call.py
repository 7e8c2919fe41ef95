"""One intercepted call."""

from dataclasses import dataclass
from typing import Any

from magic_vdb.store import Catalog, Collection
from magic_vdb_qdrant.backend import Backend
from magic_vdb_qdrant.server import QdrantServer
from magic_vdb_qdrant.store import QdrantStore


@dataclass(frozen=True)
class Call:
    backend: Backend
    catalog: Catalog
    method: str
    args: dict[str, Any]

    @property
    def name(self) -> str:
        """The collection or alias that the user named."""
        return str(self.args.get("collection_name", ""))

    @property
    def server(self) -> QdrantServer:
        return QdrantServer(self.backend, self.args.get("timeout"))

    def collection(self, *, writing: bool) -> Collection | None:
        """None for a collection that passes through."""
        return self.catalog.find(self.server, self.name, writing=writing)

    def store(self, collection: Collection, shard: Any = None) -> QdrantStore:
        return QdrantStore(self.backend, collection, shard, self.args.get("ordering"), self.args.get("timeout"))

    def forward(self, **changes: Any) -> Any:
        """Make the user's call on the stock backend, with some arguments changed."""
        return getattr(self.backend, self.method)(**self.args | changes)
