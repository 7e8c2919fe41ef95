"""A query as the arguments of a call and as a request, and the hits that come back."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic import BaseModel
from qdrant_client import grpc, models
from qdrant_client.conversions.conversion import GrpcToRest

from magic_vdb_qdrant.adapter import filters
from magic_vdb_qdrant.adapter.manifest import QdrantManifest, ours
from magic_vdb_qdrant.adapter.vectors import bare_if_unnamed

_FROM_GRPC: dict[type, Callable[[Any], Any]] = {
    grpc.PrefetchQuery: GrpcToRest.convert_prefetch_query,
    grpc.SearchParams: GrpcToRest.convert_search_params,
    grpc.LookupLocation: GrpcToRest.convert_lookup_location,
}
_ARGUMENT_NAMES = {
    "shard_key": "shard_key_selector",
    "filter": "query_filter",
    "params": "search_params",
    "with_vector": "with_vectors",
}


def from_arguments(args: Mapping[str, Any]) -> models.QueryRequest:
    """The request that `query_points` or `query_points_groups` describes."""
    given: dict[str, Any] = {
        name: args.get(_ARGUMENT_NAMES.get(name, name)) for name in models.QueryRequest.model_fields
    }
    prefetches = [_model(models.Prefetch, part) for part in filters.listed(given["prefetch"])]
    given |= {
        "filter": filters.parse(given["filter"]),
        "params": _model(models.SearchParams, given["params"]),
        "lookup_from": _model(models.LookupLocation, given["lookup_from"]),
        "prefetch": prefetches if isinstance(given["prefetch"], list | tuple) else next(iter(prefetches), None),
        **{name: list(given[name]) for name in ("with_payload", "with_vector") if isinstance(given[name], tuple)},
        **{name: int(given[name]) for name in ("limit", "offset") if isinstance(given[name], str)},
    }
    return models.QueryRequest.model_construct(**given)


def _model(kind: type[BaseModel], given: Any) -> Any:
    """The stock client also takes a dict or a gRPC message in place of each model."""
    if type(given) in _FROM_GRPC:
        return _FROM_GRPC[type(given)](given)
    return None if given is None else kind.model_validate(given)


def as_arguments(request: models.QueryRequest, given: Mapping[str, Any]) -> dict[str, Any]:
    """What to change among the arguments that were `given`."""
    named = {_ARGUMENT_NAMES.get(name, name): value for name, value in request}
    return {name: value for name, value in named.items() if value is not None or given.get(name) is not None}


def with_placeholders(stage: dict[str, Any], manifest: QdrantManifest, field: str) -> dict[str, Any]:
    """The JSON of a staged request, with a name in place of each vector."""
    names = manifest.names(field)
    if "nearest" in stage.get("query", ()):
        is_short = stage["using"] == names.facets and manifest.width(field) < manifest.fields[field].dim
        name = "$SUMMARY" if stage["using"] == names.summary else "$SHORT_QUERY" if is_short else "$QUERY"
        stage = stage | {"query": {"nearest": name}}
    below = [with_placeholders(part, manifest, field) for part in filters.listed(stage.get("prefetch"))]
    return stage | ({"prefetch": below} if below else {})


def with_facets(selector: Any, manifest: QdrantManifest) -> Any:
    """A `with_vectors` that names a finalized field must fetch its facets."""
    if not (isinstance(selector, list | tuple) and manifest.finalized):
        return selector
    return list(
        dict.fromkeys([*selector, *(manifest.names(name).facets for name in selector if name in manifest.fields)])
    )


def hide_ours(records: Iterable[Any], selector: Any, manifest: QdrantManifest | None) -> None:
    """Leave the records with the user's own vectors. Where originals are gone, facets stand under their name."""
    names = {field: manifest.names(field) for field in manifest.fields} if manifest else {}
    standing = {field: its.facets for field, its in names.items() if manifest and manifest.finalized}
    added = {name for its in names.values() for name in its.added}
    asked = selector if isinstance(selector, list | tuple) else ()
    for record in records:
        if not selector:
            record.vector = None
        elif isinstance(named := record.vector, dict):
            hidden = {*added, *ours(named)}.difference(asked)
            named = {field: named[facets] for field, facets in standing.items() if facets in named} | named
            record.vector = bare_if_unnamed({name: vector for name, vector in named.items() if name not in hidden})
