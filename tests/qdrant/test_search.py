import numpy as np
import pytest
from qdrant_client import models as m
from qdrant_client.conversions.conversion import RestToGrpc

from magic_vdb import Compressor, PageError
from magic_vdb.evaluation import maxsim
from magic_vdb.store import coverage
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
    "other vector": {
        "query": QUERY,
        "using": "page",
        "query_filter": m.Filter(must=m.HasVectorCondition(has_vector="dense")),
    },
    "skipped key": {"query": QUERY, "using": "page", "query_filter": where("bulky.kind", 1)},
}


def hybrid(site, **options):
    client = site.hooked(skip_payload="bulky", **options)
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
    client = hybrid(site, rerank=25)
    found = client.query_points("c", **REQUESTS[name]).points
    assert site.local or ("query", "c__facets") in site.engine.calls
    assert_same_hits(found, site.stock.query_points("c", **REQUESTS[name]).points)
    assert found or name == "no match"


@on(*REMOTE)
@pytest.mark.parametrize("name", PASSING)
def test_any_other_request_passes_through(site, name):
    found = hybrid(site).query_points("c", **PASSING[name]).points
    assert ("query", "c__facets") not in site.engine.calls
    assert found
    assert_same_hits(found, site.stock.query_points("c", **PASSING[name]).points)


def test_candidates_come_from_the_facets_and_scores_from_the_originals(site):
    client = site.hooked(rerank=3)
    pages = filled(client)
    site.stock.update_vectors("c__facets", [m.PointVectors(id=7, vector=[[0.0] * data.DIM])])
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
    assert (hit.payload, hit.vector) == dump(site.stock, "c")[7]
    [group] = client.query_points_groups("c", "doc", long, "page", limit=1).groups
    assert (group.hits[0].score, group.hits[0].payload) == (hit.score, hit.payload)


@on("local", "grpc")
def test_without_rerank_the_stamp_stays_hidden(site):
    client = site.hooked(rerank=False)
    filled(client)
    assert client.query_points("c", QUERY, limit=1).points[0].payload == {"n": 7, "doc": 2}


@pytest.mark.parametrize("rerank", [1, False])
def test_writes_without_the_hook_neither_hide_nor_invent_a_page(site, rerank, caplog):
    client = site.hooked(rerank=rerank)
    filled(client)
    assert client.query_points("c", QUERY, limit=1).points[0].id == 7
    new = data.page(500)
    site.stock.upsert("c", [m.PointStruct(id=500, vector=new), m.PointStruct(id=501, vector=PAGES[0])])
    site.stock.delete("c", [7])
    assert client.query_points("c", data.query(new), limit=1).points[0].id == 500
    assert client.query_points("c", QUERY, limit=1).points[0].id != 7
    assert caplog.text.count("2 pages lack facets") == 1


@on("grpc")
def test_past_the_stated_gap_searches_go_to_the_originals(site, monkeypatch, caplog):
    monkeypatch.setattr(coverage, "MAX_GAP", 3)
    client = site.hooked()
    client.create_collection("c", multi())
    site.stock.upsert("c", points(PAGES[:10]))
    assert client.query_points("c", QUERY).points[0].id == 7
    assert ("query", "c__facets") not in site.engine.calls
    assert "searches scan the originals" in caplog.text

    client.upsert("c", points(PAGES[:10]))
    assert client.query_points("c", QUERY).points[0].id == 7
    assert ("query", "c__facets") in site.engine.calls


@on(*REMOTE)
def test_a_server_that_forbids_our_requests_still_answers_the_users(site, caplog):
    def strict_mode(method, _):
        if method == "count":
            raise Refused(400, "Exact search disabled")

    client = site.hooked()
    filled(client)
    site.engine.before = strict_mode
    assert [client.query_points("c", QUERY).points[0].id for _ in range(2)] == [7, 7]
    assert caplog.text.count("are scanning the originals") == 1


@on(*REMOTE)
def test_a_token_for_one_collection_can_still_search(site):
    def forbid(_, name):
        if name == "c__facets":
            raise Refused(403, "Forbidden")

    filled(site.hooked())
    site.engine.before = forbid
    assert site.hooked().query_points("c", QUERY).points[0].id == 7


@on("rest")
@pytest.mark.parametrize(
    "request_", [{"query": QUERY, "search_params": {"exact": True}}, {"query": [[0.0] * data.DIM]}]
)
def test_exact_as_a_dict_and_a_blank_query_pass_through(site, request_):
    client = site.hooked()
    filled(client)
    assert len(client.query_points("c", **request_).points) == 10
    assert ("query", "c__facets") not in site.engine.calls


@on("local")
def test_a_large_collections_first_search_finds_pages_without_facets(site, monkeypatch, caplog):
    monkeypatch.setattr(coverage, "_QUICK_SCAN", 10)
    filled(site.hooked())
    client = site.hooked()
    for key in (500, 501):
        site.stock.upsert("c", [m.PointStruct(id=key, vector=data.page(key))])
        assert client.query_points("c", data.query(data.page(key))).points[0].id == key
    assert "without the hook" not in caplog.text  # Neither gap has been seen twice.


def test_facets_dropped_by_someone_else_do_not_break_a_search(site):
    client = site.hooked()
    filled(client)
    site.stock.delete_collection("c__facets")
    assert client.query_points("c", QUERY).points[0].id == 7


@on("local")
@pytest.mark.parametrize(("query", "cause"), [([[float("nan")] * data.DIM], "NaN"), ([[1.0] * 5], "dimension 5")])
def test_a_bad_query_is_named(site, query, cause):
    client = site.hooked()
    filled(client, 3)
    with pytest.raises(PageError, match=f"the query has {cause}"):
        client.query_points("c", query)


@on("rest")
def test_strict_mode_without_exact_counts_still_uses_the_facets(site):
    strict = m.StrictModeConfig(enabled=True, search_allow_exact=False)
    (client := site.hooked()).create_collection("c", multi(), strict_mode_config=strict)
    client.upsert("c", points(pages := data.pages(4)))
    assert client.query_points("c", data.query(pages[2])).points[0].id == 2
    assert client.counters.searches_fell_back == 0
