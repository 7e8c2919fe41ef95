"""The `Database` behind `qdrant:LOCATION`."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Self

import qdrant_client
from qdrant_client import models

from magic_vdb.errors import AccessError
from magic_vdb.pages import Matrix
from magic_vdb.store import HookOptions, Page, PageHit, PageId, Server
from magic_vdb_qdrant.backend import Backend, is_forbidden
from magic_vdb_qdrant.hook import Hook
from magic_vdb_qdrant.points import point_id
from magic_vdb_qdrant.server import QdrantServer

_TIMEOUT = 120


class QdrantDatabase:
    def __init__(self, client: qdrant_client.QdrantClient) -> None:
        self._client = client
        self._backend = Backend(Hook.unhooked(client))
        self.server: Server = QdrantServer(Backend(self._backend.stock, self._run))

    @classmethod
    def open(cls, location: str) -> Self:
        """A server is reached over gRPC if QDRANT_GRPC_PORT says where."""
        if "://" in location or location == ":memory:":
            port = os.environ.get("QDRANT_GRPC_PORT")
            grpc: dict[str, Any] = {"prefer_grpc": True, "grpc_port": int(port)} if port else {}
            key = os.environ.get("QDRANT_API_KEY")
            client = qdrant_client.QdrantClient(location, api_key=key, timeout=_TIMEOUT, **grpc)
        else:
            client = qdrant_client.QdrantClient(path=location, force_disable_check_same_thread=True)
        return cls(client)

    @classmethod
    def around(cls, client: Any) -> Self | None:
        return cls(client) if isinstance(client, qdrant_client.QdrantClient) else None

    def hook(self, options: HookOptions) -> None:
        Hook.install(self._client, options)

    def load(self, collection: str) -> None:
        """Qdrant's collections always are."""

    def delete(self, collection: str, ids: Sequence[PageId]) -> None:
        self._client.delete(collection, list(ids))

    def create(self, collection: str, field: str, dim: int) -> None:
        max_sim = models.MultiVectorConfig(comparator=models.MultiVectorComparator.MAX_SIM)
        params = models.VectorParams(size=dim, distance=models.Distance.COSINE, multivector_config=max_sim)
        self._client.create_collection(collection, {field: params})

    def write(self, collection: str, pages: Sequence[Page]) -> None:
        self._client.upload_collection(
            collection,
            vectors=({name: rows.tolist() for name, rows in page.vectors.items()} for page in pages),
            payload=(dict(page.payload) for page in pages),
            ids=(page.id for page in pages),
            wait=True,
        )

    def search(self, collection: str, field: str, query: Matrix, limit: int) -> list[PageHit]:
        hits = self._client.query_points(collection, query, using=field, limit=limit).points
        return [PageHit(point_id(hit.id), hit.score, hit.payload or {}) for hit in hits]

    def close(self) -> None:
        self._client.close()

    def _run(self, call: Callable[[], Any]) -> Any:
        try:
            return self._backend.in_turn(call)
        except Exception as error:
            if is_forbidden(error):
                raise AccessError(
                    "Qdrant refused the credential in QDRANT_API_KEY. This needs global access, as it creates "
                    "collections beside yours: a token that is scoped to one collection is not enough."
                ) from error
            raise
