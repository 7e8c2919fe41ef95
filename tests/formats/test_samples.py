"""What each release stored still opens. The samples were written by `freeze`, running on that release's code."""

import json

import numpy as np
import pytest
from qdrant_client import models as m

from magic_vdb import Calibration, Compressor, ManifestError, Migration
from magic_vdb.calibration import file
from magic_vdb.store import MANIFEST_KEY, Manifest, manifest
from magic_vdb_qdrant import QdrantClient, attach
from tests import data
from tests.formats.freeze import HERE, PAGES
from tests.qdrant.shapes import multi

every_manifest = pytest.mark.parametrize("version", range(1, manifest.VERSION + 1))


def sample(version):
    return json.loads((HERE / f"facets-{version}.json").read_text())


@pytest.mark.parametrize("version", range(1, file.VERSION + 1))
@pytest.mark.parametrize("method", ["fit", "magic"])
def test_a_calibration_opens_compresses_and_keeps_its_fingerprint(version, method):
    calibration = Calibration.load(HERE / f"calibration-{version}.safetensors")
    assert (calibration.model, calibration.dim) == ("made-up", 32)
    assert Calibration.from_bytes(calibration.to_bytes()).fingerprint == calibration.fingerprint
    [facets] = Compressor(calibration, method=method, facets=4).compress(PAGES[:1])
    assert (PAGES[0] @ facets.T).max(1).mean() > 0.8


@every_manifest
def test_a_collection_is_verified_searched_written_and_rolled_back(version):
    stored, client = sample(version), QdrantClient(":memory:")
    stock = client._client.stock
    stock.create_collection("c", multi(32))
    stock.upload_collection("c", np.stack(PAGES), ids=range(3))
    stock.create_collection("c__facets", m.VectorParams(**stored["vectors"]), metadata=stored["metadata"])
    stock.upsert("c__facets", [m.PointStruct(**point) for point in stored["points"]])
    calibration = Calibration.load(HERE / stored["calibration"])
    migration = Migration(client, "c", calibration=calibration)
    assert migration.migrate().repaired == []

    attach(client, Compressor(calibration), rerank=1)
    client.upload_collection("c", [new := data.page(9, dim=32)], ids=[9])
    found = [client.query_points("c", data.query(page), limit=1).points[0].id for page in (PAGES[1], new)]
    assert (found, client.counters.searches_fell_back) == ([1, 9], 0)
    migration.rollback()
    assert migration.cutover().pages == 4


@every_manifest
def test_a_manifest_keeps_its_meaning(version):
    opened = Manifest.parse(sample(version)["metadata"][MANIFEST_KEY], "c")
    assert Manifest.parse(opened.text(), "c") == opened.but(version=manifest.VERSION)
    assert (str(opened.storage), bool(opened.compressor.method.lift)) == (("float32", False), ("float16", True))[
        version > 2
    ]


def test_a_newer_manifest_is_refused():
    with pytest.raises(ManifestError, match="upgrade magic-vdb"):
        Manifest.parse(json.dumps({"version": manifest.VERSION + 1}), "c")
