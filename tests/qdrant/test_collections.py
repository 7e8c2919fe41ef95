import asyncio
import copy
import inspect
import json
import pickle
import subprocess
import sys
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
import qdrant_client
from qdrant_client import models as m
from qdrant_client.local.qdrant_local import QdrantLocal

from magic_vdb import Calibration, Compressor, ManifestError, SettingsError
from magic_vdb_qdrant import AsyncQdrantClient, QdrantClient, attach
from magic_vdb_qdrant.hook import HANDLERS
from tests import data
from tests.qdrant.conftest import REMOTE, on
from tests.qdrant.shapes import assert_faceted, dense, dump, filled, multi, points
from tests.rigs.qdrant.engine import Refused


def alias(name, target):
    return m.CreateAliasOperation(create_alias=m.CreateAlias(alias_name=name, collection_name=target))


def names(client):
    return [name for name in ("c", "c__facets", "c__calibration") if client.collection_exists(name)]


def edit_manifest(stock, **changes):
    manifest = json.loads(stock.get_collection("c").config.metadata["magic_vdb"])
    stock.update_collection("c", metadata={"magic_vdb": json.dumps(manifest | changes)})


@on("local")
@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        (multi(distance=m.Distance.EUCLID), "euclid metric"),
        (multi(distance=m.Distance.MANHATTAN), "manhattan metric"),
        (multi(dim=64), "dimension 64, but the calibration has 48"),
        (multi(datatype=m.Datatype.UINT8), "uint8"),
    ],
)
def test_what_cannot_be_compressed_is_refused_before_anything_is_made(site, calibration, vectors, message):
    with pytest.raises(SettingsError, match=message):
        site.hooked(Compressor(calibration)).create_collection("c", vectors)
    assert names(site.stock) == []


def test_an_existing_collection_passes_through_and_the_log_says_so_once(site, caplog):
    pages = filled(site.stock, 3)
    client = site.hooked()
    client.upsert("c", points(pages))
    client.upload_points("c", points(pages), wait=True)
    assert client.query_points("c", data.query(pages[2])).points[0].id == 2
    assert names(site.stock) == ["c"]
    assert caplog.text.count("magic-vdb migrate") == 1


def test_a_dense_collection_and_a_missing_one_pass_through(site, caplog):
    client = site.hooked()
    with pytest.raises(Exception, match=r"(?i)not.found"):
        client.query_points("c", [1.0, 0, 0, 0])
    client.create_collection("c", dense())
    client.upsert("c", [m.PointStruct(id=1, vector=[1, 0, 0, 0])])
    assert client.query_points("c", [1.0, 0, 0, 0]).points[0].id == 1
    assert (names(site.stock), caplog.text) == (["c"], "")


def test_another_client_adopts_the_stored_settings_and_calibration(site, calibration):
    compressor = Compressor(calibration, facets=3, method="fit")
    site.hooked(compressor).create_collection("c", multi(distance=m.Distance.DOT))
    site.hooked(Compressor(keep=0.5)).upsert("c", points([data.page(1)]))
    np.testing.assert_allclose(
        dump(site.stock, "c")[0][1]["__facets"], compressor.compress([data.page(1)])[0], atol=1e-3
    )


@on("local")
@pytest.mark.parametrize(("model", "dim", "message"), [("other", 48, "model 'made-up'"), ("made-up", 64, "dimension")])
def test_another_model_or_dimension_is_refused_before_any_write(site, calibration, model, dim, message):
    site.hooked(Compressor(calibration)).create_collection("c", multi())
    pages = data.pages(3, dim=dim)
    other = Calibration.build(data.queries(pages, 20), pages, model=model)
    with pytest.raises(ManifestError, match=message):
        site.hooked(Compressor(other)).upsert("c", points(pages))
    assert dump(site.stock, "c") == {}


@on("local")
def test_a_lost_calibration_stops_writes_but_not_searches(site, calibration):
    pages = filled(site.hooked(Compressor(calibration, method="magic")), 3)
    site.stock.delete_collection("c__calibration")
    client = site.hooked()
    with pytest.raises(ManifestError, match="missing from 'c__calibration'"):
        client.update_vectors("c", [m.PointVectors(id=0, vector=pages[1])])
    assert client.query_points("c", data.query(pages[0])).points[0].id == 0
    assert_faceted(site.stock)


@on("local")
@pytest.mark.parametrize(("change", "message"), [({"version": 99}, "upgrade magic-vdb"), ({"fields": 3}, "damaged")])
def test_an_unreadable_manifest_is_refused(site, change, message):
    filled(site.hooked(), 1)
    edit_manifest(site.stock, **change)
    with pytest.raises(ManifestError, match=message):
        site.hooked().upsert("c", points(data.pages(1)))


@on("local")
def test_deleting_compressed_fields_takes_their_facets_with_them(site):
    client, page = site.hooked(fields=["a", "b"]), data.page(0)
    client.create_collection("c", {"a": multi(), "b": multi(), "dense": dense()})
    client.upsert("c", [m.PointStruct(id=0, vector={"a": page, "b": page})])
    client.delete_vector_name("c", "a")
    client.upsert("c", [m.PointStruct(id=0, vector={"b": page})])
    assert_faceted(site.stock, fields=["b"])
    client.delete_vector_name("c", "b")
    assert names(site.stock) == ["c"]


def test_a_folder_reopens_with_no_compressor(tmp_path, calibration):
    client = QdrantClient(path=str(tmp_path), compressor=Compressor(calibration, keep=0.2, method="fit"))
    filled(client, 3)
    client.close()
    client = QdrantClient(path=str(tmp_path))
    client.upsert("c", points(data.pages(5)))
    assert_faceted(client._client.stock, keep=0.2)
    client.close()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda client: pickle.loads(pickle.dumps(client))])
def test_an_in_memory_client_can_be_copied(duplicate):
    client = QdrantClient(":memory:")
    filled(client, 2)
    twin = duplicate(client)
    twin.upsert("c", points(data.pages(4)))
    assert [c.count("c").count for c in (client, twin)] == [2, 4]


def test_hooked_clients_pass_for_stock_ones_and_attach_twice_hooks_once():
    client = attach(QdrantClient(":memory:"), Compressor(keep=0.5), keep_originals=False)
    assert isinstance(client, qdrant_client.QdrantClient)
    assert isinstance(client._client, QdrantLocal)
    assert type(client._client.stock) is QdrantLocal
    filled(client, 1)
    assert len(dump(client, "c")[0][1][""]) == 20


@pytest.mark.parametrize("options", [{"rerank": 0}, {"rerank": 1.5}, {"compressor": "ward"}, {"fields": 3}])
def test_bad_options_are_named(options):
    with pytest.raises(SettingsError, match=next(iter(options))):
        QdrantClient(":memory:", **options)


def test_the_async_client_compresses_off_the_event_loop(monkeypatch):
    threads, compress = [], Compressor.compress
    monkeypatch.setattr(Compressor, "compress", lambda *a: threads.append(threading.current_thread()) or compress(*a))

    async def main():
        client = AsyncQdrantClient(":memory:")
        await client.create_collection("c", multi())
        await asyncio.gather(*(client.upsert("c", [point]) for point in points(data.pages(100))))
        return (await client.count("c")).count

    assert asyncio.run(main()) == 100
    assert threading.main_thread() not in threads


def test_every_public_method_of_the_stock_client_has_been_considered():
    """When this fails, the client has gained a method. If it writes points or vectors, it needs a handler."""
    untouched = """
        close cluster_status cluster_telemetry collection_cluster_info collection_exists create_full_snapshot
        create_shard_snapshot create_snapshot delete_full_snapshot delete_shard_snapshot delete_snapshot
        get_aliases get_collection_aliases get_collections get_embedding_size get_optimizations
        get_shared_indexing info list_full_snapshots list_shard_keys list_shard_snapshots list_snapshots migrate
        recover_current_peer recover_shard_snapshot recover_snapshot remove_peer search_matrix_offsets
        search_matrix_pairs update_shared_indexing cluster_collection_update create_payload_index
        delete_payload_index create_shard_key delete_shard_key
        add query query_batch set_model set_sparse_model get_vector_field_name get_sparse_vector_field_name
        get_fastembed_vector_params get_fastembed_sparse_vector_params
    """
    public = {name for name, _ in inspect.getmembers(qdrant_client.QdrantClient, inspect.isfunction) if name[0] != "_"}
    assert public - set(untouched.split()) == set(HANDLERS)


def test_a_collection_is_created_recreated_and_deleted_with_its_calibration(site, calibration):
    client = site.hooked(Compressor(calibration, method="magic"))
    filled(client, 3)
    assert names(site.stock) == ["c", "c__calibration"]
    vectors = site.stock.get_collection("c").config.params.vectors
    assert vectors[""] == multi(on_disk=True, hnsw_config=m.HnswConfigDiff(m=0))
    assert vectors["__facets"].distance == vectors["__summary"].distance == m.Distance.DOT

    with pytest.raises(Exception, match="already exists"):
        client.create_collection("c", multi())
    with pytest.raises(SettingsError):
        client.recreate_collection("c", multi(dim=64))
    assert len(dump(site.stock, "c")) == 3

    client.recreate_collection("c", multi(on_disk=False))
    assert dump(site.stock, "c") == {}
    assert client.get_collection("c").config.params.vectors.on_disk is False
    client.delete_collection("c")
    assert names(site.stock) == []


def test_a_hooked_program_sees_its_own_schema_and_vectors(site):
    client, declared = site.hooked(), multi(on_disk=True, hnsw_config=m.HnswConfigDiff(m=8))
    for owner, name in ((client, "c"), (site.stock, "stock")):
        owner.create_collection(name, declared, metadata={"owner": "search"})
        owner.upsert(name, points(data.pages(3)))
    query = data.query(data.page(0))

    def seen(owner, name):
        config, request = owner.get_collection(name).config, m.QueryRequest(query=query.tolist(), with_vector=True)
        records = [
            *owner.retrieve(name, [0], with_vectors=True),
            *owner.scroll(name, with_vectors=True)[0],
            *owner.query_points(name, query, with_vectors=True).points,
            *owner.query_batch_points(name, [request])[0].points,
            *owner.query_points_groups(name, "doc", query, with_vectors=True).groups[0].hits,
        ]
        return config.params.vectors, config.metadata, [(r.id, r.payload, np.shape(r.vector)) for r in records]

    assert seen(client, "c") == seen(site.stock, "stock")
    assert "__facets" in site.stock.get_collection("c").config.params.vectors


@on("local")
def test_names_that_are_the_users_are_left_alone(site, calibration):
    client = site.hooked(Compressor(calibration, method="fit"), fields="page")
    with pytest.raises(SettingsError, match="a vector of its own named 'page__facets'"):
        client.create_collection("c", {"page": multi(), "page__facets": multi()})
    for name in ("c__facets", "c__calibration"):
        site.stock.create_collection(name, dense())
    with pytest.raises(ManifestError, match="another collection has"):
        client.create_collection("c", {"page": multi()})
    site.stock.create_collection("c", multi())
    client.delete_collection("c")
    assert names(site.stock) == ["c__facets", "c__calibration"]


@on("local")
def test_a_misspelled_field_is_refused_or_logged(site, caplog):
    with pytest.raises(SettingsError, match=r"fields must be among \['a'\].*got \['typo'\]"):
        site.hooked(fields=["a", "typo"]).create_collection("c", {"a": multi()})
    with pytest.raises(SettingsError, match="fields="):
        site.hooked(keep_originals=False).create_collection("c", {"a": multi(), "b": multi()})
    site.hooked(fields="orignal").create_collection("c", {"original": multi()})
    assert "fields= names none of ['original']" in caplog.text


@on("grpc")
@pytest.mark.parametrize("state", ["building", "rolled_back"])
def test_until_the_facets_are_live_they_are_written_but_not_searched(site, state):
    pages = filled(site.hooked(), 15)
    edit_manifest(site.stock, state=state)
    (client := site.hooked(rerank=1)).upsert("c", points(data.pages(18)))
    assert_faceted(site.stock)
    assert client.query_points("c", data.query(pages[2]), limit=1).points[0].id == 2
    assert (site.engine.last_request.prefetch, client.counters.fallbacks) == (None, {f"the facets are {state}": 1})


@pytest.mark.parametrize("wait", [True, False])
def test_a_write_follows_a_moved_alias_at_once(site, wait):
    client = site.hooked()
    client.create_collection("c", multi())
    site.hooked(Compressor(keep=0.5)).create_collection("d", multi())
    client.update_collection_aliases([alias("live", "c")])
    client.upsert("live", points(data.pages(3)))
    site.stock.update_collection_aliases([alias("live", "d")])
    client.upsert("live", points(data.pages(2)), wait=wait)
    client.delete_collection("live")
    assert [len(dump(site.stock, name)) for name in "cd"] == [3, 2]
    assert_faceted(site.stock, "d", keep=0.5)


@on("grpc", "rest")
def test_a_search_follows_an_alias_to_a_collection_with_another_summary(site, learned):
    pages = data.pages(400)
    other = Calibration.build(data.queries(pages[:150], 200), pages[:150], seed=1)
    other = replace(other, reach=learned.reach)
    for name, calibration in (("c", learned), ("d", other)):
        filled(site.hooked(Compressor(calibration)), 400, name)
    client = site.hooked()
    for name in "cd":
        site.stock.update_collection_aliases([alias("live", name)])
        found = [client.query_points("live", data.query(page), limit=1).points[0].id for page in pages[:4]]
        assert found == [0, 1, 2, 3]
    assert all(path.startswith("summary") for path in client.counters.paths)


def test_a_collection_that_a_stock_client_recreates_is_right_at_once(site):
    filled(client := site.hooked(rerank=2), 15)
    client.query_points("c", data.query(data.page(0)))
    site.stock.delete_collection("c")
    site.stock.create_collection("c", multi())
    site.stock.upsert("c", points(pages := data.pages(30)[15:]))
    assert client.query_points("c", data.query(pages[4]), limit=1).points[0].id == 4
    client.upsert("c", points(pages[:1]))


@on(*REMOTE)
@pytest.mark.parametrize("keep_originals", [True, False])
def test_a_manifest_that_is_slow_to_appear(site, keep_originals):
    site.engine.metadata_lag = 0.3
    filled(site.hooked(keep_originals=keep_originals), 2)
    site.hooked().upsert("c", points(data.pages(3))[2:])
    assert site.hooked().query_points("c", data.query(data.page(2))).points[0].id == 2
    time.sleep(0.3)
    shapes = [len(vectors.get("__facets", vectors[""])) for _, vectors in dump(site.stock, "c").values()]
    assert shapes[:2] == [4, 5]
    assert keep_originals or shapes[2] == 5


@on(*REMOTE)
def test_a_token_for_one_collection_writes_and_searches(site, learned, caplog):
    compressor = Compressor(learned, method="fit")
    pages = filled(site.hooked(compressor), 400)
    site.engine.scope = "c"
    with_file, without = site.hooked(compressor), site.hooked()
    with_file.upsert("c", [m.PointStruct(id=500, vector=data.page(500))])
    without.upsert("c", [m.PointStruct(id=501, vector=data.page(501))])
    without.update_vectors("c", [m.PointVectors(id=5, vector=data.page(502))])
    assert caplog.text.count("without facets") == 1
    assert ["__facets" in site.stock.retrieve("c", [key], with_vectors=True)[0].vector for key in (500, 501, 5)] == [
        True,
        False,
        False,
    ]
    for client in (with_file, without):
        asked = pages[7], data.page(500), data.page(501), data.page(502)
        assert [client.query_points("c", data.query(page), limit=1).points[0].id for page in asked] == [7, 500, 501, 5]
    assert (with_file.counters.fallbacks, without.counters.fallbacks) == ({}, {"calibration out of reach": 4})


@on(*REMOTE)
def test_a_collection_that_cannot_be_described_still_works(site):
    def refuse(method, _):
        if method in ("get_collection", "aliases"):
            raise Refused(403, "Forbidden")

    pages, client = filled(site.stock, 3), site.hooked()
    site.engine.before = refuse
    client.upsert("c", points(pages))
    assert client.query_points("c", data.query(pages[1]), with_vectors=True).points[0].id == 1
    assert client.delete_collection("c")


def test_a_thread_that_outlives_the_main_one_goes_on_writing_and_searching():
    program = """
import threading
from magic_vdb import Compressor, Monitor
from magic_vdb_qdrant import QdrantClient
from tests.qdrant.shapes import filled

def work():
    threading.main_thread().join()
    pages = filled(client := QdrantClient(":memory:", compressor=Compressor(workers=2), monitor=Monitor()), 8)
    print(client.query_points("c", pages[3]).points[0].id)

threading.Thread(target=work).start()
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "3\n"
