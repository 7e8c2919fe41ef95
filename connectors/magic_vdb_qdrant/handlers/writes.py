"""Writes of vectors. Each page is checked, gains its facets and its summary, and goes in the user's own request."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from qdrant_client import models

from magic_vdb import AccessError, ManifestError
from magic_vdb.connector.batching import by_bytes
from magic_vdb.connector.collection import Collection
from magic_vdb.connector.options import too_short
from magic_vdb.connector.page import number_or_uuid
from magic_vdb.formats.manifest import MANIFEST_KEY
from magic_vdb_qdrant.adapter import filters, metadata, points, wire
from magic_vdb_qdrant.adapter.backend import is_forbidden, is_unknown_vector
from magic_vdb_qdrant.adapter.manifest import manifest_of
from magic_vdb_qdrant.adapter.points import Point
from magic_vdb_qdrant.handlers.call import Call

_TRIES = 3


class _Changed(ManifestError):
    """The collection's manifest changed while pages were being compressed for it."""

    def __str__(self) -> str:
        return "the collection's manifest kept changing, so nothing was written: repeat the call"


def upsert(call: Call, collection: Collection) -> Any:
    result, manifest = None, manifest_of(collection)
    for run in wire.split(call.backend, _completed(call, collection, call.args["points"]), manifest):
        result = call.forward(points=wire.structs(call.backend, run, manifest))
    return result or call.forward()


def update_vectors(call: Call, collection: Collection) -> Any:
    result, manifest = None, manifest_of(collection)
    for run in wire.split(call.backend, _completed(call, collection, call.args["points"], is_update=True), manifest):
        result = call.forward(points=[wire.update(point.id, point.stored(manifest)[0]) for point in run])
        for after in _after_updating(
            collection, run, call.args.get("update_filter"), call.args.get("shard_key_selector")
        ):
            call.backend.delete_vectors(
                call.name,
                after.vector,
                after.filter,
                wait=call.args.get("wait", True),
                shard_key_selector=after.shard_key,
            )
    return result or call.forward()


def delete_vectors(call: Call, collection: Collection) -> Any:
    return call.forward(vectors=_with_ours(collection, call.args["vectors"]))


def batch_update_points(call: Call, collection: Collection) -> Any:
    """Every operation is prepared before the first is sent, so a bad page stops them all."""
    parts = [_parts(call, collection, operation) for operation in call.args["update_operations"]]
    runs = by_bytes((part for some in parts for part in some), lambda part: part[1], wire.REQUEST_BYTES)
    results = iter([result for run in runs for result in call.forward(update_operations=[part[0] for part in run])])
    return [[next(results) for _ in some][-1] for some in parts] if parts else call.forward()


def _parts(call: Call, collection: Collection, operation: Any) -> list[tuple[Any, int]]:
    """The operations that one comes to, each with its size in bytes."""
    [(kind, body)], manifest = operation, manifest_of(collection)
    if kind == "delete_vectors":
        body = body.model_copy(update={"vector": _with_ours(collection, body.vector)})
        return [(models.DeleteVectorsOperation(delete_vectors=body), 0)]
    if kind not in ("upsert", "update_vectors"):
        return [(operation, 0)]
    given = {name: value for name, value in body if name not in ("points", "batch")}
    made = _completed(call, collection, getattr(body, "batch", None) or body.points, is_update=kind != "upsert")
    parts: list[tuple[Any, int]] = []
    for run in wire.split(call.backend, made, manifest):
        size = sum(wire.size(call.backend, point, manifest) for point in run)
        if kind == "upsert":
            listed = models.PointsList.model_construct(
                points=[wire.struct(p.id, *p.stored(manifest)) for p in run], **given
            )
            parts.append((models.UpsertOperation.model_construct(upsert=listed), size))
            continue
        updates = [wire.update(point.id, point.stored(manifest)[0]) for point in run]
        update = models.UpdateVectors.model_construct(points=updates, **given)
        parts.append((models.UpdateVectorsOperation.model_construct(update_vectors=update), size))
        afterwards = _after_updating(collection, run, body.update_filter, body.shard_key)
        parts += [(models.DeleteVectorsOperation(delete_vectors=after), 0) for after in afterwards]
    return parts or [(operation, 0)]


def _completed(call: Call, collection: Collection, given: Any, *, is_update: bool = False) -> list[Point]:
    """The points, checked, and with what is derived from their pages."""
    deriver, is_local = collection.deriver(call), call.backend.transport == "local"
    parsed = [points.parse(point, collection, is_local=is_local) for point in points.unbatched(given)]
    if is_update and collection.manifest.compressor.method.needs:  # Their hints are in the stored payloads.
        stored = wire.read(call.backend, call.name, [point.id for point in parsed], [], manifest_of(collection))
        payloads = {number_or_uuid(point.id): point.payload for point in stored}
        parsed = [replace(point, payload=payloads.get(number_or_uuid(point.id), {})) for point in parsed]
    parsed = [points.checked(point, collection) for point in parsed]
    if call.name in call.memory.unwritten and parsed and not is_update:
        _leave_short_fields(call, collection, parsed)
    try:
        parsed = deriver.derive(parsed)
    except AccessError as error:
        if not collection.manifest.keep_originals:
            raise
        call.catalog.warn_once(
            f"pages are written to {call.name!r} without facets, and searches score them in full:",
            f"{error}. Give the client that calibration, or run `magic-vdb verify --repair`.",
        )
    if (now := call.collection()) is None or now.manifest != collection.manifest:
        raise _Changed
    now.pages += 0 if is_update else len(parsed)
    return parsed


def _leave_short_fields(call: Call, collection: Collection, first: Sequence[Point]) -> None:
    """Of several fields that nobody chose between, those with nothing to gain are not compressed after all."""
    call.memory.unwritten.discard(call.name)
    manifest, short = manifest_of(collection), too_short([point.vectors for point in first])
    if short:
        left = manifest.but(fields={name: field for name, field in manifest.fields.items() if name not in short})
        try:
            metadata.note(call.backend, call.name, {MANIFEST_KEY: left.text()})
        except Exception as error:
            if not is_forbidden(error):
                raise
        call.memory.created[call.name] = left
        call.catalog.forget()
        raise _Changed


def _after_updating(
    collection: Collection, run: Sequence[Point], condition: Any, shard_key: Any
) -> list[models.DeleteVectors]:
    """What must not outlast new vectors: facets that were not made again, or an original that they have replaced."""
    manifest, deletes = manifest_of(collection), []
    for field in manifest.fields:
        names = manifest.names(field)
        is_finalized = manifest.finalized and not manifest.in_place
        ids = [point.id for point in run if field in point.vectors and (field in point.derived) == is_finalized]
        if ids:
            selected = filters.all_of(filters.among(ids), filters.parse(condition))
            doomed = [field] if is_finalized else names.added
            deletes.append(models.DeleteVectors.model_construct(vector=doomed, filter=selected, shard_key=shard_key))
    return deletes


def _with_ours(collection: Collection, names: Sequence[str]) -> list[str]:
    manifest = manifest_of(collection)
    return [*names, *(ours for name in names if name in manifest.fields for ours in manifest.names(name).added)]


def writing(handle: Callable[[Call, Collection], Any]) -> Callable[[Call], Any]:
    """A handler that starts again when the collection turns out to be other than this client thought."""

    def handler(call: Call) -> Any:
        if "points" in call.args and hasattr(call.args["points"], "__next__"):
            call = replace(call, args=call.args | {"points": list(call.args["points"])})
        known = call.collection()
        # An alias may have moved, and without waiting we would not hear that the server refused our vectors.
        is_blind = bool(known and call.args.get("wait") is False and manifest_of(known).home != call.name)
        for tries_left in reversed(range(_TRIES)):
            collection = call.collection(fresh=is_blind)
            try:
                return handle(call, collection) if collection else call.forward()
            except Exception as error:
                if not (tries_left and (isinstance(error, ManifestError) or is_unknown_vector(error))):
                    raise
                call.catalog.forget()
        return None

    return handler


HANDLERS: dict[str, Callable[[Call], Any]] = {
    "upsert": writing(upsert),
    "update_vectors": writing(update_vectors),
    "delete_vectors": writing(delete_vectors),
    "batch_update_points": writing(batch_update_points),
}
