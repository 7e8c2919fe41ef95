"""One intercepted call."""

from typing import Any

from magic_vdb.store import Collection
from magic_vdb.store.call import Intercepted
from magic_vdb_qdrant.backend import Backend
from magic_vdb_qdrant.server import QdrantServer
from magic_vdb_qdrant.store import QdrantStore


class Call(Intercepted[Backend]):
    @property
    def server(self) -> QdrantServer:
        return QdrantServer(self.backend, self.args.get("timeout"))

    def store(self, collection: Collection, shard: Any = None) -> QdrantStore:
        return QdrantStore(self.backend, collection, shard, self.args.get("ordering"), self.args.get("timeout"))
