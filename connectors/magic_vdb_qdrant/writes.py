"""Writes of points. Each is first checked in full and then run, so a bad page stops a batch before it starts."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from qdrant_client import models
from qdrant_client.qdrant_remote import QdrantRemote

from magic_vdb import PageError
from magic_vdb.hints import HINTS_KEY
from magic_vdb.store import Collection, PageId
from magic_vdb.store.faceting import check
from magic_vdb_qdrant import filters, wire
from magic_vdb_qdrant.call import Call
from magic_vdb_qdrant.config import by_name
from magic_vdb_qdrant.points import Point, point_id, subject, unbatched

Write: TypeAlias = Callable[[], Any]

MAX_FLOATS = 2**20 - 1
"""What a Qdrant server accepts in one multivector."""

_IDS_A_WRITE = 1000
_SELECTING = ("delete", "delete_vectors", "set_payload", "overwrite_payload", "delete_payload", "clear_payload")


def write(call: Call) -> Any:
    collection = call.collection(writing=True)
    return _prepare(call, collection)() if collection else call.forward()


def batch_update_points(call: Call) -> Any:
    collection = call.collection(writing=True)
    if collection is None or not call.args["update_operations"]:
        return call.forward()
    steps = [_prepare(_as_call(call, operation), collection) for operation in call.args["update_operations"]]
    return [step() for step in steps]


def checked(call: Call, collection: Collection, given: Any) -> Point:
    """A point, refused here if Qdrant would refuse it halfway through a batch, or store it wrongly."""
    point = Point.parse(given, collection.manifest)
    declared = by_name(collection.source.schema.config.params.vectors)
    for name, vector in point.others.items():
        is_matrix = isinstance(vector, list) and vector and isinstance(vector[0], list)
        if is_matrix and name in declared and declared[name].multivector_config is None:
            raise PageError(subject(point.page.id, name), "is a matrix, but that field holds single vectors")
    for name, rows in point.page.vectors.items():
        stored = len(rows) if collection.manifest.keep_originals else collection.manifest.compressor.most(len(rows))
        if call.backend.transport != "local" and stored > (limit := MAX_FLOATS // rows.shape[1]):
            raise PageError(
                subject(point.page.id, name),
                f"needs {stored:,} rows, past Qdrant's limit of {limit:,} at this dimension; split it, or store "
                "fewer rows with keep_originals=False",
            )
        half = declared[name].datatype == models.Datatype.FLOAT16 and declared[name].distance == models.Distance.DOT
        if half and collection.manifest.keep_originals and np.abs(rows).max() > np.finfo(np.float16).max:
            raise PageError(subject(point.page.id, name), "has a value that overflows the field's float16")
    whole = call.method == "upsert" or not collection.manifest.keep_originals
    check(point.page, collection.manifest, subject(point.page.id, ""), whole=whole)
    return point


def write_points(call: Call, collection: Collection, points: list[Point]) -> Any:
    """Run an `upsert` or an `update_vectors`."""
    store, manifest = call.store(collection, call.args.get("shard_key_selector")), collection.manifest
    # Only then is it known what the pages will hold.
    unconditional = call.args.get("update_filter") is None and call.args.get("update_mode") in (None, "upsert")
    if not manifest.keep_originals:
        pages = collection.faceting(store).in_place([point.page for point in points])
        points = [replace(point, page=page) for point, page in zip(points, pages, strict=True)]

    result = None
    for run in wire.split(call.backend, points):
        send = partial(_send_points, call, collection, run)
        if not manifest.keep_originals:
            result = send()
        elif call.method == "upsert" and unconditional:
            result = collection.mirror(store).put([point.page for point in run], send)
        else:
            touched = [point.page.id for point in run if call.method == "upsert" or point.page.vectors]
            result = collection.mirror(store).change(touched, send, vectors=True)
    return result


def _prepare(call: Call, collection: Collection) -> Write:
    if call.method in _SELECTING:
        _check_keeps_hints(call, collection)
        return partial(_write_selected, call, collection) if collection.manifest.keep_originals else call.forward
    collection.faceting(call.store(collection))
    points = [checked(call, collection, point) for point in unbatched(call.args["points"])]
    return partial(write_points, call, collection, points) if points else call.forward


def _check_keeps_hints(call: Call, collection: Collection) -> None:
    """Without them, a page's facets could be neither verified nor made again."""
    drops = {
        "clear_payload": True,
        "overwrite_payload": HINTS_KEY not in (call.args.get("payload") or ()),
        "delete_payload": HINTS_KEY in (call.args.get("keys") or ()),
    }
    if drops.get(call.method) and collection.manifest.keep_originals and collection.manifest.compressor.method.needs:
        raise PageError(call.method, f"would drop {HINTS_KEY!r}, which the facets are made from: name the other keys")


def _send(call: Call, collection: Collection, **changes: Any) -> Any:
    # The facets follow what the originals hold, so those must have been applied, not only acknowledged.
    if collection.manifest.keep_originals:
        changes["wait"] = True
        call.catalog.confirm(call.server, call.name, collection)
    return call.forward(collection_name=collection.name, **changes)


def _send_points(call: Call, collection: Collection, points: list[Point]) -> Any:
    if call.method == "upsert":
        return _send(call, collection, points=wire.structs(call.backend, points))
    updates = [models.PointVectors.model_construct(id=point.page.id, vector=point.vector()) for point in points]
    return _send(call, collection, points=updates)


def _write_selected(call: Call, collection: Collection) -> Any:
    """Run a write whose points are chosen by ids or by a filter. A filter is resolved to ids on the originals."""
    argument = "points_selector" if "points_selector" in call.args else "points"
    ids, condition, shard = QdrantRemote._try_argument_to_rest_points_and_filter(call.args[argument])
    if call.args.get("shard_key_selector") is not None:
        shard = call.args["shard_key_selector"]
    vectors = call.method == "delete_vectors"
    if ids == [] or (vectors and collection.manifest.fields.keys().isdisjoint(call.args["vectors"])):
        return call.forward()
    store = call.store(collection, shard)
    mirror = collection.mirror(store)

    runs: Iterator[list[PageId]] = store.matching("originals", condition)
    if ids is not None:
        named = [point_id(page) for page in ids]
        runs = (named[start : start + _IDS_A_WRITE] for start in range(0, len(named), _IDS_A_WRITE))
    result = None
    for run in runs:
        selector = run if ids is not None else filters.among(condition, run)
        send = partial(_send, call, collection, shard_key_selector=shard, **{argument: selector})
        result = mirror.delete(run, send) if call.method == "delete" else mirror.change(run, send, vectors=vectors)
    return result


def _as_call(batch: Call, operation: Any) -> Call:
    """One operation of `batch_update_points`, as the call that does the same."""
    [(method, body)] = operation
    given = vars(body).copy()
    args = {name: batch.args.get(name) for name in ("collection_name", "ordering", "timeout")}
    args |= {"wait": batch.args.get("wait", True), "shard_key_selector": given.pop("shard_key")}
    if method in ("upsert", "update_vectors"):
        given["points"] = given.pop("batch", None) or given["points"]
    else:
        ids, condition = given.pop("points", None), given.pop("filter", None)
        given["points_selector" if method in ("delete", "clear_payload") else "points"] = (
            condition if ids is None else ids
        )
        if method == "delete_vectors":
            given["vectors"] = given.pop("vector")
        if method == "overwrite_payload":
            given.pop("key")
    return replace(batch, method=method, args=args | given)


HANDLERS: dict[str, Callable[[Call], Any]] = {
    **dict.fromkeys(("upsert", "update_vectors", *_SELECTING), write),
    "batch_update_points": batch_update_points,
}
