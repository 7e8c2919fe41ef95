"""Collections with a struct array for each page. Only the double has those, so these check requests and replies."""

import inspect

import numpy as np
import pymilvus
import pytest
from pymilvus import DataType

from magic_vdb import Compressor, PageError, SettingsError
from magic_vdb.scoring import maxsim
from magic_vdb_milvus import AsyncMilvusClient, EmbeddingList, MilvusClient, attach
from magic_vdb_milvus.handlers.hook import HANDLERS
from tests import data
from tests.contract.conftest import on
from tests.rigs.milvus_double import require

MAX_SIM = {"anns_field": "patches[emb]", "search_params": {"metric_type": "MAX_SIM_COSINE"}}


def tutorial_schema(site, *, auto_id=False, extra_member=False):
    schema = site.stock.create_schema()
    schema.add_field("corpus_id", DataType.INT64, is_primary=True, auto_id=auto_id)
    schema.add_field("doc_id", DataType.VARCHAR, max_length=50)
    patch = site.stock.create_struct_field_schema().add_field("emb", DataType.FLOAT_VECTOR, dim=data.DIM)
    if extra_member:
        patch.add_field("x", DataType.INT32)
    return schema.add_field(
        "patches", DataType.ARRAY, element_type=DataType.STRUCT, struct_schema=patch, max_capacity=99
    )


@on("double-structs", "double-structs-async")
def test_search_takes_its_candidates_from_the_facets(site):
    pages = site.filled(client := site.hooked(rerank=10), 45)
    queries = [EmbeddingList(data.query(pages[key])) for key in (4, 10)]
    ask = {"limit": 1, "filter": 'doc == "d1"', "output_fields": ["doc"], **MAX_SIM}
    expected = site.stock.search(site.name, queries, **ask)
    site.gate.servicer.searches.clear()
    assert [list(hits) for hits in client.search(site.name, queries, **ask)] == [list(hits) for hits in expected]
    *first, (name, _, _, condition) = site.gate.servicer.searches
    assert first == [(f"{site.name}__facets", "patches[emb]", 10, 'doc == "d1"')] * 2
    assert (name, condition[:32]) == (site.name, '(doc == "d1") and (doc_id in [4,')


@on("double-structs")
@pytest.mark.parametrize("options", [{"rerank": False}, {"keep_originals": False}])
def test_search_on_facets_alone_keeps_cosines_meaning(site, calibration, options):
    pages = site.filled(client := site.hooked(Compressor(calibration, method="fit"), **options))
    query = data.query(pages[3])
    [[hit]] = client.search(site.name, [EmbeddingList(7 * query)], limit=1, output_fields=["doc"], **MAX_SIM)
    assert (hit.id, hit["entity"]) == (3, {"doc": "d0"})
    assert hit["distance"] == pytest.approx(maxsim([query], [site.facets()[3]])[0, 0], abs=1e-4)


@on("double-structs")
def test_hybrid_search_limits_the_request_that_would_scan(site, monkeypatch):
    pages = site.filled(client := site.hooked(rerank=2))
    monkeypatch.setattr(pymilvus.MilvusClient, "hybrid_search", lambda _, collection_name, reqs: reqs)
    request = pymilvus.AnnSearchRequest([EmbeddingList(pages[5][:9])], "patches[emb]", {}, limit=1)
    [sent] = client.hybrid_search(site.name, [request])
    assert (sent.expr[:13], request.expr) == ("doc_id in [5,", None)


@on("double-structs")
def test_auto_ids_and_scalars_inside_the_struct(site):
    schema = tutorial_schema(site, auto_id=True, extra_member=True)
    site.add_index(index := site.stock.prepare_index_params(), "COSINE")
    with pytest.raises(SettingsError, match=r"patches\[x\]"):
        site.hooked(keep_originals=False).create_collection(site.name, schema=schema, index_params=index)
    (client := site.hooked(fields="patches")).create_collection(site.name, schema=schema, index_params=index)

    def row(page):
        return {"doc_id": "a", "patches": [{"emb": vector, "x": at} for at, vector in enumerate(page)]}

    ids = client.insert(site.name, list(map(row, data.pages(3))))["ids"]
    site.assert_holds(dict(zip(ids, data.pages(3), strict=True)), Compressor())
    for page, cause in [(data.page(0, 100), "row 0 needs 100 rows.*max_capacity of 99"), ([], "row 0 is empty")]:
        with pytest.raises(PageError, match=cause):
            client.insert(site.name, row(page))
    with pytest.raises(PageError, match="row 0"):
        client.insert(site.name, {"doc_id": "a", "patches": 5})


@on("double-structs")
@pytest.mark.parametrize("keep_originals", [True, False])
def test_partial_upserts(site, keep_originals):
    pages = site.filled(client := site.hooked(keep_originals=keep_originals), 2)
    client.upsert(site.name, {"doc_id": 0, "doc": "renamed"}, partial_update=True)
    assert client.counters.pages_compressed == 2
    client.upsert(site.name, {"doc_id": 1, "patches": [{"emb": row} for row in data.page(8)]}, partial_update=True)
    site.assert_holds({0: pages[0], 1: data.page(8)}, Compressor())
    assert [hit[0] for hit in site.search(client, pages[1], doc="renamed")] == [0]


@on("double-structs")
def test_facets_that_are_written_back_pass_unchanged(site, calibration):
    site.filled(client := site.hooked(Compressor(calibration, method="fit"), keep_originals=False), 1)
    [row] = client.get(site.name, 0)
    client.insert(site.name, row | {"doc_id": 5})
    np.testing.assert_array_equal(site.facets()[5], site.facets()[0])


@on("double-structs")
def test_more_than_64_mib_go_in_and_come_back(site):
    site.create(client := site.hooked(Compressor(keep=1.0), rerank=400))
    pages = {key: data.page(key, 2048) for key in range(175)}
    site.put(client, pages)
    assert site.search(client, pages[170][:4], 1)[0][:2] == (170, pytest.approx(4))


@on("lite-rows", "old-rows")
@pytest.mark.parametrize("keep_originals", [True, False])
def test_an_engine_without_struct_arrays_is_found_out(site, keep_originals):
    with pytest.raises(SettingsError, match="no struct arrays"):
        site.hooked(keep_originals=keep_originals).create_collection(site.name, schema=tutorial_schema(site))
    assert site.names() == []


@on("double-structs")
def test_attach_hooks_a_stock_client_once(site):
    client = attach(attach(site.connect()), Compressor(facets=2))
    site.assert_holds(site.filled(client, 2), Compressor(facets=2))
    assert isinstance(client, pymilvus.MilvusClient)
    assert inspect.signature(MilvusClient.insert) == inspect.signature(pymilvus.MilvusClient.insert)
    assert inspect.iscoroutinefunction(AsyncMilvusClient.search_pages)


def test_every_method_that_changes_a_collection_has_been_considered():
    verbs = ("insert", "upsert", "delete", "create", "drop", "alter", "add", "rename", "truncate", "load", "release")
    others = ("user", "role", "privilege", "database", "resource", "policy", "rls", "snapshot", "schema", "function")
    changing = {n for n in dir(pymilvus.MilvusClient) if n.startswith(verbs) and not any(w in n for w in others)}
    assert changing - HANDLERS.keys() <= {
        "add_collection_struct_field",
        "alter_index_properties",
        "drop_index_properties",
    }


@on("double-structs")
def test_a_token_for_one_collection_can_still_search(site):
    pages = site.filled(site.hooked(), 3)
    site.gate.before = lambda _, name: require(name in (None, "", site.name), "permission deny")
    client = site.hooked()
    assert client.search(site.name, [EmbeddingList(pages[1][:5])], limit=1, **MAX_SIM)[0][0].id == 1
    assert site.search(client, pages[2][:5], 1)[0][0] == 2
