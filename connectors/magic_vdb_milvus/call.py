"""One intercepted call."""

from dataclasses import dataclass
from typing import Any

from magic_vdb.store import Catalog, Collection
from magic_vdb_milvus.backend import Backend
from magic_vdb_milvus.server import MilvusServer
from magic_vdb_milvus.store import MilvusStore


@dataclass(frozen=True)
class Call:
    backend: Backend
    catalog: Catalog
    method: str
    args: dict[str, Any]

    @property
    def name(self) -> str:
        """The collection or alias that the user named."""
        return str(self.args.get("collection_name") or self.args.get("old_name", ""))

    @property
    def server(self) -> MilvusServer:
        return MilvusServer(self.backend)

    def collection(self, *, writing: bool) -> Collection | None:
        """None for a collection that passes through."""
        return self.catalog.find(self.server, self.name, writing=writing)

    def given(self, *names: str) -> dict[str, Any]:
        return {name: self.args[name] for name in names if self.args.get(name) not in (None, "")}

    def search_store(self, collection: Collection, *more: str) -> MilvusStore:
        """Unless the user has chosen, a search sees at least this process's own writes, which costs nothing."""
        strong = collection.source.schema.described["consistency_level_name"] == "Strong"
        options = {"consistency_level": "Strong" if strong else "Session"}
        return MilvusStore(
            self.backend, collection, options | self.given("consistency_level", "timeout", "cluster_id", *more)
        )

    def forward(self, **changes: Any) -> Any:
        """Make the user's call on the stock client, with some arguments changed."""
        return getattr(self.backend, self.method)(**self.args | changes)
