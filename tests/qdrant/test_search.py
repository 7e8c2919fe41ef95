import numpy as np
import pytest
from qdrant_client import grpc
from qdrant_client import models as m
from qdrant_client.conversions.conversion import RestToGrpc

import magic_vdb
from magic_vdb import Compressor, PageError
from magic_vdb.connector import catalog
from magic_vdb.scoring import maxsim
from magic_vdb_qdrant import compat
from tests import data
from tests.qdrant.conftest import REMOTE, on
from tests.qdrant.shapes import assert_same_hits, dense, dump, filled, multi, points, where
from tests.rigs.qdrant.engine import Refused

PAGES = data.pages(40)
QUERY = data.query(PAGES[7]).tolist()
OTHER = data.query(PAGES[8]).tolist()
DENSE = m.Prefetch(query=[1.0, 0.2, 0.0, 0.1], using="dense", limit=8)
LEAF = m.Prefetch(query=QUERY, using="page", limit=6)
REQUESTS = {
    "plain": {"query": QUERY, "using": "page"},
    "filter": {"query": QUERY, "using": "page", "query_filter": where("doc", 1)},
    "grpc filter": {"query": QUERY, "using": "page", "query_filter": RestToGrpc.convert_filter(where("doc", 1))},
    "no match": {"query": QUERY, "using": "page", "query_filter": where("doc", 77)},
    "has vector": {
        "query": QUERY,
        "using": "page",
        "query_filter": m.Filter(must=m.HasVectorCondition(has_vector="dense")),
    },
    "offset": {"query": QUERY, "using": "page", "offset": 4, "limit": 3},
    "threshold": {"query": QUERY, "using": "page", "score_threshold": 2.0},
    "vectors": {"query": QUERY, "using": "page", "with_vectors": True, "with_payload": ["n"]},
    "by id": {"query": 7, "using": "page"},
    "fusion": {"prefetch": [LEAF, DENSE], "query": m.FusionQuery(fusion=m.Fusion.DBSF), "limit": 4},
    "filter above": {"prefetch": LEAF, "query": OTHER, "using": "page", "query_filter": where("doc", 3)},
    "nested": {
        "prefetch": m.Prefetch(prefetch=LEAF, query=DENSE.query, using="dense", limit=4),
        "query": OTHER,
        "using": "page",
    },
}
PASSING = {
    "dense": {"query": DENSE.query, "using": "dense"},
    "rescoring": {"prefetch": DENSE, "query": QUERY, "using": "page"},
    "exact": {"query": QUERY, "using": "page", "search_params": m.SearchParams(exact=True)},
}


def hybrid(site, **options):
    client = site.hooked(**options)
    client.create_collection("c", {"page": multi(), "dense": dense()})
    vectors = np.random.default_rng(0).random((len(PAGES), 4))
    payloads = [{"n": n, "doc": n % 5, "bulky": {"kind": n % 2}} for n in range(len(PAGES))]
    rows = [{"page": page, "dense": vector} for page, vector in zip(PAGES, vectors, strict=True)]
    client.upload_collection("c", rows, payloads, range(len(PAGES)))
    return client


@pytest.mark.parametrize("name", REQUESTS)
def test_a_request_means_what_it_means_without_the_hook(site, name):
    if site.local and name == "grpc filter":
        pytest.skip("local mode takes no gRPC structures")
    if site.local and name in ("filter above", "nested") and compat.VERSION < (1, 20):
        pytest.skip("the stock client, which judges this, keeps a filter from the prefetches")
    client = hybrid(site, rerank=20)
    found = client.query_points("c", **REQUESTS[name]).points
    assert list(client.counters.paths) == ["facets>originals"]
    assert_same_hits(found, site.stock.query_points("c", **REQUESTS[name]).points)
    assert found or name == "no match"


@on(*REMOTE)
@pytest.mark.parametrize("name", PASSING)
def test_any_other_request_passes_through(site, name):
    found = hybrid(site, rerank=10).query_points("c", **PASSING[name]).points
    assert "__facets" not in repr(site.engine.last_request)
    assert found
    assert_same_hits(found, site.stock.query_points("c", **PASSING[name]).points)


def test_candidates_come_from_the_facets_and_scores_from_the_originals(site):
    client = site.hooked(rerank=3)
    pages = filled(client)
    site.stock.update_vectors("c", [m.PointVectors(id=7, vector={"__facets": [[0.0] * data.DIM]})])
    hits = client.query_points("c", QUERY, limit=3).points
    assert 7 not in [hit.id for hit in hits]
    exact = maxsim([np.float32(QUERY)], [pages[hit.id] for hit in hits])[0]
    assert [hit.score for hit in hits] == pytest.approx(exact.tolist(), abs=1e-4)


def test_the_depth_grows_with_offset_and_limit(site):
    client = site.hooked(rerank=2)
    filled(client)
    assert len(client.query_points("c", QUERY, offset=10, limit=15).points) == 15


@pytest.mark.parametrize("rerank", [True, False])
def test_a_batch_mixes_every_kind_of_request(site, rerank):
    client = hybrid(site, rerank=rerank)
    requests = [
        m.QueryRequest(query=DENSE.query, using="dense", limit=2),
        m.QueryRequest(query=QUERY, using="page", limit=1, with_payload=True),
        m.QueryRequest(prefetch=[LEAF, LEAF], query=QUERY, using="page", limit=1),
        m.QueryRequest(query=OTHER, using="page", limit=1),
    ]
    before = [request.model_copy(deep=True) for request in requests]
    found, expected = (c.query_batch_points("c", requests) for c in (client, site.stock))
    assert [[(h.id, h.payload) for h in r.points] for r in found] == [
        [(h.id, h.payload) for h in r.points] for r in expected
    ]
    assert requests == before


@on("local")
@pytest.mark.skipif(not hasattr(m, "BatchErrorMode"), reason="it came with qdrant-client 1.21")
def test_a_batch_can_report_errors_for_each_query(site):
    client = site.hooked()
    filled(client)
    bad, good = client.query_batch_points(
        "c", [m.QueryRequest(query=999), m.QueryRequest(query=QUERY)], on_error=m.BatchErrorMode.QUERY
    )
    assert bad.error
    assert good.points[0].id == 7


@on("local")
def test_mmr_gets_its_candidates(site):
    client = site.hooked(rerank=1)
    filled(client)
    query = m.NearestQuery(nearest=QUERY, mmr=m.Mmr(diversity=0.9, candidates_limit=30))
    assert_same_hits(*(c.query_points("c", query, limit=3).points for c in (client, site.stock)))


def test_groups_are_filled_past_the_depth(site):
    """One document's pages take every early candidate, and the other groups' members are scattered."""
    client = site.hooked(rerank=4)
    client.create_collection("c", multi())
    crowd = [m.PointStruct(id=100 + n, vector=PAGES[7][n:], payload={"doc": "crowd"}) for n in range(12)]
    rest = [m.PointStruct(id=n, vector=data.page(200 + n), payload={"doc": n % 30}) for n in range(90)]
    client.upsert("c", crowd + rest)
    groups = client.query_points_groups("c", "doc", QUERY, limit=3, group_size=3).groups
    assert groups[0].id == "crowd"
    assert [len(group.hits) for group in groups] == [3, 3, 3]


def test_groups_match_the_stock_clients(site):
    client = hybrid(site)
    found, expected = (c.query_points_groups("c", "doc", QUERY, "page", limit=3).groups for c in (client, site.stock))
    assert [group.id for group in found] == [group.id for group in expected]
    for left, right in zip(found, expected, strict=True):
        assert_same_hits(left.hits, right.hits)


def test_without_rerank_scores_are_the_facets_and_the_rest_is_the_originals(site):
    client = hybrid(site, rerank=False)
    long = (3 * np.float32(QUERY)).tolist()
    [hit] = client.query_points("c", long, "page", limit=1, with_vectors=True).points
    assert hit.score == pytest.approx(maxsim([np.float32(QUERY)], Compressor().compress([PAGES[7]]))[0, 0], abs=5e-3)
    assert (hit.payload, hit.vector) == dump(client, "c")[7]
    [group] = client.query_points_groups("c", "doc", long, "page", limit=1).groups
    assert (group.hits[0].score, group.hits[0].payload) == (hit.score, hit.payload)


@on("rest")
@pytest.mark.parametrize(
    "request_", [{"query": QUERY, "search_params": {"exact": True}}, {"query": [[0.0] * data.DIM]}]
)
def test_exact_as_a_dict_and_a_blank_query_pass_through(site, request_):
    client = site.hooked(rerank=10)
    filled(client)
    assert len(client.query_points("c", **request_).points) == 10
    assert not site.engine.last_request.prefetch


@on("local")
@pytest.mark.parametrize(("query", "cause"), [([[float("nan")] * data.DIM], "NaN"), ([[1.0] * 5], "dimension 5")])
def test_a_bad_query_is_named(site, query, cause):
    client = site.hooked()
    filled(client, 3)
    with pytest.raises(PageError, match=f"the query has {cause}"):
        client.query_points("c", query)


@pytest.mark.parametrize("rerank", [1, False])
def test_after_a_stock_write_the_very_next_search_is_right(site, rerank):
    filled(client := site.hooked(rerank=rerank))

    def best(page, doc=None):
        condition = None if doc is None else where("doc", doc)
        return [hit.id for hit in client.query_points("c", data.query(page), limit=1, query_filter=condition).points]

    assert best(PAGES[7]) == [7]
    site.stock.upsert("c", [m.PointStruct(id=key, vector={"": data.page(500 + key)}) for key in (3, 100)])
    assert (best(data.page(503)), best(data.page(600)), best(PAGES[3]) == [3]) == ([3], [100], False)
    site.stock.set_payload("c", {"doc": 99}, [7])
    assert (best(PAGES[7], 99), best(PAGES[7], 2) == [7]) == ([7], False)
    site.stock.delete("c", [7])
    site.stock.delete_vectors("c", [""], [8])
    assert (best(PAGES[7]) == [7], best(PAGES[8]) == [8]) == (False, False)


@on(*REMOTE, "async-grpc")
def test_once_warm_each_call_is_one_request(site, learned, monkeypatch):
    monkeypatch.setattr(catalog, "MAX_AGE", 600)  # However slow the machine, the client stays warm.
    pages = filled(site.hooked(Compressor(learned)), 400)
    (client := site.hooked()).query_points("c", QUERY)
    site.engine.calls.clear()
    client.upsert("c", points(pages[:5]), wait=False)
    assert site.address["prefer_grpc"] or "wait=false" in site.engine.last_url
    client.query_points("c", QUERY, query_filter=where("doc", 2))
    client.set_payload("c", {"a": 1}, where("doc", 2))
    client.update_vectors("c", [m.PointVectors(id=1, vector=pages[2])])
    client.delete("c", where("doc", 3))
    assert [method for method, _ in site.engine.calls] == ["upsert", "query", "set_payload", "update_vectors", "delete"]


@on("grpc")
def test_rescoring_is_exact_beside_a_graph_on_the_originals(site):
    """With this threshold, a hundred of these pages weigh as much as a hundred of ColPali's do against the default."""
    graph = m.HnswConfigDiff(m=4, ef_construct=16, full_scan_threshold=150)
    pages = filled(client := site.hooked(Compressor(keep=1), rerank=100), 600, hnsw_config=graph)
    site.engine.optimize()
    for query in data.queries(pages, 10):
        exact = site.stock.query_points("c", query, search_params=m.SearchParams(exact=True)).points
        assert_same_hits(client.query_points("c", query).points[:3], exact[:3])
        assert len(client.query_points("c", query).points) == 10
    assert client.counters.searches_fell_back == 0


@on("local", "grpc")
def test_a_wide_prefetch_of_the_users_is_narrowed_before_the_originals_are_read(site):
    client, wide = hybrid(site, rerank=10), DENSE.model_copy(update={"limit": 35})
    site.stock.upsert("c", [m.PointStruct(id=99, vector={"page": data.page(99), "dense": DENSE.query})])
    for query in (QUERY, data.query(data.page(99)).tolist()):
        found, expected = (c.query_points("c", query, "page", wide, limit=1).points for c in (client, site.stock))
        assert_same_hits(found, expected)
    assert (found[0].id, client.counters.paths) == (99, {"facets>originals": 2})


@on("local", "grpc")
@pytest.mark.parametrize(
    ("options", "limit"), [({}, 10), ({"rerank": 12}, 7), ({"rerank": False}, 25), ({"keep_originals": False}, 10)]
)
def test_paging_neither_repeats_nor_skips_a_page(site, options, limit, monkeypatch):
    monkeypatch.setattr("magic_vdb.search.stages._USUAL_PLAIN", 60)
    filled(client := site.hooked(Compressor(facets=1), **options), 130)
    pages = [client.query_points("c", QUERY, limit=limit, offset=offset).points for offset in range(0, 140, limit)]
    assert sorted(hit.id for hits in pages for hit in hits) == list(range(130))
    assert all(hit.payload["n"] == hit.id for hits in pages for hit in hits)
    assert any(path.startswith("summary") for path in client.counters.paths)


@on("grpc")
def test_a_selective_filter_comes_back_whole_through_the_graph_of_summaries(site, learned):
    client = site.hooked(Compressor(learned))
    client.create_collection("c", multi())
    client.upload_collection("c", data.pages(1200, rows=12), ({"tenant": n % 150} for n in range(1200)), range(1200))
    site.engine.optimize()
    for tenant in (0, 77):
        found, exact = (
            c.query_points("c", QUERY, query_filter=where("tenant", tenant)).points for c in (client, site.stock)
        )
        assert_same_hits(found, exact)
        assert len(found) == 8
    assert next(iter(client.counters.paths)).startswith("summary")


@on(*REMOTE)
@pytest.mark.parametrize(
    ("rules", "fallbacks"),
    [({"search_allow_exact": False}, 0), ({"unindexed_filtering_retrieve": False}, 0), ({"max_query_limit": 15}, 2)],
    ids=str,
)
def test_strict_mode(site, rules, fallbacks):
    strict = m.StrictModeConfig(enabled=True, **rules)
    (client := site.hooked(rerank=20)).create_collection("c", multi(), strict_mode_config=strict)
    client.upsert("c", points(PAGES))
    site.stock.upsert("c", [m.PointStruct(id=99, vector=data.page(99))])
    client = site.hooked(rerank=20)
    assert [client.query_points("c", query).points[0].id for query in (QUERY, data.query(data.page(99)))] == [7, 99]
    assert client.counters.searches_fell_back == fallbacks
    assert site.stock.query_points("c", QUERY).points[0].id == 7


@on(*REMOTE)
def test_a_server_that_refuses_our_stages_still_answers_the_users_request(site, caplog):
    filled(client := site.hooked(rerank=10))
    refusals = iter([True, False] * 2)

    def refuse(method, _):
        if method == "query" and next(refusals):
            raise Refused(400, "Filter condition limit reached")

    site.engine.before = refuse
    assert [client.query_points("c", QUERY).points[0].id for _ in range(2)] == [7, 7]
    assert (caplog.text.count("are scanning the originals"), client.counters.searches_fell_back) == (1, 2)


@on("grpc", "rest")
def test_arguments_in_the_other_forms_that_the_stock_client_takes(site):
    filled(client := site.hooked(rerank=25), 30)
    both = tuple(m.Prefetch(query=data.query(data.page(seed)).tolist(), limit=3) for seed in (1, 2))
    for given in [
        {"query": m.FusionQuery(fusion="rrf"), "prefetch": both},
        {"query": QUERY, "search_params": grpc.SearchParams(hnsw_ef=64), "limit": 3},
        {"query": 4, "lookup_from": grpc.LookupLocation(collection_name="c"), "limit": 3},
        {"query": QUERY, "with_payload": ("n",), "offset": 10, "limit": 3},
    ]:
        listed = {name: list(value) if isinstance(value, tuple) else value for name, value in given.items()}
        found, expected = client.query_points("c", **given).points, site.stock.query_points("c", **listed).points
        assert {hit.id for hit in found} == {hit.id for hit in expected}, given


@on("local", "grpc")
@pytest.mark.parametrize("summary", [12, 1000])
@pytest.mark.filterwarnings("error:Local mode performs exact")
def test_what_is_left_of_a_deleted_original_takes_no_candidates_place(site, summary):
    filled(client := site.hooked(), 60)
    site.stock.delete_vectors("c", [""], [hit.id for hit in site.stock.query_points("c", QUERY, limit=30).points])
    with magic_vdb.depth(10, summary=summary):
        assert len(client.query_points("c", QUERY).points) == 10
