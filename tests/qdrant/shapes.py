"""Shorthand for collections, points and comparisons."""

import numpy as np
import pytest
from qdrant_client import models as m

from magic_vdb.store import STAMP_KEY
from magic_vdb.store.stamp import same_source, stamp
from tests import data


def multi(dim=data.DIM, distance=m.Distance.COSINE, **more):
    max_sim = m.MultiVectorConfig(comparator=m.MultiVectorComparator.MAX_SIM)
    return m.VectorParams(size=dim, distance=distance, multivector_config=max_sim, **more)


def dense(dim=4):
    return m.VectorParams(size=dim, distance=m.Distance.COSINE)


def where(key, value):
    return m.Filter(must=[m.FieldCondition(key=key, match=m.MatchValue(value=value))])


def points(pages, field=None):
    return [
        m.PointStruct(id=index, vector={field: page} if field else page, payload={"n": index, "doc": index % 5})
        for index, page in enumerate(pages)
    ]


def filled(client, count=30, name="c", **params):
    pages = data.pages(count)
    client.create_collection(name, multi(**params))
    client.upsert(name, points(pages))
    return pages


def dump(client, name):
    """Each point's payload and named vectors."""
    records, _ = client.scroll(name, limit=10_000, with_vectors=True)
    return {r.id: (r.payload, r.vector if isinstance(r.vector, dict) else {"": r.vector}) for r in records}


def assert_same_data(left, right):
    assert left.keys() == right.keys()
    for key, (payload, vectors) in left.items():
        assert payload == right[key][0]
        assert vectors.keys() == right[key][1].keys()
        for name, vector in vectors.items():
            np.testing.assert_allclose(vector, right[key][1][name], atol=1e-6)


def assert_same_hits(found, expected):
    assert [hit.score for hit in found] == pytest.approx([hit.score for hit in expected], abs=1e-4)
    assert [(hit.id, hit.payload, hit.shard_key) for hit in found] == [(h.id, h.payload, h.shard_key) for h in expected]
    assert [hit.vector is None for hit in found] == [hit.vector is None for hit in expected]


def assert_mirrored(stock, name="c", fields=("",), keep=0.1):
    """The facet collection has each page, its payload, and facets stamped as made from what it now holds."""
    originals, facets = dump(stock, name), dump(stock, f"{name}__facets")
    assert originals.keys() == facets.keys()
    for key, (payload, vectors) in originals.items():
        copied, made = facets[key]
        pages = {field: np.array(vectors[field], np.float32) for field in fields if vectors.get(field)}
        pages = {field: rows[rows.any(1)] for field, rows in pages.items()}
        assert same_source(copied.pop(STAMP_KEY), stamp(pages))
        assert copied == payload
        assert {f: len(rows) for f, rows in made.items() if rows} == {
            f: -(-len(rows) // round(1 / keep)) for f, rows in pages.items()
        }
