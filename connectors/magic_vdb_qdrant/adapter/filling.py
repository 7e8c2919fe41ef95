"""Give stored points their facets, and take their originals away, while anyone may be writing them.

Qdrant applies a filter and a change to a point in one step, and an upsert drops every vector that it does not bring.
So the vectors that a point has show whether it was overwritten since we read it.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from qdrant_client import models

from magic_vdb.connector.collection import Calibrations, Collection
from magic_vdb.connector.deriving import fault
from magic_vdb.connector.page import PageId
from magic_vdb.formats import stamp
from magic_vdb_qdrant import compat
from magic_vdb_qdrant.adapter import legacy, metadata, vectors, wire
from magic_vdb_qdrant.adapter.backend import Backend, is_not_found
from magic_vdb_qdrant.adapter.filters import all_of, among, having, having_any, without
from magic_vdb_qdrant.adapter.manifest import manifest_of
from magic_vdb_qdrant.adapter.points import Point

_TRIES = 4
"""A page that is overwritten this often in a row keeps its original, and searches score that."""


def read(backend: Backend, collection: Collection, ids: Sequence[PageId]) -> list[Point]:
    """With the compressed fields, and those of our vectors that the collection has."""
    manifest, declared = manifest_of(collection), vectors.declared(collection.description)
    wanted = [name for field in manifest.fields for name in (field, *manifest.names(field).added) if name in declared]
    return wire.read(backend, collection.name, ids, wanted, manifest)


def without_facets(backend: Backend, collection: Collection) -> int:
    """How many points have a page that we have not seen."""
    names = {field: manifest_of(collection).names(field) for field in collection.manifest.fields}
    unseen = [all_of(having(field), without(having(own.done))) for field, own in names.items()]
    return int(backend.count(collection.name, models.Filter.model_construct(should=[*unseen]), exact=True).count)


def refresh(backend: Backend, collection: Collection, ids: Sequence[PageId], calibrations: Calibrations) -> None:
    """Clear what the points have, mark them with a blank stamp, read them, and write where the mark is still alone."""
    manifest, name = manifest_of(collection), collection.name
    shard_keys = {point.id: point.shard_key for point in wire.read(backend, name, ids, [], manifest)}
    for field in manifest.fields:
        names = manifest.names(field)
        # Where the facets are the only copy, they stay.
        redone = having(field) if manifest.finalized and not manifest.in_place else None
        _delete_vectors(backend, name, names.added, all_of(among(ids), having_any(names.added), redone))
        marks = {page: {str(names.stamp): np.zeros(stamp.SIZE)} for page in shard_keys}
        _update(backend, collection, marks, shard_keys, all_of(having(field), without(having(names.done))))

    points = [point for point in read(backend, collection, list(shard_keys)) if not fault(point, manifest)]
    if manifest.state == "building" and manifest.keep_originals:
        points = legacy.with_old_facets(backend, name, points, manifest)
    points = collection.deriver(calibrations).derive(points)
    for field in manifest.fields:
        names = manifest.names(field)
        made = {
            point.id: {name: rows for name, rows in point.added(manifest).items() if name in names[1:]}
            for point in points
            if field in point.derived
        }
        _update(backend, collection, made, shard_keys, all_of(having(str(names.stamp)), without(having(names.done))))


def drop_originals(backend: Backend, collection: Collection, ids: Sequence[PageId], calibrations: Calibrations) -> None:
    """Of the pages whose facets are right. One that a stock client overwrites meanwhile loses those, and so stays."""
    manifest, deriver = manifest_of(collection), collection.deriver(calibrations)
    for _ in range(_TRIES):
        points = [point for point in read(backend, collection, ids) if point.vectors and not fault(point, manifest)]
        ids = [point.id for point in points if deriver.difference(point)]
        right = among(point.id for point in points if point.id not in ids)
        for field in manifest.fields:
            _delete_vectors(backend, collection.name, [field], all_of(right, having(manifest.names(field).facets)))
        if not ids:
            return
        refresh(backend, collection, ids, calibrations)


def _delete_vectors(backend: Backend, name: str, names: Sequence[str], condition: models.Filter) -> None:
    backend.delete_vectors(name, list(names), models.FilterSelector.model_construct(filter=condition), wait=True)


def _update(
    backend: Backend,
    collection: Collection,
    changes: Mapping[PageId, Mapping[str, Any]],
    shard_keys: Mapping[PageId, Any],
    condition: models.Filter,
) -> None:
    by_shard: dict[Any, list[PageId]] = defaultdict(list)
    for page in changes:
        by_shard[shard_keys[page]].append(page)
    size = metadata.strict(collection.description, "upsert_max_batchsize") or len(changes)
    size = 1 if compat.is_early_local(backend.stock) else size
    for shard_key, pages in by_shard.items():
        while some := pages[:size]:
            updates = [wire.update(page, changes[page]) for page in some]
            try:
                backend.update_vectors(
                    collection.name, updates, wait=True, shard_key_selector=shard_key, update_filter=condition
                )
                del pages[:size]
            except Exception as error:
                if not is_not_found(error):
                    raise
                # A point was deleted meanwhile, which may have stopped the others.
                pages[:size] = [
                    point.id for point in wire.read(backend, collection.name, some, [], manifest_of(collection))
                ]
