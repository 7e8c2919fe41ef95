"""Searches: the user's own request, with our stages put in beneath it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from qdrant_client import models

from magic_vdb import AccessError, ManifestError
from magic_vdb.compression.summary import Summary
from magic_vdb.connector.collection import Collection
from magic_vdb.search import paging
from magic_vdb.search.stages import EXACT, Stages, stages
from magic_vdb_qdrant import compat
from magic_vdb_qdrant.adapter import requests
from magic_vdb_qdrant.adapter.backend import is_refusal, is_unknown_vector
from magic_vdb_qdrant.adapter.filling import without_facets
from magic_vdb_qdrant.adapter.manifest import manifest_of
from magic_vdb_qdrant.adapter.staging import DEFAULT_LIMIT, Stager
from magic_vdb_qdrant.handlers.call import Call

_GROWTH = 4


def search(call: Call) -> Any:
    try:
        return _search(call)
    except Exception as error:
        if not is_unknown_vector(error):
            raise
    call.catalog.forget()
    return _search(call)


def _search(call: Call) -> Any:
    is_batch, collection = call.method == "query_batch_points", call.entry().collection
    if collection is None:
        result = call.forward()
        selectors = (
            [getattr(one, "with_vector", None) for one in call.args["requests"]]
            if is_batch
            else [call.args.get("with_vectors")]
        )
        return _hidden(result, selectors, None)

    given = list(call.args["requests"]) if is_batch else [requests.from_arguments(call.args)]
    searcher = _Searcher(call, collection)
    try:
        result = searcher.run(given)
    except Exception as error:
        if not (is_refusal(error) and collection.manifest.keep_originals) or is_unknown_vector(error):
            raise
        # If the fault is in the user's request, this raises the stock error. If not, a rule forbids our stages.
        result = call.forward()
        call.catalog.warn_once(f"searches of {call.name!r} are scanning the originals, after this error:", error)
        searcher.outcomes = [(EXACT.path, "the server refused the stages")] * len(searcher.outcomes)
    for path, fallback in searcher.outcomes:
        call.catalog.counters.searched(path, fallback)
    if searcher.outcomes:
        call.catalog.monitoring.in_use(call.name, lambda: without_facets(call.backend, collection))
    return _hidden(result, [request.with_vector for request in given], collection)


def _hidden(result: Any, selectors: Sequence[Any], collection: Collection | None) -> Any:
    for reply, selector in zip(result if isinstance(result, list) else [result], selectors, strict=True):
        groups = getattr(reply, "groups", None)
        hits = reply.points if groups is None else [hit for group in groups for hit in group.hits]
        if selector or collection:
            requests.hide_ours(hits or (), selector, manifest_of(collection) if collection else None)
        requests.hide_ours([group.lookup for group in groups or () if group.lookup], True, None)
    return result


class _Searcher:
    def __init__(self, call: Call, collection: Collection) -> None:
        self._call, self._collection, self._manifest = call, collection, manifest_of(collection)
        self.outcomes: list[tuple[str, str | None]] = []
        """For each search of a compressed field, its path and why it fell back, if it did."""
        self._rescored: set[int] = set()
        """The ids of the user's requests whose hits the originals score, after stages of ours."""

    def run(self, given: Sequence[models.QueryRequest]) -> Any:
        call = self._call
        if call.method == "query_points_groups":
            return self._groups(given[0])
        tiers = [self._tiers(request) for request in given]
        sent = [request for some in tiers for request in some]
        if call.method == "query_points" and len(sent) == 1:
            return self._compared(given[0], self._forward(call, **requests.as_arguments(sent[0], call.args)))
        if call.method == "query_points":
            shared = {name: call.args.get(name) for name in ("collection_name", "consistency", "timeout")}
            call = replace(call, method="query_batch_points", args=shared)
        replies, results = iter(self._forward(call, requests=sent)), []
        for request, some in zip(given, tiers, strict=True):
            *earlier, last = [next(replies) for _ in some]
            if earlier and not any(getattr(reply, "error", None) for reply in (*earlier, last)):
                found = [reply.points for reply in (*earlier, last)]
                last.points = paging.window(
                    found, request.offset or 0, request.limit or DEFAULT_LIMIT, lambda hit: hit.id
                )
            results.append(self._compared(request, last))
        return results if self._call.method == "query_batch_points" else results[0]

    def _tiers(self, request: models.QueryRequest) -> list[models.QueryRequest]:
        """The requests to send for one of the user's: more than one only past its first page of results."""
        offset, limit = request.offset or 0, request.limit or DEFAULT_LIMIT
        ends = paging.tiers(offset, limit)
        if getattr(request.query, "mmr", None):
            ends = [offset + limit]
        first, own = self._staged(request, ends[0])
        if len(ends) == 1 or own in (None, EXACT):
            return [first]
        tiers = [first, *(self._staged(request, end, counts=False)[0] for end in ends[1:])]
        ids_only = {"with_payload": False, "with_vector": False}
        return [
            tier.model_copy(update={"offset": 0, "limit": end} | (ids_only if end <= offset else {}))
            for tier, end in zip(tiers, ends, strict=True)
        ]

    def _groups(self, request: models.QueryRequest) -> Any:
        """Candidates may crowd into a few groups. Then the search goes deeper, and short groups get their own."""
        args, limit = self._call.args, request.limit or DEFAULT_LIMIT
        size = args.get("group_size") or 3

        def ask(wanted: int, groups: Sequence[Any] = ()) -> tuple[Any, bool]:
            staged, own = self._staged(request, wanted, groups, counts=wanted == limit * size and not groups)
            is_whole = own in (None, EXACT) or wanted >= self._collection.pages
            return self._forward(self._call, **requests.as_arguments(staged, args)), is_whole

        result, is_whole = ask(wanted := limit * size)
        while len(result.groups) < limit and not is_whole:
            result, is_whole = ask(wanted := wanted * _GROWTH)
        short = [
            models.FieldCondition(key=args["group_by"], match=models.MatchValue(value=group.id))
            for group in result.groups
            if len(group.hits) < size
        ]
        return ask(wanted, short)[0] if short and not is_whole else result

    def _staged(
        self, request: models.QueryRequest, wanted: int, groups: Sequence[Any] = (), *, counts: bool = True
    ) -> tuple[models.QueryRequest, Stages | None]:
        """The request with our stages, and those of its own top stage if that searches a compressed field."""
        manifest, call = self._manifest, self._call
        stager = Stager(call.backend, self._collection, self._plan, self._summary)
        with call.catalog.counters.timing("plan"):
            staged = stager.request(request, wanted, groups)
        if manifest.keep_originals and (manifest.state != "live" or compat.wants_prefetch_scores(request)):
            cause = "prefetch scores were asked for" if manifest.state == "live" else f"the facets are {manifest.state}"
            staged, stager.fallback, stager.taken = request, cause, [EXACT] * len(stager.taken)
        elif stager.fallback:
            call.catalog.warn_once(f"searches of {call.name!r} cannot take every stage:", stager.fallback)
        if stager.taken and counts:
            self.outcomes.append((max((plan.path for plan in stager.taken), key=len), stager.fallback))
            for field, query in stager.queries:
                if field == manifest.first_field:
                    call.catalog.monitoring.asked(call.name, query)

        selector = stager.guarded(requests.with_facets(request.with_vector, manifest))
        is_own = stager.taken and (request.using or "") in manifest.fields
        if is_own and stager.queries and stager.taken[-1].originals and stager.taken[-1] != EXACT:
            self._rescored.add(id(request))
        return staged.model_copy(update={"with_vector": selector}), stager.taken[-1] if is_own else None

    def _forward(self, call: Call, **changes: Any) -> Any:
        """Qdrant takes all the stages in one request, so they are timed as one."""
        with call.catalog.counters.timing("search"):
            return call.forward(**changes)

    def _compared(self, request: models.QueryRequest, reply: Any) -> Any:
        """Offer a plain search's first page of results to the monitor. Returns the `reply`."""
        call, manifest = self._call, self._manifest
        is_plain = not (request.prefetch or request.offset or getattr(request.query, "mmr", None))
        if is_plain and manifest.keep_originals and id(request) in self._rescored:

            def exactly() -> list[float]:
                exact = {"params": models.SearchParams(exact=True), "with_payload": False, "with_vector": False}
                [found] = call.backend.query_batch_points(call.name, [request.model_copy(update=exact)])
                return [hit.score for hit in found.points]

            call.catalog.monitoring.answered(call.name, [hit.score for hit in reply.points], exactly)
        return reply

    def _plan(self, wanted: int) -> Stages:
        return stages(self._manifest, self._call.catalog.options.rerank, wanted, self._collection.pages)

    def _summary(self) -> Summary | None:
        try:
            return self._collection.summary(self._call)
        except (AccessError, ManifestError):
            return None


HANDLERS: dict[str, Callable[[Call], Any]] = dict.fromkeys(
    ("query_points", "query_batch_points", "query_points_groups"), search
)
