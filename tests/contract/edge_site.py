"""The site on `qdrant-edge:`. Its hooked client is `Database`, and its stock one the engine's own API."""

from types import SimpleNamespace

import pytest
import qdrant_edge as edge

from magic_vdb import Migration
from magic_vdb.connector.conditions import Equals
from magic_vdb.connector.counters import Counters
from magic_vdb.connector.database import open_database
from magic_vdb.connector.options import HookOptions
from magic_vdb.connector.page import Page
from magic_vdb.connector.sampling import as_collection
from magic_vdb.formats.manifest import VectorField
from magic_vdb.search.stages import EXACT
from magic_vdb_edge import folder
from tests import data
from tests.contract.sites import Qdrant

FIELD = "page"


class Edge(Qdrant):
    WRITES = ("update", "_write", "create", "drop")
    FAULT = OSError("injected")

    def __init__(self, path):
        self.location, self.patch = f"qdrant-edge:{path}", pytest.MonkeyPatch()
        self.gate = SimpleNamespace(
            before=lambda *_: None, after=lambda *_: None, optimize=lambda: self.shard().optimize()
        )
        for owner, method in zip((folder.Shard, folder, folder.Folder, folder.Folder), self.WRITES, strict=True):
            self.patch.setattr(owner, method, self._gated(getattr(owner, method)))
        self.name, self.runner, self.stock = "magic_vdb_test", None, None
        self.database = open_database(self.location, create=True)
        self.clients = [self.database]

    def _gated(self, write):
        def gated(*arguments):
            self.gate.before(write.__name__, self.name)
            result = write(*arguments)
            self.gate.after(write.__name__, self.name)
            return result

        return gated

    def close(self):
        super().close()
        self.patch.undo()

    def shard(self):
        return self.database._shard(self.name)

    def hooked(self, compressor=None, **options):
        return SimpleNamespace(options=HookOptions(compressor=compressor, **options), counters=Counters())

    def seen_by(self, client):
        collection = as_collection(self.database, self.name, client.options)
        collection.counters = client.counters
        return collection

    def migration(self, **settings):
        return self.opened(Migration(self.location, self.name, **settings))

    def create(self, client, metric="cosine"):
        field = VectorField(dim=data.DIM, metric=metric.replace("l2", "euclid"))
        if client:
            self.database.create(self.name, {FIELD: field}, {}, client.options)
            return
        max_sim = edge.MultiVectorConfig(edge.MultiVectorComparator.MaxSim)
        config = edge.EdgeConfig(
            {FIELD: edge.EdgeVectorParams(data.DIM, edge.Distance.Cosine, multivector_config=max_sim)}
        )
        edge.EdgeShard.create(f"{self.location.partition(':')[2]}/{self.name}", config).close()

    def write(self, client, pages):
        if client:
            self.database.write(self.seen_by(client), pages)
        else:
            points = [edge.Point(page.id, page.vectors, page.payload) for page in pages]
            self.shard().update(edge.UpdateOperation.upsert_points(points), 0)

    def put(self, client, pages, doc=None, name=None):
        self.write(client, [Page(key, {FIELD: page}, {"doc": doc or f"d{key % 3}"}) for key, page in pages.items()])

    overwrite = put

    def put_hinted(self, client, pages):
        self.write(client, [Page(key, {FIELD: page.vectors}, page.payload()) for key, page in pages.items()])

    def alias(self, alias):
        """A folder has no aliases, and this site takes any name for its own."""

    def placement(self):
        return self.shard().config["vectors"][FIELD]

    def delete(self, client, ids):
        self.database.delete(self.seen_by(client or self.hooked()), list(ids))

    def delete_doc(self, client, doc):
        self.delete(client, self.database.find(self.seen_by(client), Equals("doc", doc)))

    def search(self, client, query, limit=3, doc=None, name=None):
        collection = self.seen_by(client)
        [hits] = self.database.search(collection, FIELD, [query], limit, None, doc and {"doc": doc})
        is_live = collection.manifest.state == "live"
        assert is_live or collection.stages(limit) == EXACT
        client.counters.searched(collection.stages(limit).path, None if is_live else "not live")
        return [(hit.id, hit.score, hit.payload) for hit in hits]

    def dump(self):
        with self.shard().engine() as engine:
            records, _ = engine.scroll(edge.ScrollRequest(limit=1000, with_payload=True, with_vector=[FIELD]))
        return {record.id: (record.payload, record.vector) for record in records}

    def drop(self, client):
        self.discard(self.name)

    def discard(self, name):
        self.database.drop(name)
