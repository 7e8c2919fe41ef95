"""Two-stage search: the facets name candidates, and the user's own request runs on those originals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from qdrant_client import models

from magic_vdb.store import STAMP_KEY, Collection, PageId
from magic_vdb.store.shortlist import Shortlist
from magic_vdb_qdrant import filters, queries
from magic_vdb_qdrant.backend import is_not_found, is_refusal
from magic_vdb_qdrant.call import Call
from magic_vdb_qdrant.points import point_id
from magic_vdb_qdrant.queries import Scan

_GROWTH = 4
_DEEPEST = 10_000
"""Groups that are still not full with this many candidates are left to a scan of the originals."""


def search(call: Call) -> Any:
    try:
        result = _through_facets(call)
    except Exception as error:
        if not (is_not_found(error) or is_refusal(error)):
            raise
        cause = error
    else:
        return call.forward() if result is None else result
    # If the fault is in the user's request, this raises the stock error. If not, the facets have just been dropped,
    # or strict mode or a narrow token forbids one of our requests.
    result = call.forward()
    call.catalog.counters.add("searches_fell_back")
    call.catalog.warn_once(f"searches of {call.name!r} are scanning the originals, after this error:", cause)
    return result


def _through_facets(call: Call) -> Any | None:
    """None for a call that passes through."""
    collection = call.collection(writing=False)
    if collection is None:
        return None
    manifest = collection.manifest
    if not manifest.keep_originals:
        return call.forward(**in_place(call, collection))
    call.catalog.counters.add("searches")
    requests = _requests(call)
    scans = [queries.scans(request, collection.name, manifest) for request in requests]
    groupable = filters.is_copied(call.args.get("group_by", ""), manifest.skip_payload)
    if not (any(scans) and groupable and (shortlist := collection.shortlist(call.store(collection)))):
        call.catalog.counters.add("searches_fell_back", any(scans))
        return None
    stages = _TwoStages(call, collection, shortlist)
    if call.method == "query_points_groups":
        return stages.groups(requests[0], scans[0])
    responses = stages.points(requests, scans)
    return responses if call.method == "query_batch_points" else responses[0]


def in_place(call: Call, collection: Collection) -> dict[str, Any]:
    """The arguments to change, for a collection that holds facets alone."""
    call.catalog.counters.add("searches")
    requests = [queries.for_facets_in_place(request, collection.manifest) for request in _requests(call)]
    changes = {"requests": requests} if call.method == "query_batch_points" else queries.as_arguments(requests[0])
    return changes | {"collection_name": collection.name if collection.is_held else call.name}


def _requests(call: Call) -> Sequence[models.QueryRequest]:
    return list(call.args["requests"]) if call.method == "query_batch_points" else [queries.from_arguments(call.args)]


def _send(call: Call, name: str, requests: Sequence[models.QueryRequest]) -> list[Any]:
    """Make the user's call with these requests in place of theirs."""
    if call.method == "query_batch_points":
        return list(call.forward(collection_name=name, requests=requests))
    return [call.forward(**queries.as_arguments(request), collection_name=name) for request in requests]


@dataclass(frozen=True)
class _TwoStages:
    call: Call
    collection: Collection
    shortlist: Shortlist

    def points(self, requests: Sequence[models.QueryRequest], scans: list[list[Scan]]) -> list[Any]:
        alone = [index for index, found in enumerate(scans) if self._answer_alone(found)]
        rest = [index for index in range(len(requests)) if index not in alone]
        responses = {}
        if alone:
            answers = self._from_facets([(requests[index], scans[index][0]) for index in alone])
            for index, answer in zip(alone, answers, strict=True):
                self._restore(answer.points, requests[index])
                responses[index] = answer
        if rest:
            found = iter(self._find([scan for index in rest for scan in scans[index]]))
            limited = [self._limited(requests[i], [(scan, next(found)) for scan in scans[i]]) for i in rest]
            responses.update(zip(rest, _send(self.call, self.collection.name, limited), strict=True))
        return [responses[index] for index in range(len(requests))]

    def groups(self, request: models.QueryRequest, scans: list[Scan]) -> Any:
        if self._answer_alone(scans):
            [result] = self._from_facets([(request, scans[0])])
            self._restore([hit for group in result.groups for hit in group.hits], request)
            return result

        def grouped(found: list[list[PageId] | None]) -> Any:
            return _send(
                self.call, self.collection.name, [self._limited(request, list(zip(scans, found, strict=True)))]
            )[0]

        size = self.call.args.get("group_size", 3)
        scans = [replace(scan, wanted=scan.wanted * size) for scan in scans]
        while True:
            found = self._find(scans)
            result = grouped(found)
            depths = [self.shortlist.depth(scan.wanted) for scan in scans]
            if all(ids is None or len(ids) < depth for ids, depth in zip(found, depths, strict=True)):
                return result
            if len(result.groups) >= (request.limit or queries.DEFAULT_LIMIT):
                break
            if max(depths) >= _DEEPEST:
                self.call.catalog.counters.add("searches_fell_back")
                return self.call.forward()
            scans = [replace(scan, wanted=depth * _GROWTH) for scan, depth in zip(scans, depths, strict=True)]

        # A short group may simply have few pages, so ask for its members and leave the depth alone.
        short = [
            models.FieldCondition(key=self.call.args["group_by"], match=models.MatchValue(value=group.id))
            for group in result.groups
            if len(group.hits) < size
        ]
        if not short:
            return result
        members = iter(self._find([scan.within(group, size) for scan in scans for group in short]))
        return grouped([[*(ids or ()), *(page for _ in short for page in next(members) or ())] for ids in found])

    def _answer_alone(self, scans: list[Scan]) -> bool:
        return self.shortlist.facets_alone and len(scans) == 1 and scans[0].plain

    def _find(self, scans: list[Scan]) -> list[list[PageId] | None]:
        """Each scan's best pages by their facets, in one request. None where a batch reports an error for it."""
        asks = [scan.ask.model_copy(update={"limit": self.shortlist.depth(scan.wanted)}) for scan in scans]
        name, backend = self.call.store(self.collection).name("facets"), self.call.backend
        shared = {key: self.call.args.get(key) for key in ("consistency", "timeout")}
        if len(asks) == 1 and not self.call.args.get("on_error"):
            responses = [backend.query_points(name, **queries.as_arguments(asks[0]), **shared)]
        else:
            on_error = self.call.args.get("on_error")
            responses = backend.query_batch_points(name, asks, **shared, on_error=on_error) if asks else []
        return [None if reply.error else [hit.id for hit in reply.points] for reply in responses]

    def _limited(
        self, request: models.QueryRequest, found: list[tuple[Scan, list[PageId] | None]]
    ) -> models.QueryRequest:
        candidates = {scan.path: self.shortlist.candidates(ids) for scan, ids in found if ids is not None}
        return queries.limited(request, candidates)

    def _from_facets(self, pairs: list[tuple[models.QueryRequest, Scan]]) -> list[Any]:
        asks = [
            request.model_copy(
                update={"query": scan.ask.query, "params": scan.ask.params or request.params, "with_vector": False}
            )
            for request, scan in pairs
        ]
        return _send(self.call, self.call.store(self.collection).name("facets"), asks)

    def _restore(self, hits: list[models.ScoredPoint], request: models.QueryRequest) -> None:
        """Give hits from the facets the payloads and vectors that their originals would have come with."""
        for hit in hits:
            if hit.payload:
                hit.payload = {key: value for key, value in hit.payload.items() if key != STAMP_KEY}
        if not hits or not (request.with_vector or (request.with_payload and self.collection.manifest.skip_payload)):
            return
        records = self.call.backend.retrieve(
            self.collection.name,
            [hit.id for hit in hits],
            with_payload=request.with_payload or False,
            with_vectors=request.with_vector or False,
            shard_key_selector=request.shard_key,
            consistency=self.call.args.get("consistency"),
        )
        originals = {point_id(record.id): record for record in records}
        for hit in hits:
            if original := originals.get(point_id(hit.id)):
                hit.payload, hit.vector = original.payload, original.vector


HANDLERS: dict[str, Callable[[Call], Any]] = dict.fromkeys(
    ("query_points", "query_batch_points", "query_points_groups"), search
)
