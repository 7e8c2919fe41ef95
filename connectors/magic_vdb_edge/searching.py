"""A search's stages and its filter, as the engine's requests."""

from operator import attrgetter
from typing import Any

import numpy as np
import qdrant_edge as edge

from magic_vdb.compression.summary import Summary
from magic_vdb.connector import conditions
from magic_vdb.connector.conditions import Compares, Condition, Equals, Joined
from magic_vdb.formats.manifest import Manifest
from magic_vdb.formats.storage import Hnsw
from magic_vdb.pages import Matrix
from magic_vdb.search.stages import EXACT, Stages
from magic_vdb_edge.layout import Names

_EXACTLY = edge.SearchParams(exact=True)
_ON_CODES = edge.SearchParams(quantization=edge.QuantizationSearchParams(rescore=False))
_OVERSAMPLING: dict[Any, float] = {"pq": 4, "binary": 8}


def translated(given: Any) -> Any:
    """From a `Condition`, or from the dict or the JSON of one."""
    match given:
        case Joined("any", ()):  # To Qdrant, an empty `should` is no condition at all.
            return edge.Filter(must=[edge.HasIdCondition(set())])
        case Joined(needs, parts):
            clause = {"all": "must", "any": "should", "none": "must_not"}[needs]
            return edge.Filter(**{clause: list(map(translated, parts))})  # type: ignore[arg-type]
        case Equals(key, bool() as value):  # The engine's binding would take Python's own for a number.
            return edge.FieldCondition(f'"{key}"', match=edge.MatchValue(np.bool_(value)))  # type: ignore[arg-type]
        case Equals(key, str() | int() as value):
            return edge.FieldCondition(f'"{key}"', match=edge.MatchValue(value))
        case Equals(key, value):
            return edge.FieldCondition(f'"{key}"', range=edge.RangeFloat(gte=float(value), lte=float(value)))
        case Compares(key, relation, value):
            return edge.FieldCondition(f'"{key}"', range=edge.RangeFloat(**{relation: value}))
    return translated(conditions.parse(given))


def where(condition: Condition | None, having: str | None = None, lacking: str | None = None) -> edge.Filter:
    has, lacks = ([] if name is None else [edge.HasVectorCondition(name)] for name in (having, lacking))
    return edge.Filter(must=[*([] if condition is None else [translated(condition)]), *has], must_not=[*lacks])


def search(
    engine: edge.EdgeShard,
    manifest: Manifest,
    summary: Summary | None,
    field: str,
    tokens: Matrix,
    limit: int,
    stages: Stages,
    condition: Any,
    *,
    payloads: bool,
) -> list[edge.ScoredPoint]:
    """Pages that have no facets, as after a write by the engine's own API, are scored in full beside the others."""
    names, storage = Names.of(field), manifest.storage
    tokens = manifest.fields[field].as_scored(tokens)
    exactly: dict[str, Any] = {"query": edge.Query.Nearest(tokens.tolist(), field), "params": _EXACTLY}
    if stages == EXACT:
        return engine.query(edge.QueryRequest(limit, **exactly, filter=where(condition), with_payload=payloads))

    steps: list[tuple[int, dict[str, Any]]] = []
    if stages.summary and summary:
        asked = edge.Query.Nearest(summary.of_query(tokens).tolist(), names.summary)
        steps.append((stages.summary, {"query": asked, "params": _ON_CODES}))
    if stages.facets:
        codes = edge.QuantizationSearchParams(not storage.is_quantized, True, _OVERSAMPLING.get(storage.precision))
        params = edge.SearchParams(
            storage.index.search if isinstance(storage.index, Hnsw) else None, quantization=codes
        )
        asked = edge.Query.Nearest(manifest.for_facets(field, tokens).tolist(), names.facets)
        steps.append((stages.facets, {"query": asked, "params": params}))
    steps += [(limit, exactly)] * stages.originals

    below = None
    steps[0][1]["filter"] = where(condition, field if manifest.keep_originals else None)
    for depth, step in steps[:-1]:
        below = [edge.Prefetch(depth, prefetches=below, **step)]
    staged = edge.QueryRequest(limit, prefetches=below, with_payload=payloads, **steps[-1][1])
    unseen = edge.QueryRequest(limit, **exactly, filter=where(condition, field, names.facets), with_payload=payloads)
    return sorted([*engine.query(staged), *engine.query(unseen)], key=attrgetter("score"), reverse=True)[:limit]
