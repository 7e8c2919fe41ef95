import logging
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import qdrant_client
import torch
from qdrant_client import models as m
from qdrant_client.conversions.conversion import RestToGrpc

import magic_vdb_qdrant
from magic_vdb import Compressor, Migration, PageError
from tests import data
from tests.qdrant.conftest import REMOTE, mended_stock, on
from tests.qdrant.shapes import assert_faceted, dump, filled, multi, points, where
from tests.rigs.qdrant.engine import Refused

PAGES = [data.page(seed) for seed in range(5)]
IDS = list(range(5))
WRITES = {
    "structs": lambda c: c.upsert("c", points(PAGES)),
    "batch": lambda c: c.upsert("c", m.Batch(ids=IDS, vectors=[page.tolist() for page in PAGES])),
    "dicts": lambda c: c.upsert("c", [{"id": i, "vector": page.tolist()} for i, page in enumerate(PAGES)]),
    "grpc structs": lambda c: c.upsert("c", [RestToGrpc.convert_point_struct(p) for p in points(PAGES)]),
    "upload_points": lambda c: c.upload_points("c", iter(points(PAGES)), batch_size=2, parallel=2),
    "3-D array": lambda c: c.upload_collection("c", np.stack(PAGES), ids=IDS),
    "tensor": lambda c: c.upload_collection("c", torch.tensor(np.stack(PAGES), requires_grad=True), ids=IDS),
    "generator": lambda c: c.upload_collection("c", iter(PAGES), ids=iter(IDS), payload=({"n": i} for i in IDS)),
    "operations": lambda c: c.batch_update_points("c", [m.UpsertOperation(upsert=m.PointsList(points=points(PAGES)))]),
}


@pytest.mark.parametrize("write", WRITES)
def test_every_write_path_stores_the_page_and_its_facets(site, calibration, write):
    compressor = Compressor(calibration, method="magic")
    client = site.hooked(compressor)
    client.create_collection("c", multi())
    WRITES[write](client)

    stored = dump(site.stock, "c")
    for index, expected in enumerate(compressor.compress(PAGES)):
        np.testing.assert_allclose(stored[index][1][""], PAGES[index], atol=1e-6)
        np.testing.assert_allclose(stored[index][1]["__facets"], expected, atol=1e-3)
    assert_faceted(site.stock)


def test_an_upload_without_ids_makes_them_up(site):
    client = site.hooked()
    client.create_collection("c", multi())
    client.upload_collection("c", data.pages(5))
    assert len(dump(site.stock, "c")) == 5
    assert_faceted(site.stock)


@on("local")
def test_an_upload_whose_ids_run_out_is_an_error(site):
    client = site.hooked()
    client.create_collection("c", multi())
    with pytest.raises(PageError, match="page 2 of the upload has no id"):
        client.upload_collection("c", iter(PAGES), ids=[1, 2])


def test_a_bad_page_stops_its_whole_batch_and_is_logged(site, caplog):
    client = site.hooked()
    client.create_collection("c", multi())
    good, bad = points(PAGES[:2]), m.PointStruct(id=77, vector=np.zeros((3, data.DIM)))
    operations = [m.UpsertOperation(upsert=m.PointsList(points=some)) for some in (good, [bad])]
    for write in (lambda: client.upsert("c", [*good, bad]), lambda: client.batch_update_points("c", operations)):
        caplog.clear()
        with pytest.raises(PageError, match="page 77 has only zeros"):
            write()
        assert [r.levelno for r in caplog.records if "page 77" in r.message] == [logging.ERROR]
    assert dump(site.stock, "c") == {}


def test_updating_a_missing_id_raises_and_what_was_applied_has_its_facets(site):
    client = site.hooked()
    filled(client, 3)
    updates = [m.PointVectors(id=key, vector=data.page(50 + key)) for key in (1, 99)]
    with pytest.raises(Exception, match="99"):
        client.update_vectors("c", updates)
    with pytest.raises(Exception, match="99"):
        client.set_payload("c", {"x": 1}, [1, 99])
    assert_faceted(site.stock)


@on("local", "grpc")
def test_a_payload_change_compresses_nothing(site, monkeypatch):
    client = site.hooked()
    filled(client, 4)
    monkeypatch.delattr(Compressor, "compress")
    client.overwrite_payload("c", {"a.b": 1, "a": {"b": 2}}, [0, 1])
    client.set_payload("c", {"c": True}, [1], key="a")
    client.clear_payload("c", [0])
    client.delete_payload("c", ["n"], m.Filter())
    assert_faceted(site.stock)


@on("grpc")
def test_threads_racing_on_the_same_ids_converge(site):
    client = site.hooked()
    client.create_collection("c", multi())

    def work(seed):
        key = seed % 3
        if seed % 5 == 0:
            client.delete("c", [key])
        elif seed % 5 == 1:
            client.overwrite_payload("c", {"by": seed}, m.Filter(must=[m.HasIdCondition(has_id=[key])]))
        else:
            client.upsert("c", [m.PointStruct(id=key, vector=data.page(seed), payload={"seed": seed})])

    with ThreadPoolExecutor(8) as pool:
        for start in range(0, 120, 12):
            list(pool.map(work, range(start, start + 12)))
            assert_faceted(site.stock)


@on(*REMOTE)
def test_an_upload_retries_a_passing_fault(site):
    client, faults = site.hooked(), [Refused(503, "unavailable")] * 2
    client.create_collection("c", multi())

    def fail(method, name):
        if method == "upsert" and faults:
            raise faults.pop()

    site.engine.before = fail
    client.upload_points("c", points(PAGES))
    assert len(dump(site.stock, "c")) == 5
    assert_faceted(site.stock)


@on("local", *REMOTE)
@mended_stock
def test_a_uuid_is_the_same_page_however_it_is_spelled(site):
    client, key = site.hooked(), uuid.UUID(int=2**100 + 10)
    client.create_collection("c", multi())
    client.upsert("c", [m.PointStruct(id=key.hex.upper(), vector=PAGES[0])])
    client.set_payload("c", {"n": 1}, [key])
    assert dump(site.stock, "c")[str(key)][0] == {"n": 1}
    assert_faceted(site.stock)
    client.delete("c", [key.hex])
    assert dump(site.stock, "c") == {}


@on(*REMOTE, "async-grpc")
def test_shard_keys_pass_through(site):
    client = site.hooked(rerank=3)
    client.create_collection("c", multi(), sharding_method=m.ShardingMethod.CUSTOM)
    pages = data.pages(20)
    for key, some in (("a", points(pages)[:10]), ("b", points(pages)[10:])):
        client.create_shard_key("c", key)
        client.upsert("c", some, shard_key_selector=key)
    client.update_vectors("c", [m.PointVectors(id=11, vector=pages[0])], shard_key_selector="b")
    client.delete("c", m.FilterSelector(filter=where("doc", 2), shard_key="a"))
    client.overwrite_payload("c", {"n": None}, where("n", 13))
    assert site.stock.count("c", shard_key_selector="a").count == 8
    assert_faceted(site.stock)

    hits = client.query_points("c", data.query(pages[0]), shard_key_selector="b", limit=3).points
    assert (hits[0].id, hits[0].shard_key) == (11, "b")
    assert len(hits) == 3
    client.delete_shard_key("c", "b")
    assert_faceted(site.stock)


@on("local")
@pytest.mark.parametrize("source_mode", ["stock", "kept", "alone"])
@mended_stock
def test_the_stock_migrate_arrives_compressed_once(site, calibration, source_mode):
    source = qdrant_client.QdrantClient(":memory:")
    if source_mode != "stock":
        magic_vdb_qdrant.attach(source, Compressor(calibration), keep_originals=source_mode == "kept")
    filled(source, 6)
    source.migrate(site.hooked())
    if source_mode == "alone":
        assert dump(site.stock, "c") == dump(source, "c")
    else:
        assert len(dump(site.stock, "c")) == 6
        assert_faceted(site.stock)


@on("grpc")
@pytest.mark.parametrize("datatype", [None, *(kind for kind in m.Datatype if kind in ("float16", "turbo8"))], ids=str)
def test_the_engines_rounding_is_not_taken_for_a_change(site, datatype):
    client = site.hooked()
    client.create_collection("c", multi(datatype=datatype))
    client.upsert("c", points([3 * page for page in (*PAGES, data.page(9, rows=3000))]))
    assert Migration(site.stock, "c").verify().ok


@on("local", "grpc")
def test_an_upload_from_a_generator_loses_no_page_when_the_collection_changes_under_it(site):
    client = site.hooked()
    client.create_collection("c", multi())

    def pages():
        for index, page in enumerate(data.pages(9)):
            if index == 4:
                Migration(site.stock, "c", keep=0.5).migrate(rebuild=True)
            yield page

    client.upload_collection("c", pages(), ids=range(9), batch_size=3, wait=True)
    assert sorted(dump(site.stock, "c")) == list(range(9))
    assert_faceted(site.stock, keep=0.5)


@on("local", "grpc")
def test_a_point_that_a_stock_client_read_with_our_vectors_is_derived_again(site):
    filled(client := site.hooked(), 2)
    [record] = site.stock.retrieve("c", [0], with_vectors=True)
    client.upsert("c", [m.PointStruct(id=0, vector=record.vector | {"": data.page(9).tolist()})])
    assert_faceted(site.stock)
