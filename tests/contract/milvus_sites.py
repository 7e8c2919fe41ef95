"""The sites on Milvus."""

import pymilvus
from pymilvus import DataType

import magic_vdb_milvus
from magic_vdb.connector.bridge import run_now
from magic_vdb_milvus.tables.store import Store
from tests import data
from tests.contract.sites import Site
from tests.rigs import milvus_double


class Milvus(Site):
    WRITES = ("Insert", "Upsert", "Delete", "CreateCollection", "AlterCollection", "DropCollection", "CreateIndex")
    WRITES += ("RenameCollection", "CreateAlias", "AlterAlias", "LoadCollection")
    FAULT = milvus_double.Refused("injected")

    def __init__(self, uri, is_async=False):
        self.uri = uri
        super().__init__(is_async)
        self.backend = self.database.backend

    def store(self):
        return Store(self.backend, self.collection())

    def alias(self, alias):
        self.stock.create_alias(self.name, alias)

    def placement(self):
        described = (self.stock.describe_index(self.name, name) for name in self.stock.list_indexes(self.name))
        return [{k: v for k, v in index.items() if "rows" not in k and k != "state"} for index in described]

    def connect(self):
        return self.opened(pymilvus.MilvusClient(self.uri, dedicated=True))

    def hooked(self, compressor=None, **options):
        kind = magic_vdb_milvus.AsyncMilvusClient if self.runner else magic_vdb_milvus.MilvusClient

        async def made():  # Early in pymilvus 2.6, an async client needs a running loop.
            return kind(self.uri, compressor=compressor, **self.options | options)

        return self.opened(self.runner.run(made()) if self.runner else run_now(made), self.runner)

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
        for name in self.names():
            self.stock.flush(self.name + name)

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
        for alias in self.stock.list_aliases(name)["aliases"]:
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
