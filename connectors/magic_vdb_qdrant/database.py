"""The `Database` behind `qdrant:LOCATION`."""

import os
from collections.abc import Sequence

import qdrant_client
from qdrant_client import models

from magic_vdb import ManifestError
from magic_vdb.pages import Matrix
from magic_vdb.store import HookOptions, Page, PageId
from magic_vdb_qdrant.hook import Hook
from magic_vdb_qdrant.points import point_id
from magic_vdb_qdrant.store import QdrantStore


class QdrantDatabase:
    def __init__(self, location: str, options: HookOptions | None) -> None:
        if "://" in location or location == ":memory:":
            self._client = qdrant_client.QdrantClient(location, api_key=os.environ.get("QDRANT_API_KEY"))
        else:
            self._client = qdrant_client.QdrantClient(path=location)
        self._hook = Hook.install(self._client, options) if options else None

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

    def search(self, collection: str, field: str, query: Matrix, limit: int) -> list[PageId]:
        hits = self._client.query_points(collection, query, using=field, limit=limit, with_payload=False).points
        return [point_id(hit.id) for hit in hits]

    def store(self, collection: str) -> QdrantStore:
        if self._hook is None or (store := self._hook.store(collection)) is None:
            raise ManifestError(f"{collection!r} is not a compressed collection")
        return store

    def close(self) -> None:
        self._client.close()
