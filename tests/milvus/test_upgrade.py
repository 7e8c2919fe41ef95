"""Collections that the last release wrote open whole, and `migrate` upgrades them."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from magic_vdb import Calibration, Compressor, MigrationError
from magic_vdb.scoring import maxsim
from magic_vdb_milvus import EmbeddingList
from tests import data
from tests.contract.conftest import on
from tests.contract.test_hook import assert_best
from tests.rigs.namespace import ROOT

LAST_RELEASE = "b19121d"
PAGES = dict(enumerate(data.pages(12)))


@pytest.fixture(scope="module")
def last_release(tmp_path_factory):
    archive = subprocess.run(["git", "archive", LAST_RELEASE, "magic_vdb", "connectors"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("the last release is not in this checkout's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder := tmp_path_factory.mktemp("release"), filter="data")
    return folder


def write_with(release, site, variants):
    """A collection for each variant. Returns the calibration's file."""
    path = os.pathsep.join(map(str, [release, release / "connectors", ROOT / "tests"]))
    script, layout = Path(__file__).with_name("last_release.py"), "rows" if site.options else "structs"
    command = [sys.executable, script, site.uri, site.name, layout, release / "calibration", *variants]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, cwd=release, check=True)
    return release / "calibration"


@on("gated-rows", "double-rows", "double-structs", "old-rows")
def test_every_kind_of_collection(site, last_release):
    kept, alone = ["live", "parked", "hnsw"], ["alone", "finalized"]
    if site.options:
        kept, alone = [*kept, "int8"], [*alone, "alone_int8", *["alone_pq"] * (site.gate is None)]
    saved = write_with(last_release, site, [*kept, *alone])
    calibration, first = Calibration.load(saved), site.name
    try:
        for variant in [*kept, *alone]:
            site.name = f"{first}_{variant}"
            compressor = Compressor(calibration, method=site.collection().manifest.compressor.method, keep=0.3)
            earlier = site.facets()
            assert_one_scale(earlier.values(), compressor.compress(PAGES[key] for key in earlier))
            (upgrades if variant in kept else opens_unchanged)(site, compressor, earlier)
    finally:
        site.name = first
    assert site.backend.table(f"{first}_reads").name == f"{first}_parked"


def assert_one_scale(earlier, today):
    """Today's `fit` starts from other patches, so its facets differ. Neither kind may be favoured in a search."""
    queries = data.queries(list(PAGES.values()), 60)
    assert maxsim(queries, today).mean() == pytest.approx(maxsim(queries, list(earlier)).mean(), rel=0.02)


def upgrades(site, compressor, earlier):
    client, query, migration = site.hooked(), data.query(PAGES[4]), site.migration()
    assert migration.status().state == "outdated"
    assert_best(site.search(client, query), query, PAGES)
    assert_best(site.search(site.hooked(rerank=False), query), query, site.facets())
    assert (client.counters.searches_fell_back, client.counters.pages_compressed) == (0, 0)
    site.put(client, {20: data.page(20)})
    site.delete(client, [0])
    pages = {key: data.page(20) if key == 20 else PAGES[key] for key in [*range(1, 12), 20]}
    site.assert_holds(pages, compressor, earlier)
    with pytest.raises(MigrationError, match="run `magic-vdb migrate`"):
        migration.verify()

    before, storage = site.dump(), site.collection().manifest.storage
    migration.migrate()
    status = migration.status()
    assert (status.state, status.parked) == ("live", site.name.endswith("parked"))
    assert (site.dump(), site.collection().manifest.storage) == (before, storage)
    assert site.store().count(site.store().facets) == len(pages)
    site.assert_holds(pages, compressor)
    assert_best(site.search(site.hooked(), query, doc="d1"), query, {k: p for k, p in pages.items() if k % 3 == 1})
    migration.remove()
    assert site.names() == [""]
    assert [index["index_type"] for index in site.placement()] == ["FLAT" if site.options else "HNSW"]


def opens_unchanged(site, compressor, earlier):
    client, query = site.hooked(), data.query(PAGES[4])
    assert site.migration().status().state == "facets_alone"
    site.put(client, {20: data.page(20)})
    site.delete(client, [0])
    site.assert_holds({key: page for key, page in PAGES.items() if key} | {20: data.page(20)}, compressor, earlier)
    assert_best(site.search(client, query), query, site.facets())
    asked = query if site.store().facets.many_rows else [EmbeddingList(query)]
    metric = "COSINE" if site.store().facets.many_rows else "MAX_SIM_COSINE"
    hits = client.search(site.name, asked, limit=1, output_fields=["doc_id"], search_params={"metric_type": metric})
    assert 4 in [found[0]["entity"]["doc_id"] for found in hits]
    with pytest.raises(MigrationError, match="facets alone"):
        site.migration().migrate()
