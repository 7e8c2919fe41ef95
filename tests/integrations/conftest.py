"""`arguments` open a new store on each database in turn, with a stand-in for the model."""

import zlib

import numpy as np
import pytest
from milvus_lite.server_manager import server_manager_instance

from magic_vdb.connector.database import open_database
from tests import data


class Words:
    """A random vector for each word, so that a text matches the words that it has."""

    name, resolution = "made-up", None

    def encode_pages(self, texts):
        seeds = ([zlib.crc32(word.encode()) for word in text.split() or [""]] for text in texts)
        return [
            data.unit(np.array([np.random.default_rng(s).standard_normal(data.DIM) for s in some])) for some in seeds
        ]

    encode_queries = encode_pages


@pytest.fixture(scope="module", params=["qdrant-edge", "qdrant", "milvus"])
def address(request, tmp_path_factory):
    if request.param == "old-rows":
        yield f"milvus:{request.getfixturevalue('old_milvus').uri}"
    elif request.param.startswith("docker"):
        yield f"{request.param[7:]}:{request.getfixturevalue(request.param.replace('-', '_'))}"
    else:
        yield f"{request.param}:{(path := tmp_path_factory.mktemp('store') / 'pages.db')}"
        server_manager_instance.release_server(str(path))


@pytest.fixture
def arguments(address, calibration):
    yield {"database": address, "collection": "magic_vdb_test_texts", "model": Words(), "calibration": calibration}
    database = open_database(address, create=True)
    database.drop("magic_vdb_test_texts")
    database.close()
