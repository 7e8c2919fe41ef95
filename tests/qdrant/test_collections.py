import asyncio
import copy
import inspect
import itertools
import json
import pickle
import threading

import numpy as np
import pytest
import qdrant_client
from qdrant_client import models as m
from qdrant_client.local.qdrant_local import QdrantLocal

from magic_vdb import Calibration, Compressor, ManifestError, SettingsError
from magic_vdb.store import catalog
from magic_vdb_qdrant import AsyncQdrantClient, QdrantClient, attach
from magic_vdb_qdrant.hook import HANDLERS
from tests import data
from tests.qdrant.conftest import REMOTE, on
from tests.qdrant.shapes import assert_mirrored, dense, dump, filled, multi, points
from tests.rigs.qdrant.engine import Refused


def alias(name, target):
    return m.CreateAliasOperation(create_alias=m.CreateAlias(alias_name=name, collection_name=target))


def names(client):
    return [name for name in ("c", "c__facets", "c__calibration") if client.collection_exists(name)]


def edit_manifest(stock, **changes):
    manifest = json.loads(stock.get_collection("c__facets").config.metadata["magic_vdb"])
    stock.update_collection("c__facets", metadata={"magic_vdb": json.dumps(manifest | changes)})


def test_a_collection_is_created_recreated_and_deleted_with_its_companions(site, calibration):
    client = site.hooked(Compressor(calibration, method="magic"))
    filled(client, 3)
    assert names(site.stock) == ["c", "c__facets", "c__calibration"]
    assert site.stock.get_collection("c").config.params.vectors == multi(on_disk=True)
    assert site.stock.get_collection("c__facets").config.params.vectors.distance == m.Distance.DOT

    with pytest.raises(Exception, match="already exists"):
        client.create_collection("c", multi())
    with pytest.raises(SettingsError):
        client.recreate_collection("c", multi(dim=64))
    assert len(dump(site.stock, "c__facets")) == 3

    client.recreate_collection("c", multi(on_disk=False))
    assert dump(site.stock, "c__facets") == {}
    assert site.stock.get_collection("c").config.params.vectors.on_disk is False
    client.delete_collection("c")
    assert names(site.stock) == []


@on("local")
@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        (multi(distance=m.Distance.EUCLID), "euclid metric"),
        (multi(distance=m.Distance.MANHATTAN), "manhattan metric"),
        (multi(dim=64), "dimension 64, but the calibration has 48"),
        (multi(datatype=m.Datatype.UINT8), "uint8"),
        ({"a": multi(), "b": multi()}, "fields="),
    ],
)
def test_what_cannot_be_compressed_is_refused_before_anything_is_made(site, calibration, vectors, message):
    with pytest.raises(SettingsError, match=message):
        site.hooked(Compressor(calibration)).create_collection("c", vectors)
    assert names(site.stock) == []


@on("local", "grpc")
def test_a_collection_that_only_has_our_name_is_left_alone(site):
    client = site.hooked()
    site.stock.create_collection("c__facets", dense())
    with pytest.raises(ManifestError, match="another collection has"):
        client.create_collection("c", multi())
    site.stock.create_collection("c", multi())
    client.delete_collection("c")
    assert names(site.stock) == ["c__facets"]


@on("grpc")
def test_a_half_made_collection_is_taken_back(site):
    def fail(method, name):
        if (method, name) == ("create_collection", "c__facets"):
            raise Refused(503, "unavailable")

    site.engine.before = fail
    with pytest.raises(Exception, match="unavailable"):
        site.hooked().create_collection("c", multi())
    assert names(site.stock) == []


@on("local")
def test_facets_left_by_an_unhooked_delete_are_replaced(site):
    client = site.hooked()
    filled(client, 5)
    site.stock.delete_collection("c")
    filled(client, 2)
    assert_mirrored(site.stock)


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
        dump(site.stock, "c__facets")[0][1][""], compressor.compress([data.page(1)])[0], atol=1e-3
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
    assert_mirrored(site.stock)


@on("local")
@pytest.mark.parametrize(("change", "message"), [({"version": 4}, "upgrade magic-vdb"), ({"fields": 3}, "damaged")])
def test_an_unreadable_manifest_is_refused(site, change, message):
    filled(site.hooked(), 1)
    edit_manifest(site.stock, **change)
    with pytest.raises(ManifestError, match=message):
        site.hooked().upsert("c", points(data.pages(1)))


@on("local")
@pytest.mark.parametrize("state", ["building", "rolled_back"])
def test_until_the_facets_are_live_they_are_written_but_not_searched(site, state, monkeypatch):
    monkeypatch.setattr(catalog, "MAX_AGE", 0)
    client = site.hooked(rerank=1)
    pages = filled(client, 5)
    edit_manifest(site.stock, state=state)
    client.upsert("c", points(data.pages(8)))
    assert_mirrored(site.stock)
    site.stock.update_vectors("c__facets", [m.PointVectors(id=2, vector=[[0.0] * data.DIM])])
    assert client.query_points("c", data.query(pages[2]), limit=1).points[0].id == 2


def test_aliases_lead_to_the_facets_and_a_write_follows_a_move_at_once(site):
    client = site.hooked()
    for name in ("c", "d"):
        client.create_collection(name, multi())
    client.update_collection_aliases([alias("live", "c")])
    client.upsert("live", points(data.pages(3)))
    assert client.query_points("live", data.query(data.page(0))).points[0].id == 0
    site.stock.update_collection_aliases([alias("live", "d")])
    client.upsert("live", points(data.pages(2)))
    client.delete_collection("live")
    assert [len(dump(site.stock, name)) for name in ("c__facets", "d__facets")] == [3, 2]


@on(*REMOTE)
def test_payload_indexes_are_mirrored(site):
    client = site.hooked(skip_payload=["text"])
    client.create_collection("c", multi(), replication_factor=2)
    for field in ("doc", "n", "text"):
        client.create_payload_index("c", field, m.PayloadSchemaType.INTEGER)
    client.delete_payload_index("c", "n")
    assert site.engine.indexes == {"c": {"doc", "text"}, "c__facets": {"doc"}}
    assert site.engine.created["c__facets"].replication_factor == 2


@on("local")
def test_deleting_compressed_fields_takes_their_facets_with_them(site):
    client, page = site.hooked(fields=["a", "b"]), data.page(0)
    client.create_collection("c", {"a": multi(), "b": multi(), "dense": dense()})
    client.upsert("c", [m.PointStruct(id=0, vector={"a": page, "b": page})])
    client.delete_vector_name("c", "a")
    client.upsert("c", [m.PointStruct(id=0, vector={"b": page})])
    assert_mirrored(site.stock, fields=["b"])
    client.delete_vector_name("c", "b")
    assert names(site.stock) == ["c"]


def test_a_folder_reopens_with_no_compressor(tmp_path, calibration):
    client = QdrantClient(path=str(tmp_path), compressor=Compressor(calibration, keep=0.2, method="fit"))
    filled(client, 3)
    client.close()
    client = QdrantClient(path=str(tmp_path))
    client.upsert("c", points(data.pages(5)))
    assert_mirrored(client, keep=0.2)
    client.close()


@pytest.mark.parametrize("order", list(itertools.permutations(["c", "c__facets", "c__calibration"])))
def test_a_copy_of_all_three_collections_takes_writes_in_any_order(calibration, order):
    source, target = (
        QdrantClient(":memory:", compressor=Compressor(calibration, method="fit")),
        QdrantClient(":memory:"),
    )
    filled(source, 3)
    for name in order:
        source.migrate(target, [name], recreate_on_collision=True)
    target.upsert("c", points(data.pages(5)))
    assert_mirrored(target)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda client: pickle.loads(pickle.dumps(client))])
def test_an_in_memory_client_can_be_copied(duplicate):
    client = QdrantClient(":memory:")
    filled(client, 2)
    twin = duplicate(client)
    twin.upsert("c", points(data.pages(4)))
    assert [c.count("c__facets").count for c in (client, twin)] == [2, 4]


def test_a_misspelled_field_is_logged(caplog):
    QdrantClient(":memory:", fields="orignal").create_collection("c", {"original": multi()})
    assert "fields= names none of ['original']" in caplog.text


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
        return (await client.count("c__facets")).count

    assert asyncio.run(main()) == 100
    assert threading.main_thread() not in threads


def test_every_public_method_of_the_stock_client_has_been_considered():
    """When this fails, the client has gained a method. If it writes points or vectors, it needs a handler."""
    untouched = """
        close cluster_status cluster_telemetry collection_cluster_info collection_exists count create_full_snapshot
        create_shard_snapshot create_snapshot delete_full_snapshot delete_shard_snapshot delete_snapshot facet
        get_aliases get_collection get_collection_aliases get_collections get_embedding_size get_optimizations
        get_shared_indexing info list_full_snapshots list_shard_keys list_shard_snapshots list_snapshots migrate
        recover_current_peer recover_shard_snapshot recover_snapshot remove_peer retrieve scroll search_matrix_offsets
        search_matrix_pairs update_shared_indexing
    """
    public = {name for name, _ in inspect.getmembers(qdrant_client.QdrantClient, inspect.isfunction) if name[0] != "_"}
    assert public == {*untouched.split(), *HANDLERS}
