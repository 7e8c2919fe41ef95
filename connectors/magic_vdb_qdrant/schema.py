"""Create, change and delete collections, and the facets with them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter
from qdrant_client import grpc, models
from qdrant_client.conversions.conversion import GrpcToRest

from magic_vdb import ManifestError, SettingsError
from magic_vdb.store import Manifest, calibration_name, facets_name
from magic_vdb_qdrant import calibrations, filters
from magic_vdb_qdrant.call import Call
from magic_vdb_qdrant.catalog import MANIFEST_KEY, bare_if_unnamed, by_name, multivectors, read_config, read_manifest

_VECTORS: TypeAdapter[Any] = TypeAdapter(models.VectorsConfig | None)
_NO_GRAPH = models.HnswConfigDiff(m=0)
"""Facets are scanned. MaxSim is no metric, and a graph on it misses pages that a deeper rescoring cannot bring back."""
_SHARED_SETTINGS = (
    "shard_number",
    "sharding_method",
    "replication_factor",
    "write_consistency_factor",
    "on_disk_payload",
    "payload",
    "timeout",
)


def create_collection(call: Call) -> Any:
    vectors, manifest = _plan(call)
    call.catalog.forget()
    if manifest is None or call.backend.collection_exists(call.name):
        result = call.forward()
        if (copied := read_manifest(call.args.get("metadata"), call.name)) and not copied.keep_originals:
            _store_calibration(call, copied)
        return result
    stale = _companions(call, refuse_foreign=True)

    # The user's name is claimed first: of two clients that race to create it, only the winner goes on.
    result = (_create_originals if manifest.keep_originals else _create_in_place)(call, vectors, manifest)
    try:
        if facets_name(call.name) in stale:
            call.backend.delete_collection(facets_name(call.name))
        _store_calibration(call, manifest)
        if manifest.keep_originals:
            _create_facets(call, manifest)
        if not call.collection(writing=True):
            raise ManifestError(f"the server did not keep the manifest of {call.name!r}: it needs Qdrant 1.16 or later")
    except Exception:
        # Left half made, the collection would pass through uncompressed when the program is run again.
        with suppress(Exception):
            if not call.backend.count(call.name).count:
                _delete(call)
        raise
    return result


def recreate_collection(call: Call) -> Any:
    if _plan(call)[1]:  # Whatever would be refused is refused while the old collection still exists.
        _companions(call, refuse_foreign=True)
    _delete(call)
    return create_collection(replace(call, method="create_collection"))


def update_collection(call: Call) -> Any:
    collection = call.collection(writing=True)
    if collection and not collection.manifest.keep_originals:
        changes = call.args.get("vectors_config")
        of_fields = changes.items() if isinstance(changes, dict) else ()
        quantizations = [diff.quantization_config for name, diff in of_fields if name in collection.manifest.fields]
        if any(map(_is_binary, [call.args.get("quantization_config"), *quantizations])):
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
        holder = call.store(collection).name("facets")
        left = {name: kept for name, kept in collection.manifest.fields.items() if name != field}
        manifest = collection.manifest.model_copy(update={"fields": left})
        if left or holder == collection.name:
            call.backend.update_collection(holder, metadata={MANIFEST_KEY: manifest.model_dump_json() if left else ""})
        if not left:
            for name in _companions(replace(call, args={"collection_name": collection.name})):
                call.backend.delete_collection(name)
        elif holder != collection.name:
            call.forward(collection_name=holder)
    call.catalog.forget()
    return result


def _forward_and_forget(call: Call) -> Any:
    """Aliases need no twin on the facets, as a name is resolved before its facets are looked for."""
    try:
        return call.forward()
    finally:
        call.catalog.forget()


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
    manifest = call.catalog.options.manifest(call.name, multivectors(vectors))
    for name in manifest.fields if manifest else ():
        if vectors[name].datatype == models.Datatype.UINT8:
            raise SettingsError(f"{call.name!r} declares uint8 multivectors, a plain cast that destroys unit vectors")
    return vectors, manifest


def _store_calibration(call: Call, manifest: Manifest) -> None:
    calibration = call.catalog.options.compressor.calibration
    if calibration and calibration.fingerprint == manifest.calibration:
        calibrations.write(call.backend, call.name, calibration, call.args.get("replication_factor"))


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
    graph = None if call.args.get("hnsw_config") else _NO_GRAPH
    facets = {"distance": models.Distance.DOT, "datatype": None, "quantization_config": None}
    changed = {
        name: params.model_copy(
            update={**facets, "hnsw_config": params.hnsw_config or graph}
            if name in manifest.fields
            else {"quantization_config": params.quantization_config or shared}
        )
        for name, params in vectors.items()
    }
    metadata = {**(call.args.get("metadata") or {}), MANIFEST_KEY: manifest.model_dump_json()}
    return call.forward(vectors_config=bare_if_unnamed(changed), quantization_config=None, metadata=metadata)


def _create_facets(call: Call, manifest: Manifest) -> None:
    max_sim = models.MultiVectorConfig(comparator=models.MultiVectorComparator.MAX_SIM)
    vectors = {
        name: models.VectorParams(size=field.dim, distance=models.Distance.DOT, multivector_config=max_sim)
        for name, field in manifest.fields.items()
    }
    call.backend.create_collection(
        facets_name(call.name),
        vectors_config=bare_if_unnamed(vectors),
        hnsw_config=_NO_GRAPH,
        metadata={MANIFEST_KEY: manifest.model_dump_json()},
        **{name: call.args.get(name) for name in _SHARED_SETTINGS},
    )


def _delete(call: Call) -> Any:
    """Qdrant does not resolve aliases here, and neither do we."""
    companions = _companions(call) if multivectors(_vectors_of(call)) else []
    result = call.backend.delete_collection(call.name, timeout=call.args.get("timeout"))
    call.catalog.forget()
    for name in companions:
        call.backend.delete_collection(name, timeout=call.args.get("timeout"))
    return result


def _vectors_of(call: Call) -> Any:
    config = read_config(call.backend, call.name)
    return config and config.params.vectors


def _companions(call: Call, *, refuse_foreign: bool = False) -> list[str]:
    """The collections that we made beside the user's. One that only has such a name is not ours to touch."""
    ours = []
    for name in (facets_name(call.name), calibration_name(call.name)):
        if (config := read_config(call.backend, name)) is None:
            continue
        manifest = read_manifest(config.metadata, name)
        if (manifest and manifest.keep_originals) or calibrations.OWNER_KEY in (config.metadata or {}):
            ours.append(name)
        elif refuse_foreign:
            raise ManifestError(f"{call.name!r} needs the name {name!r}, which another collection has")
    return ours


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
    **dict.fromkeys(("create_vector_name", "update_collection_aliases"), _forward_and_forget),
    **dict.fromkeys(("create_payload_index", "delete_payload_index", "create_shard_key", "delete_shard_key"), _on_both),
}
