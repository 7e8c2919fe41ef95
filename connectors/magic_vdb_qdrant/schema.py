"""Create, change and delete collections, and the facets with them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import TypeAdapter
from qdrant_client import grpc, models
from qdrant_client.conversions.conversion import GrpcToRest

from magic_vdb import SettingsError
from magic_vdb.store import MANIFEST_KEY, Description, Manifest, companions, facets_name
from magic_vdb_qdrant import filters, storage
from magic_vdb_qdrant.call import Call
from magic_vdb_qdrant.config import bare_if_unnamed, by_name, check_datatypes, multivectors

_VECTORS: TypeAdapter[Any] = TypeAdapter(models.VectorsConfig | None)


def create_collection(call: Call) -> Any:
    vectors, manifest = _plan(call)
    calibration = call.catalog.options.compressor.calibration
    try:
        if manifest and not call.backend.collection_exists(call.name):
            create = partial(
                _create_originals if manifest.keep_originals else _create_in_place, call, vectors, manifest
            )
            return companions.create(call.server, call.name, manifest, calibration, create)
        result = call.forward()
        copy = MANIFEST_KEY in (call.args.get("metadata") or {}) and call.server.describe(call.name)
        if copy and copy.manifest and not copy.manifest.keep_originals:
            companions.build(call.server, copy, copy.manifest, calibration)
        return result
    finally:
        call.catalog.forget()


def recreate_collection(call: Call) -> Any:
    # Whatever would be refused is refused while the old collection still exists.
    if _plan(call)[1] and not _finalized(call):
        companions.check_free(call.server, call.name)
    _delete(call)
    return create_collection(replace(call, method="create_collection"))


def update_collection(call: Call) -> Any:
    collection = call.collection(writing=True)
    if collection and not collection.manifest.keep_originals:
        changes = call.args.get("vectors_config")
        of_fields = changes.items() if isinstance(changes, dict) else ()
        quantizations = [diff.quantization_config for name, diff in of_fields if name in collection.manifest.fields]
        is_binary = any(map(_is_binary, [call.args.get("quantization_config"), *quantizations]))
        if is_binary and collection.manifest.storage.precision != "binary":
            raise SettingsError(f"{call.name!r} holds facets alone, which binary quantization would ruin")
    result = call.forward()
    if collection and collection.manifest.keep_originals and (params := call.args.get("collection_params")):
        call.backend.update_collection(
            facets_name(collection.name), collection_params=params, timeout=call.args.get("timeout")
        )
    return result


def delete_vector_name(call: Call) -> Any:
    collection, field = call.collection(writing=True), call.args["vector_name"]
    result = call.forward()
    if collection and field in collection.manifest.fields:
        holder = collection.holder.name
        left = {name: kept for name, kept in collection.manifest.fields.items() if name != field}
        manifest = collection.manifest.but(fields=left)
        if left or holder == collection.name:
            call.server.note(holder, MANIFEST_KEY, manifest.text() if left else "")
        if not left:
            for name in companions.of(call.server, collection.first_name):
                call.backend.delete_collection(name)
        elif holder != collection.name:
            call.forward(collection_name=holder)
    call.catalog.forget()
    return result


def _on_both(call: Call) -> Any:
    collection = call.collection(writing=True)
    result = call.forward()
    if collection and collection.manifest.keep_originals:
        field = call.args.get("field_name")
        if field is None or filters.is_copied(field, collection.manifest.skip_payload):
            call.forward(collection_name=facets_name(collection.name))
    return result


def cluster_collection_update(call: Call) -> Any:
    keys = models.CreateShardingKeyOperation | models.DropShardingKeyOperation
    return _on_both(call) if isinstance(call.args["cluster_operation"], keys) else call.forward()


def _plan(call: Call) -> tuple[dict[str, models.VectorParams], Manifest | None]:
    config = call.args.get("vectors_config")
    if isinstance(config, grpc.VectorsConfig):
        config = GrpcToRest.convert_vectors_config(config)
    vectors = by_name(_VECTORS.validate_python(config))
    if MANIFEST_KEY in (call.args.get("metadata") or {}):  # A copy of a collection that already holds facets.
        return vectors, None
    manifest = call.catalog.options.manifest(Description(call.name, {}, None, multivectors(vectors)))
    if manifest:
        check_datatypes(call.name, vectors, manifest)
    return vectors, manifest and call.server.settle(manifest)


def _create_originals(call: Call, vectors: dict[str, models.VectorParams], manifest: Manifest) -> Any:
    """Only candidates are read from the originals, so they stay on disk unless the user placed them."""
    mapped = {
        name: params.model_copy(update={"on_disk": True})
        for name, params in vectors.items()
        if name in manifest.fields and params.on_disk is None and params.memory is None
    }
    return call.forward(vectors_config=bare_if_unnamed(vectors | mapped))


def _create_in_place(call: Call, vectors: dict[str, models.VectorParams], manifest: Manifest) -> Any:
    """A field cannot opt out of the collection's quantization, so that moves to each of the other fields."""
    shared = call.args.get("quantization_config")
    graph = None if call.args.get("hnsw_config") else storage.NO_GRAPH
    changed = {
        name: params.model_copy(
            update={"hnsw_config": params.hnsw_config or graph, **storage.field_settings(manifest, name)}
            if name in manifest.fields
            else {"quantization_config": params.quantization_config or shared}
        )
        for name, params in vectors.items()
    }
    metadata = {**(call.args.get("metadata") or {}), MANIFEST_KEY: manifest.text()}
    return call.forward(vectors_config=bare_if_unnamed(changed), quantization_config=None, metadata=metadata)


def _delete(call: Call) -> Any:
    """Qdrant does not resolve aliases here. Nor do we, except for the one that stands for finalized facets."""
    own = partial(call.backend.delete_collection, _finalized(call) or call.name, timeout=call.args.get("timeout"))
    try:
        found = call.server.describe(call.name)
        return companions.drop(call.server, call.name, own) if found and found.multivectors else own()
    finally:
        call.catalog.forget()


def _finalized(call: Call) -> str | None:
    found = call.server.resolve(call.name)
    is_stand_in = found and found.name == facets_name(call.name) and found.manifest and found.manifest.finalized
    return facets_name(call.name) if is_stand_in else None


def _is_binary(quantization: Any) -> bool:
    if isinstance(quantization, grpc.QuantizationConfigDiff):
        return quantization.HasField("binary")
    return isinstance(quantization, models.BinaryQuantization)


HANDLERS: dict[str, Callable[[Call], Any]] = {
    "create_collection": create_collection,
    "recreate_collection": recreate_collection,
    "update_collection": update_collection,
    "delete_collection": _delete,
    "delete_vector_name": delete_vector_name,
    "cluster_collection_update": cluster_collection_update,
    **dict.fromkeys(("create_vector_name", "update_collection_aliases"), Call.forward_and_forget),
    **dict.fromkeys(("create_payload_index", "delete_payload_index", "create_shard_key", "delete_shard_key"), _on_both),
}
