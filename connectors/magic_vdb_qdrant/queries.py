"""Read and rewrite a query request, which is a tree of stages: the request itself and its prefetches."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeAlias, TypeVar
from uuid import UUID

import numpy as np
from pydantic import BaseModel, TypeAdapter
from qdrant_client import models

from magic_vdb.pages import Matrix
from magic_vdb.store import Manifest, PageId
from magic_vdb_qdrant import filters, storage
from magic_vdb_qdrant.points import multivector

Stage = TypeVar("Stage", models.QueryRequest, models.Prefetch)
Path: TypeAlias = tuple[int, ...]

DEFAULT_LIMIT = 10
_PREFETCHES: TypeAdapter[Any] = TypeAdapter(models.Prefetch | list[models.Prefetch] | None)
_WITH_VECTORS = (
    list,
    models.NearestQuery,
    models.RecommendQuery,
    models.DiscoverQuery,
    models.ContextQuery,
    models.RelevanceFeedbackQuery,
)
_ARGUMENT_NAMES = {
    "shard_key": "shard_key_selector",
    "filter": "query_filter",
    "params": "search_params",
    "with_vector": "with_vectors",
}


def from_arguments(args: Mapping[str, Any]) -> models.QueryRequest:
    """The request that `query_points` or `query_points_groups` describes."""
    given = {name: args.get(_ARGUMENT_NAMES.get(name, name)) for name in models.QueryRequest.model_fields}
    given["filter"] = filters.parse(given["filter"])
    if isinstance(given["params"], dict):
        given["params"] = models.SearchParams(**given["params"])
    given["prefetch"] = _PREFETCHES.validate_python(given["prefetch"])
    return models.QueryRequest.model_construct(**given)


def as_arguments(request: models.QueryRequest) -> dict[str, Any]:
    return {_ARGUMENT_NAMES.get(name, name): value for name, value in request if value is not None}


@dataclass(frozen=True)
class Scan:
    """A stage that would scan a compressed field, and what to ask the facets in its place."""

    path: Path
    """Where it is in the tree, as indices of prefetches."""
    wanted: int
    """How many of the best pages it uses."""
    ask: models.QueryRequest
    plain: bool
    """Whether it is the whole request, and the facets could answer that by themselves."""

    def within(self, condition: Any, wanted: int) -> Self:
        ask = self.ask.model_copy(update={"filter": filters.narrowed(self.ask.filter, condition)})
        return replace(self, ask=ask, wanted=wanted)


def scans(request: models.QueryRequest, collection: str, manifest: Manifest) -> list[Scan]:
    """A stage with prefetches only rescores or fuses, so only leaves scan. Each obeys the filters above it too."""

    def walk(stage: Any, path: Path, above: models.Filter | None) -> Iterator[Scan]:
        condition = filters.narrowed(stage.filter, above) if above else stage.filter
        if prefetches := filters.listed(stage.prefetch):
            for index, prefetch in enumerate(prefetches):
                yield from walk(prefetch, (*path, index), condition)
            return
        field = manifest.fields.get(stage.using or "")
        nearest, mmr = _nearest(stage), getattr(stage.query, "mmr", None)
        exact = getattr(stage.params, "exact", False) or _is_blank(nearest)
        if field is None or nearest is None or exact or not filters.facets_can_answer(condition, manifest):
            return

        wanted = (stage.limit or DEFAULT_LIMIT) + (getattr(stage, "offset", 0) or 0)
        wanted = max(wanted, (mmr and mmr.candidates_limit) or 0)
        lookup = None
        if isinstance(nearest, list):
            nearest = _for_facets(nearest, stage.using or "", manifest)
        elif manifest.compressor.dimensions:  # Qdrant would give the facets the example's full rows.
            return
        else:
            # The example is read from the originals, and may itself come back as a candidate.
            lookup = stage.lookup_from or models.LookupLocation(collection=collection, vector=stage.using)
            wanted += 1
        ask = models.QueryRequest.model_construct(
            query=models.NearestQuery.model_construct(nearest=nearest),
            using=stage.using,
            filter=condition,
            params=storage.search_params(manifest.storage),
            lookup_from=lookup,
            shard_key=request.shard_key,
            with_payload=False,
        )
        yield Scan(path, wanted, ask, plain=not (path or mmr or lookup))

    return list(walk(request, (), None))


def limited(request: models.QueryRequest, candidates: Mapping[Path, list[PageId]]) -> models.QueryRequest:
    """The user's request, with each scan limited to its candidates."""

    def limit(stage: Stage, path: Path) -> dict[str, Any]:
        if path not in candidates:
            return {}
        changes = {"filter": filters.among(stage.filter, candidates[path])}
        nearest = _nearest(stage)
        # Local mode refuses the flat query that a server takes as one row.
        if isinstance(nearest, list) and not isinstance(nearest[0], list):
            mmr = getattr(stage.query, "mmr", None)
            return changes | {"query": models.NearestQuery(nearest=[nearest], mmr=mmr)}
        return changes

    return _rewritten(request, limit)


def for_facets_in_place(request: models.QueryRequest, manifest: Manifest) -> models.QueryRequest:
    """The facets' field is a dot product, so where the user declared cosine, we normalise what Qdrant would have.

    Truncated facets also need a truncated query.
    """

    def normalise(stage: Stage, _: Path) -> dict[str, Any]:
        field, query = stage.using or "", stage.query
        if field not in manifest.fields or not isinstance(query, _WITH_VECTORS):
            return {}
        if isinstance(nearest := _nearest(stage), list) and not _is_blank(nearest):
            rows = _for_facets(nearest, field, manifest)
            query = models.NearestQuery.model_construct(nearest=rows, mmr=getattr(query, "mmr", None))
        else:
            query = _each_vector(query, partial(manifest.for_facets, field))
        return {"query": query, "params": stage.params or storage.search_params(manifest.storage)}

    return _rewritten(request, normalise)


def _for_facets(tokens: list[Any], field: str, manifest: Manifest) -> Any:
    """Most queries have unit rows already, and are quicker sent as they came."""
    rows = multivector(tokens, "the query", manifest.dims(field))
    scored = manifest.for_facets(field, rows)
    is_same = isinstance(tokens[0], list) and scored.shape == rows.shape and np.abs(scored - rows).max() < 1e-6
    return tokens if is_same else scored.tolist()


def _rewritten(stage: Stage, changes: Callable[[Any, Path], dict[str, Any]], path: Path = ()) -> Stage:
    below = [_rewritten(part, changes, (*path, index)) for index, part in enumerate(filters.listed(stage.prefetch))]
    # A lone prefetch stays alone, as replies with prefetch scores take the request's shape.
    prefetch = below[0] if isinstance(stage.prefetch, models.Prefetch) else below or None
    return stage.model_copy(update={"prefetch": prefetch, **changes(stage, path)})


def _nearest(stage: Any) -> Any:
    """The vectors or the point id of a nearest-neighbour stage, and None for any other."""
    nearest = stage.query.nearest if isinstance(stage.query, models.NearestQuery) else stage.query
    return nearest if isinstance(nearest, list | int | str | UUID) else None


def _is_blank(nearest: Any) -> bool:
    """Programs send zeros when they want a filter's matches and no ranking."""
    return isinstance(nearest, list) and not any(any(filters.listed(row)) for row in nearest)


def _each_vector(value: Any, change: Callable[[Matrix], Matrix]) -> Any:
    """A query of any kind, with each vector in it changed."""
    if isinstance(value, BaseModel):
        return value.model_copy(update={name: _each_vector(part, change) for name, part in value})
    if isinstance(value, list) and value and isinstance(value[0], float):
        return change(np.asarray(value, np.float32)).tolist()
    return [_each_vector(part, change) for part in value] if isinstance(value, list) else value
