"""Random operations leave a hooked collection and a stock one with the same data and the same results."""

from hypothesis import given, settings
from hypothesis import strategies as st
from qdrant_client import models as m

from magic_vdb import Compressor
from tests import data
from tests.qdrant.conftest import mended_stock, on
from tests.qdrant.shapes import assert_faceted, assert_same_data, assert_same_hits, dense, dump, multi, where

ids = st.sampled_from([0, 1, 2, 3, "00000000-0000-0000-0000-00000000000a"])
seeds = st.integers(0, 10**6)
payloads = st.dictionaries(st.sampled_from(["doc", "tag"]), st.sampled_from([0, 1, "x", None, {"doc": 1}]))
filters = st.one_of(
    st.builds(where, st.sampled_from(["doc", "tag.doc"]), st.integers(0, 1)),
    st.just(m.Filter(must=[m.IsNullCondition(is_null=m.PayloadField(key="tag"))])),
    st.just(m.Filter(must_not=[m.HasVectorCondition(has_vector="page")])),
    st.just(m.Filter(should=[m.HasVectorCondition(has_vector="dense")])),
)
selectors = st.lists(ids, min_size=1, max_size=2, unique=True) | filters
fields = st.lists(st.sampled_from(["page", "dense"]), min_size=1, unique=True)


def vectors(seed, key, names):
    """No two points get the same page, so no scores tie."""
    page = data.page([seed, len(str(key)), key if isinstance(key, int) else 9], rows=1 + seed % 30)
    return {name: page if name == "page" else page[0, :4] for name in names}


def some(kind, **more):
    one = st.builds(
        lambda key, seed, names, rest: kind(id=key, vector=vectors(seed, key, names), **rest),
        ids,
        seeds,
        fields,
        st.fixed_dictionaries(more),
    )
    return st.lists(one, min_size=1, max_size=4, unique_by=lambda point: point.id)


def call(method, **arguments):
    return st.tuples(st.just(method), st.fixed_dictionaries(arguments))


structs, conditions = some(m.PointStruct, payload=payloads), st.none() | filters
by_filter = st.builds(m.FilterSelector, filter=filters, shard_key=st.none())
operations = st.one_of(
    structs.map(lambda points: m.UpsertOperation(upsert=m.PointsList(points=points))),
    by_filter.map(lambda selector: m.DeleteOperation(delete=selector)),
    by_filter.map(lambda selector: m.ClearPayloadOperation(clear_payload=selector)),
    filters.map(lambda f: m.SetPayloadOperation(set_payload=m.SetPayload(payload={"doc": 0}, filter=f))),
    filters.map(lambda f: m.OverwritePayloadOperation(overwrite_payload=m.SetPayload(payload={"doc": 1}, filter=f))),
    filters.map(lambda f: m.DeletePayloadOperation(delete_payload=m.DeletePayload(keys=["doc"], filter=f))),
    filters.map(lambda f: m.DeleteVectorsOperation(delete_vectors=m.DeleteVectors(vector=["page"], filter=f))),
)
calls = st.one_of(
    call("upsert", points=structs),
    call("upsert", points=structs, update_filter=conditions, update_mode=st.sampled_from(m.UpdateMode)),
    call("upload_points", points=structs, wait=st.just(True), max_retries=st.just(0)),
    call("update_vectors", points=some(m.PointVectors), update_filter=conditions),
    call("delete", points_selector=selectors),
    call("delete_vectors", vectors=fields, points=selectors),
    call("set_payload", payload=payloads, points=selectors, key=st.sampled_from([None, "tag"])),
    call("overwrite_payload", payload=payloads, points=selectors),
    call("delete_payload", keys=st.sampled_from([["doc"], ["tag.doc"]]), points=selectors),
    call("clear_payload", points_selector=selectors),
)
batches = call("batch_update_points", update_operations=st.lists(operations, min_size=1, max_size=3))


def outcome(client, name, method, arguments):
    try:
        getattr(client, method)(name, **arguments)
    except Exception as error:
        return type(error)


@on("local", "grpc", "rest", "async-local")
@settings(max_examples=30)
@given(choices=st.data())
@mended_stock
def test_same_data_and_same_results(site, choices):
    client = site.hooked(rerank=1)
    for owner, name in ((client, "c"), (site.stock, "stock")):
        owner.delete_collection(name)
        owner.create_collection(name, {"page": multi(), "dense": dense()})

    steps = st.lists(calls | batches, min_size=4, max_size=12)
    for step in [choices.draw(call("upsert", points=structs)), *choices.draw(steps)]:
        assert outcome(client, "c", *step) == outcome(site.stock, "stock", *step)
        assert_same_data(dump(client, "c"), dump(site.stock, "stock"))
        assert_faceted(site.stock, fields=["page"])
        request = {"query": data.page(0, rows=5), "using": "page", "query_filter": choices.draw(conditions)}
        assert_same_hits(client.query_points("c", **request).points, site.stock.query_points("stock", **request).points)


@on("local", "grpc")
@settings(max_examples=20)
@given(choices=st.data())
def test_whatever_a_stock_client_writes_the_next_search_agrees_with_exact_search(site, choices):
    """Only a stock `update_vectors` is left out, as it keeps the facets of the page that it replaces."""
    client = site.hooked(Compressor(keep=1), rerank=2, storage="float32")
    client.delete_collection("c")
    client.create_collection("c", {"page": multi(), "dense": dense()})
    client.upsert(
        "c", [m.PointStruct(id=key, vector=vectors(key, key, ["page"]), payload={"doc": key % 2}) for key in range(14)]
    )
    for method, arguments in choices.draw(st.lists(calls, min_size=4, max_size=10)):
        outcome(
            client if method == "update_vectors" else choices.draw(st.sampled_from([client, site.stock])),
            "c",
            method,
            arguments,
        )
        request = {
            "query": data.page(choices.draw(seeds), rows=5),
            "using": "page",
            "query_filter": choices.draw(conditions),
        }
        assert_same_hits(*(one.query_points("c", limit=3, **request).points for one in (client, site.stock)))
