"""Make a collection match a manifest: its vectors, its stored calibration, and where its originals are kept."""

import time
from typing import Any

from qdrant_client import models

from magic_vdb import MigrationError
from magic_vdb.connector import database
from magic_vdb.connector.collection import Collection
from magic_vdb.connector.description import Description
from magic_vdb.formats.job import JOB_KEY, Job
from magic_vdb.formats.manifest import MANIFEST_KEY
from magic_vdb_qdrant import compat
from magic_vdb_qdrant.adapter import calibrations, legacy, metadata, vectors
from magic_vdb_qdrant.adapter.backend import Backend
from magic_vdb_qdrant.adapter.manifest import QdrantManifest, ours


def apply(backend: Backend, found: Description, collection: Collection, manifest: QdrantManifest) -> None:
    """Each step can follow a kill after any other. `collection` brings the calibration."""
    name, stored, old = found.name, found.manifest, _companion(backend, found)
    if old:
        legacy.release(backend, name, old)
    _park(backend, found, manifest)
    if found.outdated and manifest.summary is None:  # A rollback, which is no time for an upgrade.
        return

    calibration = collection.options.calibration
    if calibration and (key := manifest.calibration_key) and key != (stored and stored.calibration_key):
        replicas = found.schema.config.params.replication_factor
        calibrations.write(backend, name, calibration, replicas)
    if (
        isinstance(stored, QdrantManifest)
        and stored.tag
        and (stored.build, stored.summary) == (manifest.build, manifest.summary)
    ):
        manifest = manifest.but(tag=stored.tag)
    else:
        manifest = manifest.but(home=name).tagged()
    is_ready = isinstance(stored, QdrantManifest) and stored.tag == manifest.tag and stored.state != "paused"
    if not is_ready and manifest.state != "paused":
        _add_vectors(backend, found, manifest)
    metadata.note(backend, name, {MANIFEST_KEY: manifest.text()})
    if old and manifest.state == "live":
        backend.delete_collection(old.name)


def remove(backend: Backend, found: Description, manifest: QdrantManifest) -> None:
    if old := _companion(backend, found):
        legacy.release(backend, found.name, old)
    _park(backend, found, manifest.but(parked="no"))
    _pause_and_delete(backend, found, manifest.but(parked="no"), ours(vectors.declared(found)))
    if old:
        backend.delete_collection(old.name)
    calibrations.drop(backend, found.name)
    metadata.note(backend, found.name, dict.fromkeys((JOB_KEY, legacy.MARK_KEY, MANIFEST_KEY)))


def to_park(found: Description, manifest: QdrantManifest) -> list[str]:
    """The fields that go to disk. By default, that is only those which the user has not placed."""
    declared, unplaced = vectors.declared(found), getattr(Job.of(found.notes), "unplaced", ())
    return [
        field
        for field in manifest.fields
        if manifest.parked == "unindexed"
        or (manifest.parked == "on_disk" and (field in unplaced or is_unplaced(declared[field])))
    ]


def is_unplaced(params: models.VectorParams) -> bool:
    return params.on_disk is None and compat.memory(params) is None


def _companion(backend: Backend, found: Description) -> Description | None:
    old = legacy.companion(backend, found.name)
    if old and legacy.is_only_copy(old, found):
        raise MigrationError(
            f"{found.name!r} was recreated after `finalize` had deleted it, and its earlier pages are only in "
            f"{old.name!r}. Nothing was changed. Move the new collection away, and finalize again."
        )
    return old


def _add_vectors(backend: Backend, found: Description, manifest: QdrantManifest) -> None:
    wanted, present = vectors.added(manifest), ours(vectors.declared(found))
    if manifest.keep_originals:
        _pause_and_delete(backend, found, manifest, present)
    else:  # An earlier try may have learned another summary. No client has written it.
        for name in present:
            backend.delete_vector_name(found.name, name, wait=True)
    for name, params in wanted.items():
        config = {key: getattr(params, key) for key in ("size", "distance", "multivector_config", "datatype")}
        dense = models.DenseVectorNameConfig(dense=models.DenseVectorConfig(**config))
        backend.create_vector_name(found.name, name, dense, wait=True)
    changes = {
        name: models.VectorParamsDiff(**{key: getattr(params, key) for key in models.VectorParamsDiff.model_fields})
        for name, params in wanted.items()
    }
    backend.update_collection(found.name, vectors_config=changes)


def _pause_and_delete(backend: Backend, found: Description, manifest: QdrantManifest, names: list[str]) -> None:
    """Clients must stop writing our vectors before those go: with `wait=False`, they would not hear of a refusal."""
    metadata.note(backend, found.name, {MANIFEST_KEY: manifest.but(state="paused").text()})
    time.sleep(database.SETTLE if names else 0)
    for name in names:
        backend.delete_vector_name(found.name, name, wait=True)


def _park(backend: Backend, found: Description, manifest: QdrantManifest) -> None:
    """The job remembers each field's settings before they change, and forgets them once they are restored."""
    job, declared, config = Job.of(found.notes), vectors.declared(found), found.schema.config
    before, fields = dict(job.placement or {}), to_park(found, manifest)
    changes: dict[str, Any] = {field: was for field, was in before.items() if field not in fields and field in declared}
    for field in fields:
        params, placed = declared[field], compat.memory(declared[field])
        where = {"memory": placed} if placed else {"on_disk": bool(params.on_disk)}
        graph = {"hnsw_config": {"m": vectors.links(config, field)}} if manifest.parked == "unindexed" else {}
        before[field] = where | graph | before.get(field, {})
        changes[field] = ({"memory": "cold"} if placed else {"on_disk": True}) | {key: {"m": 0} for key in graph}
    if fields and before != job.placement:
        unplaced = sorted({*getattr(job, "unplaced", ()), *(f for f in fields if is_unplaced(declared[f]))})
        metadata.note(
            backend,
            found.name,
            {JOB_KEY: (job := job.model_copy(update={"unplaced": unplaced})).text(placement=before)},
        )
    if changes:
        diffs = {field: models.VectorParamsDiff(**settings) for field, settings in changes.items()}
        backend.update_collection(found.name, vectors_config=diffs)
    if before and not fields:
        metadata.note(backend, found.name, {JOB_KEY: job.text(placement=None)})
