"""A database and a layout, driven through its own client in the same few words."""

import asyncio
import copy
import uuid

import numpy as np
import qdrant_client
from qdrant_client import models as m

import magic_vdb_qdrant
from magic_vdb import Migration
from magic_vdb.connector.collection import Collection
from magic_vdb.connector.database import open_database
from tests import data
from tests.awaited import Awaited
from tests.qdrant import shapes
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
        self.database = open_database(self.stock)

    def opened(self, client, is_async=False):
        self.clients.append(Awaited(client, self.runner) if is_async else client)
        return self.clients[-1]

    def filled(self, client, count=12, **settings):
        pages = dict(enumerate(data.pages(count)))
        self.create(client, **settings)
        self.put(client, pages)
        return pages

    def names(self):
        return sorted(name.removeprefix(self.name) for name in self.database.names() if name.startswith(self.name))

    def collection(self):
        found = self.database.describe(self.name)
        return Collection(found, found.manifest)

    def stored(self):
        collection = self.collection()
        spans = self.database.spans(collection, 100)
        return {page.id: page for span in spans for page in self.database.read(collection, span, vectors=True)}

    def originals(self):
        return {key: rows for key, page in self.stored().items() for rows in page.vectors.values()}

    def facets(self):
        return {key: made.facets for key, page in self.stored().items() for made in page.derived.values()}

    def assert_holds(self, pages, compressor=None, earlier=None):
        """The facets are those of exactly these pages, and agree with the originals.

        They are by the collection's own compressor unless one is given, except for `earlier` facets that must stay.
        """
        compressor = compressor or self.collection().compressor(self.database)
        facets, deriver = self.facets(), self.collection().deriver(self.database)
        assert facets.keys() == pages.keys()
        for key, expected in zip(pages, compressor.compress(pages.values()), strict=True):
            np.testing.assert_allclose(facets[key], (earlier or {}).get(key, expected), atol=2e-3)
        assert {key: kind for key, page in self.stored().items() if (kind := deriver.difference(page))} == {}

    def idle(self):
        """Let an async client's loop run for a moment, as it would in a server."""
        if self.runner:
            self.runner.run(asyncio.sleep(0.02))

    def migration(self, **settings):
        return Migration(self.stock, self.name, **self.options | settings)

    def reset(self):
        if self.gate:
            self.gate.before = self.gate.after = lambda *_: None
        for name in self.database.names():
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
    WRITES += ("update_vectors", "delete_vectors", "create_vector_name", "delete_vector_name")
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
            m.PointStruct.model_construct(id=key, vector={"": page.tolist()}, payload={"doc": doc or f"d{key % 3}"})
            for key, page in pages.items()
        ]
        client.upsert(name or self.name, points)

    overwrite = put

    def put_hinted(self, client, pages):
        points = [
            m.PointStruct(id=key, vector={"": page.vectors}, payload=page.payload()) for key, page in pages.items()
        ]
        client.upsert(self.name, points)

    def optimize(self):
        if self.gate:
            self.gate.optimize()

    def alias(self, alias):
        create = m.CreateAlias(collection_name=self.name, alias_name=alias)
        self.stock.update_collection_aliases([m.CreateAliasOperation(create_alias=create)])

    def placement(self):
        params = self.stock.get_collection(self.name).config.params.vectors
        params = params[""] if isinstance(params, dict) else params
        return bool(params.on_disk), params.hnsw_config.m if params.hnsw_config else 16

    def delete(self, client, ids):
        client.delete(self.name, list(ids))

    def delete_doc(self, client, doc):
        client.delete(self.name, shapes.where("doc", doc))

    def search(self, client, query, limit=3, doc=None, name=None):
        condition = doc and shapes.where("doc", doc)
        hits = client.query_points(name or self.name, query, limit=limit, query_filter=condition).points
        return [(hit.id, hit.score, hit.payload) for hit in hits]

    def dump(self):
        return {
            key: (payload, vectors.get("")) for key, (payload, vectors) in shapes.dump(self.stock, self.name).items()
        }

    def drop(self, client):
        client.delete_collection(self.name)

    def discard(self, name):
        self.stock.delete_collection(name)
