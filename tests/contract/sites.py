"""A database and a layout, driven through its own client in the same few words."""

import asyncio
import copy
import uuid

import numpy as np
import pymilvus
import qdrant_client
from pymilvus import DataType
from qdrant_client import models as m

import magic_vdb_milvus
import magic_vdb_qdrant
from magic_vdb import Migration
from magic_vdb.store import Catalog, HookOptions
from magic_vdb.store.audit import audit
from magic_vdb.store.database import database_around
from tests import data
from tests.awaited import Awaited
from tests.qdrant import shapes
from tests.rigs import milvus_double
from tests.rigs.qdrant import engine as qdrant_rig


class Site:
    """Pages are dicts from an id to a matrix. Each page's payload has a `doc`, by default its id modulo 3."""

    gate = None
    """On our own rigs, what sees each call and can fail it."""
    options = {}  # noqa: RUF012

    def __init__(self, is_async):
        self.name = f"magic_vdb_test_{uuid.uuid4().hex[:8]}"
        self.runner = asyncio.Runner() if is_async else None
        self.clients = []
        self.stock = self.connect()
        self.server = database_around(self.stock).server

    def opened(self, client, is_async=False):
        self.clients.append(Awaited(client, self.runner) if is_async else client)
        return self.clients[-1]

    def filled(self, client, count=12, **settings):
        pages = dict(enumerate(data.pages(count)))
        self.create(client, **settings)
        self.put(client, pages)
        return pages

    def names(self):
        return sorted(name.removeprefix(self.name) for name in self.server.names() if name.startswith(self.name))

    def collection(self):
        return Catalog(HookOptions(compressor=None), advise=False).find(self.server, self.name, writing=False)

    def facets(self):
        store = self.server.store(self.collection())
        ids = [page for span in store.spans("facets", 100) for page in span.ids]
        return {page.id: next(iter(page.vectors.values())) for page in store.read("facets", ids, vectors=True).values()}

    def assert_holds(self, pages, compressor):
        """The facets are those of exactly these pages, and agree with the originals."""
        facets, collection = self.facets(), self.collection()
        assert facets.keys() == pages.keys()
        for key, expected in zip(pages, compressor.compress(pages.values()), strict=True):
            np.testing.assert_allclose(facets[key], expected, atol=2e-3)
        if collection.manifest.keep_originals:
            assert audit(collection, self.server.store(collection), repair=False).differences == {}

    def migration(self, **settings):
        return Migration(self.stock, self.name, **self.options | settings)

    def reset(self):
        if self.gate:
            self.gate.before = self.gate.after = lambda *_: None
        for name in self.server.names():
            if name.startswith(self.name):
                self.discard(name)

    def close(self):
        self.reset()
        for client in self.clients:
            client.close()
        if self.runner:
            self.runner.close()


class Qdrant(Site):
    WRITES = ("upsert", "delete", "delete_payload", "create_collection", "update_collection", "delete_collection")
    WRITES += ("update_aliases", "create_index")
    FAULT = qdrant_rig.Refused(503, "injected")

    def __init__(self, address, is_async=False):
        self.address = address
        super().__init__(is_async)

    def connect(self):
        return self.opened(qdrant_client.QdrantClient(**self.address))

    def hooked(self, compressor=None, **options):
        if "path" in self.address:  # One folder has one backend.
            return self.opened(magic_vdb_qdrant.attach(copy.copy(self.stock), compressor, **options))
        kind = magic_vdb_qdrant.AsyncQdrantClient if self.runner else magic_vdb_qdrant.QdrantClient
        return self.opened(kind(**self.address, compressor=compressor, **options), self.runner)

    def create(self, client, metric="cosine"):
        client.create_collection(self.name, shapes.multi(distance=metric.title().replace("L2", "Euclid")))

    def put(self, client, pages, doc=None, name=None):
        points = [
            m.PointStruct.model_construct(id=key, vector=page.tolist(), payload={"doc": doc or f"d{key % 3}"})
            for key, page in pages.items()
        ]
        client.upsert(name or self.name, points)

    overwrite = put

    def put_hinted(self, client, pages):
        points = [m.PointStruct(id=key, vector=page.vectors, payload=page.payload()) for key, page in pages.items()]
        client.upsert(self.name, points)

    def optimize(self):
        for shards in self.gate.shards.values() if self.gate else ():
            shards[None].optimize()

    def delete(self, client, ids):
        client.delete(self.name, list(ids))

    def delete_doc(self, client, doc):
        client.delete(self.name, shapes.where("doc", doc))

    def search(self, client, query, limit=3, doc=None, name=None):
        condition = doc and shapes.where("doc", doc)
        hits = client.query_points(name or self.name, query, limit=limit, query_filter=condition).points
        return [(hit.id, hit.score, hit.payload) for hit in hits]

    def dump(self):
        return shapes.dump(self.stock, self.name)

    def drop(self, client):
        client.delete_collection(self.name)

    def discard(self, name):
        self.stock.delete_collection(name)


class Milvus(Site):
    WRITES = ("Insert", "Upsert", "Delete", "CreateCollection", "AlterCollection", "DropCollection", "CreateIndex")
    WRITES += ("RenameCollection", "CreateAlias", "AlterAlias", "LoadCollection")
    FAULT = milvus_double.Refused("injected")

    def __init__(self, uri, is_async=False):
        self.uri = uri
        super().__init__(is_async)

    def connect(self):
        return self.opened(pymilvus.MilvusClient(self.uri, dedicated=True))

    def hooked(self, compressor=None, **options):
        kind = magic_vdb_milvus.AsyncMilvusClient if self.runner else magic_vdb_milvus.MilvusClient
        return self.opened(kind(self.uri, compressor=compressor, **self.options | options), self.runner)

    def create(self, client, metric="cosine"):
        index = self.stock.prepare_index_params()
        self.add_index(index, metric.upper().replace("DOT", "IP"))
        client.create_collection(self.name, schema=self.schema(), index_params=index, consistency_level="Strong")

    def put(self, client, pages, doc=None, name=None, **options):
        rows = [row for key, page in pages.items() for row in self.rows(key, page, doc or f"d{key % 3}")]
        return client.insert(name or self.name, rows, **options)

    def put_hinted(self, client, pages):
        rows = []
        for key, page in pages.items():
            first, *rest = self.rows(key, page.vectors)
            rows += [first | page.payload(), *rest]
        client.insert(self.name, rows)

    def optimize(self):
        self.stock.flush(self.collection().holder.name)

    def overwrite(self, client, pages, doc=None):
        self.delete(client, pages)
        self.put(client, pages, doc)

    def delete(self, client, ids):
        client.delete(self.name, filter=f"doc_id in {list(ids)}")

    def delete_doc(self, client, doc):
        rows = self.stock.query(self.name, f'doc == "{doc}"', ["doc_id"], consistency_level="Strong")
        self.delete(client, [row["doc_id"] for row in rows])

    def search(self, client, query, limit=3, doc=None, name=None, **options):
        hits = client.search_pages(name or self.name, query, limit, filter=f'doc == "{doc}"' if doc else "", **options)
        return [(hit.id, hit.score, {"doc": hit.payload["doc"]}) for hit in hits]

    def dump(self):
        rows = self.stock.query(self.name, "doc_id >= 0", consistency_level="Strong")
        return sorted(repr(sorted(row.items())) for row in rows)

    def drop(self, client):
        client.drop_collection(self.name)

    def discard(self, name):
        for alias in self.server.aliases(name):
            self.stock.drop_alias(alias)
        self.stock.drop_collection(name)


class MilvusRows(Milvus):
    """As in Milvus's ColPali tutorial: auto ids, and `doc` only on a page's first row."""

    options = {"page_key": "doc_id"}  # noqa: RUF012

    def schema(self):
        schema = self.stock.create_schema(auto_id=True, enable_dynamic_field=True)
        schema.add_field("pk", DataType.INT64, is_primary=True)
        schema.add_field("vector", DataType.FLOAT_VECTOR, dim=data.DIM)
        schema.add_field("seq_id", DataType.INT16)
        schema.add_field("doc_id", DataType.INT64)
        return schema.add_field("doc", DataType.VARCHAR, max_length=65535)

    def add_index(self, index, metric):
        index.add_index("vector", "HNSW", "vector_index", metric_type=metric, params={"M": 16, "efConstruction": 50})

    def rows(self, key, page, doc="d"):
        return [{"vector": row, "seq_id": at, "doc_id": key, "doc": "" if at else doc} for at, row in enumerate(page)]


class MilvusStructs(Milvus):
    def schema(self):
        schema = self.stock.create_schema(enable_dynamic_field=True)
        schema.add_field("doc_id", DataType.INT64, is_primary=True)
        schema.add_field("doc", DataType.VARCHAR, max_length=500)
        patch = self.stock.create_struct_field_schema().add_field("emb", DataType.FLOAT_VECTOR, dim=data.DIM)
        array = {"element_type": DataType.STRUCT, "struct_schema": patch, "max_capacity": 2048}
        return schema.add_field("patches", DataType.ARRAY, **array)

    def add_index(self, index, metric):
        index.add_index("patches[emb]", "HNSW", metric_type=f"MAX_SIM_{metric}", params={"M": 16, "efConstruction": 50})

    def rows(self, key, page, doc="d"):
        return [{"doc_id": key, "doc": doc, "patches": [{"emb": row} for row in page]}]

    def overwrite(self, client, pages, doc=None):
        client.upsert(self.name, [self.rows(key, page, doc or f"d{key % 3}")[0] for key, page in pages.items()])

    def delete_doc(self, client, doc):
        client.delete(self.name, filter=f'doc == "{doc}"')
