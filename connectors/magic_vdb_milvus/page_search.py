"""`search_pages`: pages by exact MaxSim, in either layout."""

from typing import Any

import grpc
from pydantic import Field
from pymilvus import MilvusException

from magic_vdb import SettingsError
from magic_vdb.hints import HINTS_KEY
from magic_vdb.pages import clean
from magic_vdb.settings import Settings
from magic_vdb.store import Collection, PageHit, PageId, Side
from magic_vdb.store.shortlist import Shortlist, default_depth
from magic_vdb_milvus import expressions
from magic_vdb_milvus.call import Call
from magic_vdb_milvus.ranking import MAX_DEPTH, Ranking
from magic_vdb_milvus.table import split_path

_LEAST_POOL = 40
_POOL_PER_HIT = 4
"""Token hits rank pages only roughly, so this many for each result are scored in full."""


class _Window(Settings):
    limit: int = Field(ge=1)
    offset: int = Field(ge=0)
    tokens_per_request: int | None = Field(ge=1)


def search_pages(call: Call) -> list[PageHit]:
    window = _Window(**{name: call.args[name] for name in _Window.model_fields})
    if (wanted := window.offset + window.limit) > MAX_DEPTH:
        raise SettingsError(f"offset + limit can be at most {MAX_DEPTH:,}, got {wanted:,}")
    compressed = call.collection(writing=False)
    collection = compressed or _uncompressed(call)
    field = _field(call, collection)
    declared, query = collection.manifest.fields[field], call.args["query"]
    query = query.to_numpy() if hasattr(query, "to_flat_array") else query
    tokens = declared.as_scored(clean(query, "the query", collection.manifest.dims(field)))
    store = call.search_store(collection, "partition_names")
    ranking = Ranking(store, field, tokens, call.given("filter", "filter_params"), window.tokens_per_request)

    pool = max(_LEAST_POOL, _POOL_PER_HIT * wanted)
    side: Side = "originals"
    if not collection.manifest.keep_originals:
        if of_patches := expressions.names(call.args["filter"]) & store.layout("facets").of_patches:
            raise SettingsError(
                f"{call.name!r} holds facets alone, so {sorted(of_patches)} no longer tell patches apart"
            )
        if collection.is_held:
            call.backend.load(collection.name)  # Lite unloads what is renamed.
        call.catalog.counters.add("searches")
        found = ranking.candidates("facets", pool)
    elif compressed and (first := first_stage(call, [ranking], wanted, pool)):
        shortlist, found = first
        side = "facets" if shortlist.facets_alone else side
        found = found if shortlist.facets_alone else _passing(ranking, shortlist.candidates(found))
    else:
        found = ranking.candidates("originals", default_depth(collection.manifest.compressor, wanted))
    best = list(ranking.scores(side, found).items())[window.offset : wanted]
    payloads = _payloads(call, ranking, side, [page for page, _ in best])
    return [PageHit(page, score, payloads[page]) for page, score in best if page in payloads]


def first_stage(call: Call, rankings: list[Ranking], wanted: int, pool: int) -> tuple[Shortlist, list[PageId]] | None:
    """The pages that the facets name for any of the queries, or None if the search must go to the originals.

    `pool` is how many to name when the facets alone are to answer.
    """
    store = rankings[0].store
    collection, layout = store.collection, store.layout("originals")
    absent = (
        store.uncopied | store.varying | layout.of_patches | (layout.table.columns.keys() - set(layout.table.scalars))
    )
    call.catalog.counters.add("searches")
    try:
        if not expressions.names(rankings[0].scope.get("filter")) & {*absent, HINTS_KEY}:
            shortlist = collection.shortlist(call.search_store(collection))
            if shortlist and (depth := pool if shortlist.facets_alone else shortlist.depth(wanted)) <= MAX_DEPTH:
                found = (page for ranking in rankings for page in ranking.candidates("facets", depth))
                return shortlist, list(dict.fromkeys(found))
    except (MilvusException, grpc.RpcError) as error:
        # The facets may be unloaded, dropped or forbidden. If the fault is the user's, the originals raise it again.
        if call.backend.is_loaded(collection.name):
            call.backend.load(collection.holder.name)
        call.catalog.warn_once(f"a search of {call.name!r} went to the originals, after this error:", error)
    call.catalog.counters.add("searches_fell_back")
    return None


def _uncompressed(call: Call) -> Collection:
    """A collection without facets, seen as one whose facets are not yet live."""
    source, options = call.server.resolve(call.name), call.catalog.options
    if source is None:
        raise SettingsError(f"there is no collection {call.name!r}")
    chosen = options.model_copy(
        update={"keep_originals": True, "fields": (call.args["field"] and (call.args["field"],)) or options.fields}
    )
    if (manifest := chosen.manifest(call.server.inspect(source))) is None:
        raise SettingsError(
            f"{call.name!r} has no struct array of vectors, and no declared column that the client's page_key= names. "
            "For a dynamic key, run `magic-vdb migrate --page-key`"
        )
    return Collection(source, source, manifest.but(state="building"), options, call.catalog.counters)


def _field(call: Call, collection: Collection) -> str:
    asked, fields = call.args["field"], list(collection.manifest.fields)
    matching = [path for path in fields if asked in (None, path, split_path(path)[0])]
    if len(matching) != 1:
        raise SettingsError(f"field must be one of {fields}, got {asked!r}")
    return matching[0]


def _passing(ranking: Ranking, ids: list[PageId]) -> list[PageId]:
    """Those of the pages that have a row that passes the user's filter."""
    if not (ids and ranking.scope.get("filter")):
        return ids
    layout, scope = ranking.store.layout("originals"), dict(ranking.scope)
    condition = expressions.all_of(scope.pop("filter"), layout.among(ids))
    passed = set(map(layout.page_id, ranking.store.scan(layout, condition, **scope)))
    return [page for page in ids if page in passed]


def _payloads(call: Call, ranking: Ranking, side: Side, ids: list[PageId]) -> dict[PageId, dict[str, Any]]:
    store, asked = ranking.store, call.args["output_fields"]
    everything = asked is None or "*" in asked
    skipped = store.uncopied - store.layout("originals").of_patches
    if skipped and (everything or skipped & set(asked)):
        side = "originals"
    layout = store.layout(side)
    if not (everything or layout.table.dynamic) and (unknown := set(asked) - set(layout.table.scalars)):
        raise SettingsError(f"output_fields must name scalar columns, got {sorted(unknown)}")
    columns = [*layout.table.scalars, *["$meta"] * layout.table.dynamic] if everything else list(asked)
    pages = store.rows(side, ids, columns, whole=False)
    payloads = {page: layout.payload(rows)[0] for page, rows in pages.items()}
    return (
        payloads
        if everything
        else {page: {k: v for k, v in all_.items() if k in asked} for page, all_ in payloads.items()}
    )
