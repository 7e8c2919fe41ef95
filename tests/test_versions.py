"""What differs between the clients' versions. `scripts/test-oldest` runs these on the oldest."""

import subprocess
import sys
from contextlib import nullcontext

import pymilvus
import pytest
from milvus_lite.server_manager import server_manager_instance

import magic_vdb_milvus
from magic_vdb import Migration, MissingExtraError
from magic_vdb_milvus import compat as milvus
from magic_vdb_qdrant import compat as qdrant
from tests import data
from tests.contract.milvus_sites import MilvusRows


def needing(least, installed):
    named = ".".join(map(str, least))
    return nullcontext() if installed >= least else pytest.raises(MissingExtraError, match=f"{named} or later")


@pytest.mark.parametrize("is_async", [False, True])
def test_a_hooked_client_writes_and_searches_embedded_milvus(tmp_path, is_async):
    site = MilvusRows(path := str(tmp_path / "pages.db"), is_async)
    pages = site.filled(client := site.hooked())
    assert site.search(client, data.query(pages[4]), 1, "d1")[0][0] == 4
    with needing((2, 6, 1), milvus.VERSION):
        assert Migration(site.stock, site.name).status().state == "live"
    client.close()
    server_manager_instance.release_server(path)


def test_what_an_older_client_lacks_is_named():
    with needing((1, 19), qdrant.VERSION):
        assert qdrant.four_bits() == "turbo4"
    with nullcontext() if hasattr(pymilvus.DataType, "STRUCT") else needing((2, 6, 5), milvus.VERSION):
        assert len(magic_vdb_milvus.EmbeddingList(data.page(0))) == 40


@pytest.mark.parametrize(
    ("pretence", "connector", "message"),
    [
        (
            "import importlib.metadata as m, qdrant_client; m.version = lambda _: '1.17.1'",
            "qdrant",
            "qdrant-client 1.18",
        ),
        ("import pymilvus; pymilvus.__version__ = '2.5.18'", "milvus", "pymilvus 2.6"),
    ],
)
def test_a_client_that_is_too_old_is_refused_on_import(pretence, connector, message):
    done = subprocess.run(
        [sys.executable, "-c", f"{pretence}; import magic_vdb_{connector}"], capture_output=True, text=True
    )
    assert f"MissingExtraError: magic-vdb needs {message} or later" in done.stderr
