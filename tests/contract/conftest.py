"""`site` is each store in turn. A kind is ENGINE-LAYOUT-OR-TRANSPORT, and may end in -async."""

from contextlib import ExitStack, closing

import pytest
from milvus_lite.adapter.grpc.servicer import MilvusServicer
from milvus_lite.server_manager import server_manager_instance

from tests.contract import edge_site, milvus_sites, sites
from tests.rigs import milvus_double
from tests.rigs import qdrant as qdrant_rig

GATED = ["rig-grpc", "gated-rows", "double-rows", "double-structs"]
"""Ours, where a test can fail any call. `gated` is Lite behind such a gate."""
DOCKER = ["docker-qdrant", "docker-rows", "docker-structs"]
CLIENTS = ["local-qdrant", "rig-grpc", "lite-rows", "old-rows", "double-rows", "double-structs", *DOCKER]
"""Those that have a drop-in client, and aliases."""
SYNC = ["edge", *CLIENTS]
EVERY = [*SYNC, "rig-rest-async", "lite-rows-async", "double-structs-async"]


@pytest.fixture(params=EVERY)
def site(request, tmp_path):
    if request.param == "edge":
        with closing(edge_site.Edge(tmp_path)) as site:
            yield site
        return
    engine, variant, *is_async = request.param.split("-")
    with ExitStack() as stack:
        gate = None
        if engine == "rig":
            gate = stack.enter_context(closing(qdrant_rig.Engine(tmp_path)))
            place = stack.enter_context(qdrant_rig.serve(gate)) | {"prefer_grpc": variant == "grpc", "timeout": 60}
        elif engine in ("double", "gated"):
            servicer = milvus_double.Double if engine == "double" else MilvusServicer
            gate = stack.enter_context(milvus_double.serve(tmp_path, servicer))
            place = gate.uri
        elif engine == "local":
            place = {"path": str(tmp_path), "force_disable_check_same_thread": True}
        elif engine == "lite":
            place = str(tmp_path / "pages.db")
            stack.callback(server_manager_instance.release_server, place)
        elif engine == "old":
            place = request.getfixturevalue("old_milvus").uri
        elif variant == "qdrant":
            place = {"url": request.getfixturevalue("docker_qdrant"), "timeout": 60}
        else:
            place = request.getfixturevalue("docker_milvus")
        kind = {"rows": milvus_sites.MilvusRows, "structs": milvus_sites.MilvusStructs}.get(variant, sites.Qdrant)
        with closing(kind(place, bool(is_async))) as site:
            site.gate = gate
            yield site


def on(*kinds):
    return pytest.mark.parametrize("site", kinds, indirect=True)
