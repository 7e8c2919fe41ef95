"""`site` is one Qdrant, reached in one way, with a stock client and any number of hooked ones."""

import asyncio
import copy

import pytest
import qdrant_client

import magic_vdb_qdrant
from magic_vdb_qdrant import compat
from tests.awaited import Awaited
from tests.rigs import qdrant as rig

REMOTE = ["grpc", "rest"]
EVERY = ["local", *REMOTE, "async-local", "async-grpc", "async-rest"]


class Site:
    def __init__(self, kind, engine, address):
        self.engine = engine
        self.local = kind.endswith("local")
        self.address = (
            {"location": ":memory:"} if self.local else address | {"prefer_grpc": kind.endswith("grpc"), "timeout": 60}
        )
        self.runner = asyncio.Runner() if kind.startswith("async") else None
        self.class_name = "AsyncQdrantClient" if self.runner else "QdrantClient"
        self._stock = getattr(qdrant_client, self.class_name)(**self.address)
        self._clients = []
        self.stock = self._opened(self._stock)

    def hooked(self, compressor=None, **options):
        if self.local:  # One store has one backend.
            return self._opened(magic_vdb_qdrant.attach(copy.copy(self._stock), compressor, **options))
        client = getattr(magic_vdb_qdrant, self.class_name)(**self.address, compressor=compressor, **options)
        return self._opened(client)

    def _opened(self, client):
        self._clients.append(Awaited(client, self.runner) if self.runner else client)
        return self._clients[-1]

    def close(self):
        for client in self._clients:
            client.close()
        if self.runner:
            self.runner.close()


@pytest.fixture(params=EVERY)
def site(request, tmp_path):
    engine = rig.Engine(tmp_path)
    with rig.serve(engine) as address:
        site = Site(request.param, engine, address)
        yield site
        site.close()
    engine.close()


mended_stock = pytest.mark.skipif(compat.VERSION < (1, 20), reason="the stock client, which judges this, has faults")


def on(*kinds):
    return pytest.mark.parametrize("site", kinds, indirect=True)
