"""`upload_points` and `upload_collection`: streams of any length, written a batch at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice, repeat
from typing import Any
from uuid import uuid4

from qdrant_client import models
from qdrant_client.common.client_exceptions import ResourceExhaustedResponse
from tenacity import RetryCallState, Retrying, retry_if_exception_type, retry_if_not_exception_type, wait_exponential

from magic_vdb import MagicError, ManifestError, PageError
from magic_vdb.store import Collection, PageId
from magic_vdb.store.catalog import Overtaken
from magic_vdb_qdrant import writes
from magic_vdb_qdrant.call import Call
from magic_vdb_qdrant.points import point_id

_UPSERT_ARGUMENTS = ("collection_name", "wait", "shard_key_selector", "update_filter", "update_mode")
_STOCK_QUEUE = 200
"""Batches that wait for each of the stock uploader's processes."""
_backoff = wait_exponential(multiplier=0.1, max=5)


def upload(call: Call) -> Any:
    """`parallel` and `method` have no effect on a compressed collection, as the compressor already uses every core."""
    entry = call.catalog.entry(call.server, call.name, fresh=True)
    if not entry.holds_pages:
        return call.forward()
    given = iter(call.args["points"] if call.method == "upload_points" else _zipped(call))
    if entry.collection is None:
        _until_migrated(call, given)

    upsert = replace(call, method="upsert", args={name: call.args.get(name) for name in _UPSERT_ARGUMENTS})
    retrying = _retrying(call.args.get("max_retries", 3))

    def compressed(*, writing: bool) -> Collection:
        if collection := call.collection(writing=writing):
            return collection
        raise ManifestError(f"{call.name!r} or its facets were deleted during the upload")

    # Each point becomes an array as it arrives, so a batch never holds its pages as lists of floats.
    points = (writes.checked(upsert, compressed(writing=False), point) for point in given)
    while batch := list(islice(points, call.args.get("batch_size", 64))):
        retrying(lambda: writes.write_points(upsert, compressed(writing=True), batch))
    return None


def _until_migrated(call: Call, given: Iterator[Any]) -> None:
    """Feed the stock uploader. An upload can run for hours, and must notice a migration that starts meanwhile."""
    parallel = call.args.get("parallel", 1)
    queued = call.args.get("batch_size", 64) * (1 if parallel == 1 else _STOCK_QUEUE * max(parallel, 1))
    recent: deque[PageId] = deque(maxlen=queued + 1)

    def points() -> Iterator[Any]:
        while call.collection(writing=False) is None and (point := next(given, None)) is not None:
            point = models.PointStruct(**{**point, "id": point_id(point["id"])}) if isinstance(point, dict) else point
            recent.append(point_id(point.id))
            yield point

    stock = {name: value for name, value in call.args.items() if name not in ("vectors", "payload", "ids")}
    call.backend.upload_points(**stock | {"points": points()})
    # Those that were still in its queue may have been written after the migration had passed them.
    if (collection := call.collection(writing=False)) and collection.manifest.keep_originals:
        collection.mirror(call.store(collection, call.args.get("shard_key_selector"))).follow(list(recent), {})


def _zipped(call: Call) -> Iterator[dict[str, Any]]:
    """The points of `upload_collection`. Ids are made up here, so that both collections get the same ones."""
    vectors: Iterable[Any] = call.args["vectors"]
    if isinstance(vectors, Mapping):
        names = list(vectors)
        if len({len(column) for column in vectors.values()}) > 1:
            raise PageError("the upload", "has fields with different numbers of vectors")
        vectors = (dict(zip(names, row, strict=True)) for row in zip(*vectors.values(), strict=True))
    ids = iter(uuid4, None) if call.args.get("ids") is None else iter(call.args["ids"])
    payloads = repeat(None) if call.args.get("payload") is None else iter(call.args["payload"])
    for index, vector in enumerate(vectors):
        try:
            yield {"id": next(ids), "vector": vector, "payload": next(payloads)}
        except StopIteration:
            raise PageError(f"page {index} of the upload", "has no id or payload: they ran out") from None


def _retrying(max_retries: int) -> Retrying:
    """As in the stock uploader, a rate limit is waited out and does not count as a failure."""

    def rate_limit(state: RetryCallState) -> ResourceExhaustedResponse | None:
        error = state.outcome and state.outcome.exception()
        return error if isinstance(error, ResourceExhaustedResponse) else None

    return Retrying(
        retry=retry_if_not_exception_type((MagicError, ValueError, KeyboardInterrupt, SystemExit))
        | retry_if_exception_type(Overtaken),
        stop=lambda state: state.attempt_number > max_retries and not rate_limit(state),
        wait=lambda state: limit.retry_after_s if (limit := rate_limit(state)) else _backoff(state),
        reraise=True,
    )


HANDLERS: dict[str, Callable[[Call], Any]] = dict.fromkeys(("upload_points", "upload_collection"), upload)
