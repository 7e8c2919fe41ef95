"""The `Database` behind `qdrant:LOCATION`."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import qdrant_client
from qdrant_client import models

from magic_vdb import Calibration, MigrationError
from magic_vdb.connector import database
from magic_vdb.connector.bridge import explaining
from magic_vdb.connector.collection import Collection
from magic_vdb.connector.conditions import Condition
from magic_vdb.connector.database import Footprint
from magic_vdb.connector.description import Description
from magic_vdb.connector.options import HookOptions
from magic_vdb.connector.page import Page, PageHit, PageId, number_or_uuid
from magic_vdb.formats.manifest import Manifest, VectorField
from magic_vdb.pages import Matrix, clean
from magic_vdb.search.stages import Stages
from magic_vdb_qdrant import compat
from magic_vdb_qdrant.adapter import (
    calibrations,
    costs,
    creating,
    filling,
    filters,
    legacy,
    metadata,
    requests,
    reshaping,
    vectors,
    wire,
)
from magic_vdb_qdrant.adapter.backend import Backend, is_forbidden
from magic_vdb_qdrant.adapter.manifest import QdrantManifest, manifest_of
from magic_vdb_qdrant.adapter.points import Point, checked, point_id
from magic_vdb_qdrant.adapter.staging import Stager

_TIMEOUT = 120
_IDS_A_SCROLL = 1000
_FORBIDDEN = (
    "Qdrant refused the credential in QDRANT_API_KEY. This needs global access, as it changes the collection's schema "
    "and creates collections beside it: a token that is scoped to one collection is not enough."
)


def connect(given: Any) -> "QdrantDatabase | None":
    """A server is reached over gRPC if QDRANT_GRPC_PORT says where."""
    if not isinstance(given, str):
        return QdrantDatabase(compat.backend_of(given)) if isinstance(given, qdrant_client.QdrantClient) else None
    if "://" in given or given == ":memory:":
        port = os.environ.get("QDRANT_GRPC_PORT")
        grpc: dict[str, Any] = {"prefer_grpc": True, "grpc_port": int(port)} if port else {}
        client = qdrant_client.QdrantClient(given, api_key=os.environ.get("QDRANT_API_KEY"), timeout=_TIMEOUT, **grpc)
    else:
        client = qdrant_client.QdrantClient(path=given, force_disable_check_same_thread=True)
    return QdrantDatabase(compat.backend_of(client), client)


class QdrantDatabase:
    """A description's `schema` is a `CollectionInfo`."""

    def __init__(self, backend: Any, owner: Any = None) -> None:
        stock = getattr(backend, "stock", backend)  # Beneath a hook, if there is one.
        self._backend = Backend(stock, explaining(Backend(stock).in_turn, is_forbidden, _FORBIDDEN))
        self._owner = owner
        """A stock client closes its backend when it is collected."""

    def describe(self, name: str) -> Description | None:
        own = metadata.aliases(self._backend).get(name, name)
        if (found := metadata.describe(self._backend, own)) is None:
            old = legacy.companion(self._backend, name)
            return replace(old, name=name, outdated=True) if old and legacy.is_only_copy(old, None) else None
        if isinstance(manifest := found.manifest, QdrantManifest):
            # Facets that an earlier release had finalized go by their originals' name.
            is_stand_in = manifest.finalized and manifest.in_place
            return replace(found, name=own.removesuffix(legacy.companion_name(""))) if is_stand_in else found
        old = legacy.companion(self._backend, own) if found.fields else None
        return legacy.outdated(found, old) if old else found

    def names(self) -> list[str]:
        return [found.name for found in self._backend.get_collections().collections]

    def create(
        self,
        name: str,
        fields: Mapping[str, VectorField],
        notes: Mapping[str, str],
        options: HookOptions | None,
        ids: type[int] | type[str] | None = None,
    ) -> bool:
        declared = {
            path: models.VectorParams(
                size=field.dim, distance=models.Distance(field.metric.title()), multivector_config=vectors.MAX_SIM
            )
            for path, field in fields.items()
        }
        given: dict[str, Any] = {"vectors_config": declared, "metadata": dict(notes)}
        manifest = options and vectors.plan(name, declared, options, is_local=self._backend.transport == "local")
        try:
            if options and manifest:
                given |= creating.arguments(given, declared, manifest)
                create = partial(self._backend.create_collection, name, **given)
                creating.create(self._backend, name, manifest, options.calibration, None, create)
            else:
                self._backend.create_collection(name, **given)
        except Exception:
            if (holder := metadata.look(self._backend, name)) is None:
                raise
            return bool(notes) and notes.items() <= holder.notes.items()
        metadata.wait_for(self._backend, name, given["metadata"])
        return True

    def drop(self, name: str) -> None:
        creating.delete(self._backend, name)

    def note(self, name: str, key: str, text: str) -> None:
        metadata.note(self._backend, name, {key: text})

    def key(self, collection: Collection, given: int | str) -> PageId:
        return number_or_uuid(given)

    def find(self, collection: Collection, condition: Condition) -> list[PageId]:
        return list(self._ids(collection, None, filters.read(condition)))

    def spans(self, collection: Collection, size: int, after: PageId | None = None) -> Iterator[list[PageId]]:
        ids = (page for page in self._ids(collection, after) if page != after)
        while span := list(islice(ids, size)):
            yield span

    def sample(self, collection: Collection, size: int) -> list[PageId]:
        if collection.description.pages <= size:
            return list(islice(self._ids(collection), size))
        limit, random = min(size, self._most(collection, size)), models.SampleQuery(sample=models.Sample.RANDOM)
        replies = (
            self._backend.query_points(collection.name, random, limit=limit, with_payload=False)
            for _ in range(size // limit)
        )
        return list(dict.fromkeys(point_id(hit.id) for reply in replies for hit in reply.points))

    def read(self, collection: Collection, ids: Sequence[PageId], *, vectors: bool) -> list[Page]:
        if vectors:
            return [*filling.read(self._backend, collection, ids)]
        return [*wire.read(self._backend, collection.name, ids, [], manifest_of(collection))]

    def write(self, collection: Collection, pages: Sequence[Page]) -> None:
        manifest = manifest_of(collection)
        points = [checked(Point(page.id, page.vectors, page.payload), collection) for page in pages]
        if not collection.description.outdated and manifest.state != "paused":
            points = collection.deriver(self).derive(points)
        for run in wire.split(self._backend, points, manifest):
            self._backend.upsert(collection.name, wire.structs(self._backend, run, manifest), wait=True)
        collection.pages += len(points)

    def delete(self, collection: Collection, ids: Sequence[PageId]) -> None:
        self._backend.delete(collection.name, list(ids), wait=True)

    def search(
        self,
        collection: Collection,
        field: str,
        queries: Sequence[Matrix],
        limit: int,
        stages: Stages | None = None,
        condition: Any = None,
    ) -> list[list[PageHit]]:
        found, limit = [], self._most(collection, limit) if stages else limit
        for query in queries:
            staged = self._staged(collection, field, query, limit, stages, condition)
            hits = self._backend.query_points(collection.name, **requests.as_arguments(staged, {})).points
            found.append([PageHit(point_id(hit.id), hit.score, hit.payload or {}) for hit in hits])
        return found

    def request(self, collection: Collection, field: str, query: Any, limit: int, condition: Any) -> Any:
        manifest = manifest_of(collection)
        dim = manifest.fields[field].dim
        tokens = clean(np.ones((1, dim)) if query is None else query, "the query", dim)
        staged = self._staged(collection, field, tokens, limit, None, condition)
        body = staged.model_dump(mode="json", exclude_none=True, by_alias=True)
        return body if query is not None else requests.with_placeholders(body, manifest, field)

    def plan(self, source: Description, options: HookOptions) -> Manifest | None:
        declared, stored = vectors.declared(source), source.manifest
        if stored and not stored.keep_originals:  # Its fields are no longer as the user declared them.
            for name, field in stored.fields.items():
                declared[name] = declared[name].model_copy(
                    update={"size": field.dim, "distance": models.Distance(field.metric.title())}
                )
        return vectors.plan(source.name, declared, options, is_local=self._backend.transport == "local")

    def footprint(self, collection: Collection) -> Footprint:
        exact = metadata.strict(collection.description, "search_allow_exact") is not False
        return costs.footprint(collection, self._backend.count(collection.name, exact=exact).count)

    def apply(self, collection: Collection, manifest: Manifest | None) -> None:
        if (found := self.describe(collection.name)) is None:
            raise MigrationError(f"there is no collection {collection.name!r}")
        if isinstance(manifest, QdrantManifest):
            reshaping.apply(self._backend, found, collection, manifest)
        else:
            reshaping.remove(self._backend, found, manifest_of(collection))

    def refresh(self, collection: Collection, ids: Sequence[PageId]) -> None:
        filling.refresh(self._backend, collection, ids, self)

    def finalize(
        self, name: str, verify: Callable[[Collection], None], check: Callable[[], None], own: Mapping[str, Any]
    ) -> None:
        """Clients turn to the facets first. Then each page is checked once more, just before its original goes."""
        if legacy.finish_finalizing(self._backend, name):
            return
        found = self.describe(name)
        if found is None or not isinstance(manifest := found.manifest, QdrantManifest) or found.outdated:
            raise MigrationError(f"{name!r} is from an earlier release: run `magic-vdb migrate` first")
        if manifest.in_place:
            return
        if manifest.keep_originals:
            verify(Collection(found, manifest))
            check()
            manifest = manifest.but(state="live", keep_originals=False, finalized=True)
            reshaping.apply(self._backend, found, Collection(found, manifest), manifest)
        time.sleep(database.SETTLE)
        collection = Collection(found, manifest)
        left = self._ids(collection, None, filters.having_any(manifest.fields))
        while span := list(islice(left, collection.span_size)):
            filling.drop_originals(self._backend, collection, span, self)

    def calibration(self, name: str, key: str) -> Calibration | None:
        return calibrations.read(self._backend, name, key)

    def close(self) -> None:
        self._backend.close()

    def _staged(
        self, collection: Collection, field: str, query: Matrix, limit: int, stages: Stages | None, condition: Any
    ) -> models.QueryRequest:
        def plan(wanted: int) -> Stages:
            return stages or collection.stages(wanted)

        nearest = models.NearestQuery.model_construct(nearest=query.tolist())
        request = models.QueryRequest.model_construct(
            query=nearest, using=field, filter=filters.read(condition), limit=limit, with_payload=stages is None
        )
        stager = Stager(self._backend, collection, plan, partial(collection.summary, self))
        staged = stager.request(request, limit)
        return staged.model_copy(update={"with_vector": stager.guarded(None)})

    def _ids(self, collection: Collection, offset: PageId | None = None, condition: Any = None) -> Iterator[PageId]:
        while True:
            records, offset = self._backend.scroll(
                collection.name, condition, self._most(collection, _IDS_A_SCROLL), offset=offset, with_payload=False
            )
            yield from (point_id(record.id) for record in records)
            if offset is None:
                return

    @staticmethod
    def _most(collection: Collection, wanted: int) -> int:
        return min(wanted, metadata.strict(collection.description, "max_query_limit") or wanted)
