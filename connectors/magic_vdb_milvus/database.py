"""The `Database` behind `milvus:LOCATION`."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Self

import pymilvus
from pymilvus import DataType

from magic_vdb.errors import AccessError, SettingsError
from magic_vdb.pages import Matrix
from magic_vdb.store import HookOptions, Page, PageHit, PageId, Server
from magic_vdb_milvus import indexes
from magic_vdb_milvus.backend import Backend, is_forbidden
from magic_vdb_milvus.client import attach
from magic_vdb_milvus.expressions import one_of
from magic_vdb_milvus.hook import unhooked
from magic_vdb_milvus.server import MilvusServer

_PAGE_KEY = "page_id"


class MilvusDatabase:
    def __init__(self, client: Any) -> None:
        self._client = client
        self._backend = Backend(unhooked(client, pymilvus.MilvusClient), _run)
        self.server: Server = MilvusServer(self._backend)

    @classmethod
    def open(cls, location: str) -> Self:
        """The token comes from MILVUS_TOKEN. A database other than the default is the path of the URL."""
        try:
            client = pymilvus.MilvusClient(location, token=os.environ.get("MILVUS_TOKEN", ""))
        except pymilvus.MilvusException as error:
            raise SettingsError(f"Milvus could not be opened, or refused MILVUS_TOKEN: {error.message}") from None
        return cls(client)

    @classmethod
    def around(cls, client: Any) -> Self | None:
        return cls(client) if isinstance(client, pymilvus.MilvusClient) else None

    def hook(self, options: HookOptions) -> None:
        attach(self._client, **dict(options.model_copy(update={"page_key": options.page_key or _PAGE_KEY})))

    def load(self, collection: str) -> None:
        if not self._backend.is_loaded(collection):
            self._client.load_collection(collection)

    def create(self, collection: str, field: str, dim: int) -> None:
        """A row for each patch, which every Milvus can hold."""
        schema = self._client.create_schema(auto_id=True, enable_dynamic_field=True)
        schema.add_field("pk", DataType.INT64, is_primary=True)
        schema.add_field(_PAGE_KEY, DataType.INT64)
        schema.add_field("seq_id", DataType.INT32)
        schema.add_field(field, DataType.FLOAT_VECTOR, dim=dim)
        scanned = indexes.params({field: {"index_type": "FLAT", "metric_type": "COSINE"}})
        self._client.create_collection(collection, schema=schema, index_params=scanned)

    def write(self, collection: str, pages: Sequence[Page]) -> None:
        rows = [
            {_PAGE_KEY: page.id, "seq_id": at, field: vector, **({} if at else page.payload)}
            for page in pages
            for field, vectors in page.vectors.items()
            for at, vector in enumerate(vectors)
        ]
        self.delete(collection, [page.id for page in pages])
        self._client.insert(collection, rows)

    def delete(self, collection: str, ids: Sequence[PageId]) -> None:
        self._client.delete(collection, filter=one_of(_PAGE_KEY, ids))

    def search(self, collection: str, field: str, query: Matrix, limit: int) -> list[PageHit]:
        return list(self._client.search_pages(collection, query, limit, field=field))

    def close(self) -> None:
        self._client.close()


def _run(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except Exception as error:
        if is_forbidden(error):
            raise AccessError(
                "Milvus refused the credential in MILVUS_TOKEN. This needs to create, load and write collections "
                "beside yours: a role that is limited to one collection is not enough."
            ) from error
        raise
