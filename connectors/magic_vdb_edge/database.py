"""The `Database` behind `qdrant-edge:FOLDER`. Facets and summaries are further vectors of each page's point."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import qdrant_edge as edge

from magic_vdb.calibration import Calibration
from magic_vdb.connector import deriving
from magic_vdb.connector.collection import Collection
from magic_vdb.connector.conditions import Condition
from magic_vdb.connector.database import Database, Footprint
from magic_vdb.connector.description import Description
from magic_vdb.connector.options import HookOptions
from magic_vdb.connector.page import Derived, Page, PageHit, PageId, number_or_uuid
from magic_vdb.errors import SettingsError
from magic_vdb.formats.manifest import Manifest, VectorField
from magic_vdb.formats.stamp import SIZE, Stamp
from magic_vdb.formats.storage import Ivf
from magic_vdb.hints import HINTS_KEY
from magic_vdb.pages import Matrix, as_matrix
from magic_vdb.search.stages import Stages
from magic_vdb_edge import layout, searching
from magic_vdb_edge.folder import Folder, Shard
from magic_vdb_edge.layout import Names

_IDS_A_SCROLL = 1000
_MOST_UNINDEXED = 2000
"""With more changed points than this, a search first builds the index."""


def connect(given: Any) -> Database | None:
    return EdgeDatabase(Folder.open(given)) if isinstance(given, str) else None


class EdgeDatabase:
    """A description's `schema` is the settings of each vector."""

    def __init__(self, folder: Folder) -> None:
        self._opened: Folder | None = folder

    @property
    def _folder(self) -> Folder:
        if self._opened is None:
            raise SettingsError("this database has been closed")
        return self._opened

    def describe(self, name: str) -> Description | None:
        if (shard := self._folder.shard(name)) is None:
            return None
        with shard.lock:
            config = shard.config
            vectors, manifest, pages = config.get("vectors", {}), layout.stored_manifest(shard), 0
            if vectors:
                with shard.engine() as engine:
                    pages = engine.info().points_count
            datatypes = {field: params["datatype"] for field, params in vectors.items() if params.get("datatype")}
            fields = layout.fields(vectors, manifest)
            has_others = bool(vectors.keys() - {*fields, *layout.ours(manifest)} or config.get("sparse_vectors"))
            return Description(name, shard.notes, fields, manifest, pages, datatypes, False, has_others, vectors)

    def names(self) -> list[str]:
        return self._folder.names()

    def create(
        self,
        name: str,
        fields: Mapping[str, VectorField],
        notes: Mapping[str, str],
        options: HookOptions | None,
        ids: type[int] | type[str] | None = None,
    ) -> bool:
        manifest = options and self.plan(Description(name, fields=fields, schema={}), options)
        declared = {
            path: edge.EdgeVectorParams(
                field.dim,
                getattr(edge.Distance, field.metric.title()),
                on_disk=True if manifest else None,
                multivector_config=layout.MAX_SIM,
                hnsw_config=edge.HnswIndexConfig(**layout.graph(0)),
            )
            for path, field in fields.items()
        }

        def fill(shard: Shard) -> None:
            if declared:
                edge.EdgeShard.create(str(shard.path), edge.EdgeConfig(declared)).close()
            shard.note(notes)
            if options and manifest:
                layout.apply(shard, manifest, options.calibration)

        return self._folder.create(name, fill)

    def drop(self, name: str) -> None:
        self._folder.drop(name)

    def note(self, name: str, key: str, text: str) -> None:
        self._shard(name).note({key: text})

    def calibration(self, name: str, key: str) -> Calibration | None:
        return Calibration.load(path) if (path := layout.calibration_path(self._shard(name), key)).exists() else None

    def key(self, collection: Collection, given: int | str) -> PageId:
        return number_or_uuid(given)

    def find(self, collection: Collection, condition: Condition) -> list[PageId]:
        return list(self._ids(collection.name, None, searching.where(condition)))

    def spans(self, collection: Collection, size: int, after: PageId | None = None) -> Iterator[list[PageId]]:
        ids = (page for page in self._ids(collection.name, after) if page != after)
        while span := list(islice(ids, size)):
            yield span

    def sample(self, collection: Collection, size: int) -> list[PageId]:
        with self._shard(collection.name).engine() as engine:
            return [_id(hit.id) for hit in engine.query(edge.QueryRequest(size, query=edge.Sample.Random))]

    def read(self, collection: Collection, ids: Sequence[PageId], *, vectors: bool) -> list[Page]:
        manifest, shard = collection.manifest, self._shard(collection.name)
        with shard.engine() as engine:
            declared = shard.config["vectors"]
            wanted = [name for name in (*manifest.fields, *layout.ours(manifest)) if name in declared]
            return [_page(record, manifest) for record in engine.retrieve(list(ids), True, vectors and wanted)]

    def write(self, collection: Collection, pages: Sequence[Page]) -> None:
        with (shard := self._shard(collection.name)).lock:
            manifest = (current := self._current(collection)).manifest
            for page in pages:
                for field, rows in page.vectors.items():  # The engine takes NaN, and panics on ragged rows.
                    as_matrix(rows, f"page {page.id}", manifest.dims(field))
                deriving.check(page, manifest, f"page {page.id}")
            derived = pages if manifest.state == "paused" else current.deriver(self).derive(pages)
            points = [_point(page, manifest) for page in derived]
            shard.update(edge.UpdateOperation.upsert_points(points), len(points))
            collection.pages += len(points)

    def delete(self, collection: Collection, ids: Sequence[PageId]) -> None:
        self._shard(collection.name).update(edge.UpdateOperation.delete_points(list(ids)), len(ids))

    def search(
        self,
        collection: Collection,
        field: str,
        queries: Sequence[Matrix],
        limit: int,
        stages: Stages | None = None,
        condition: Any = None,
    ) -> list[list[PageHit]]:
        with (shard := self._shard(collection.name)).lock:
            if stages or shard.unindexed > _MOST_UNINDEXED:
                shard.optimize()
            current = collection if stages else self._current(collection)
            plan, manifest = stages or current.stages(limit), current.manifest
            summary = current.summary(self) if plan.summary else None
            with shard.engine() as engine:
                asked = (as_matrix(query, "the query", manifest.fields[field].dim) for query in queries)
                found = (
                    searching.search(
                        engine, manifest, summary, field, tokens, limit, plan, condition, payloads=not stages
                    )
                    for tokens in asked
                )
                return [[PageHit(_id(hit.id), hit.score, hit.payload or {}) for hit in hits] for hits in found]

    def plan(self, source: Description, options: HookOptions) -> Manifest | None:
        if unknown := options.own.keys() - {"skip_payload"}:
            raise SettingsError(f"{' and '.join(sorted(unknown))} is only for Milvus: here, a point is a page")
        fields = {name: field for name, field in source.fields.items() if source.datatypes.get(name) != "uint8"}
        if (manifest := options.manifest(source.name, fields)) is None:
            return None
        if isinstance(manifest.storage.index, Ivf):
            raise manifest.storage.refused("Qdrant", "its only index is hnsw")
        if taken := source.schema.keys() & set(layout.ours(manifest)) - set(layout.ours(source.manifest)):
            raise SettingsError(f"{source.name!r} has a vector of its own named {min(taken)!r}, and we need that name")
        return manifest.but(storage=manifest.storage.otherwise("float16"))

    def footprint(self, collection: Collection) -> Footprint:
        manifest, shard = collection.manifest, self._shard(collection.name)
        costs = {field: layout.costs(shard.config["vectors"], manifest, field) for field in manifest.fields}
        outline = {"layout": "a point for each page", "target": f"{collection.name}, inside each point"}
        with shard.engine() as engine:
            return Footprint(engine.count(edge.CountRequest()), costs, outline)

    def apply(self, collection: Collection, manifest: Manifest | None) -> None:
        layout.apply(self._shard(collection.name), manifest, collection.options.calibration)

    def refresh(self, collection: Collection, ids: Sequence[PageId]) -> None:
        """Nobody else writes while it has the lock, so a page is still what it read."""
        manifest = collection.manifest
        with (shard := self._shard(collection.name)).lock:
            pages = [
                page for page in self.read(collection, ids, vectors=True) if manifest.keep_originals or page.vectors
            ]
            made = collection.deriver(self).derive([page for page in pages if not deriving.fault(page, manifest)])
            if stale := [page.id for page in pages if page.derived and manifest.keep_originals]:
                shard.update(edge.UpdateOperation.delete_vectors(stale, layout.ours(manifest)), 0)
            updates = [edge.PointVectors(page.id, _added(page)) for page in made if page.derived]
            shard.update(edge.UpdateOperation.update_vectors(updates), len(updates))

    def finalize(
        self, name: str, verify: Callable[[Collection], Any], check: Callable[[], None], own: Mapping[str, Any]
    ) -> None:
        if (found := self.describe(name)) is None or (manifest := found.manifest) is None:
            raise SettingsError(f"{name!r} has no facets")
        shard, left = self._shard(name), (self._ids(name, None, searching.where(None, f)) for f in manifest.fields)
        if manifest.keep_originals or any(True for ids in left for _ in ids):
            verify(Collection(found, manifest))
            check()
            layout.apply(shard, manifest.but(state="live", keep_originals=False, finalized=True), None)
            for field in manifest.fields:
                faceted = searching.where(None, Names.of(field).facets)
                shard.update(edge.UpdateOperation.delete_vectors_by_filter(faceted, [field]), found.pages)

    def close(self) -> None:
        folder, self._opened = self._opened, None
        if folder:
            folder.close()

    def _shard(self, name: str) -> Shard:
        if (shard := self._folder.shard(name)) is None:
            raise SettingsError(f"there is no collection {name!r}")
        return shard

    def _current(self, collection: Collection) -> Collection:
        """As it is at this moment, which a command on another thread may have changed."""
        stored = layout.stored_manifest(self._shard(collection.name)) or collection.manifest.but(state="paused")
        return collection if stored == collection.manifest else collection.but(collection.description, stored)

    def _ids(self, name: str, offset: PageId | None, condition: edge.Filter | None = None) -> Iterator[PageId]:
        while True:
            with self._shard(name).engine() as engine:
                records, offset = engine.scroll(edge.ScrollRequest(offset, _IDS_A_SCROLL, condition, False, False))
            yield from (_id(record.id) for record in records)
            if offset is None:
                return


def _id(given: Any) -> PageId:
    return given if isinstance(given, int) else str(given)


def _added(page: Page) -> dict[str, Any]:
    return {
        name: vector
        for field, made in page.derived.items()
        for name, vector in zip(
            Names.of(field),
            (made.facets, made.summary, made.stamp.vector() if made.stamp else np.zeros(SIZE)),
            strict=True,
        )
    }


def _point(page: Page, manifest: Manifest) -> edge.Point:
    """Hints stay only as long as the originals do."""
    if manifest.keep_originals:
        return edge.Point(page.id, {**page.vectors, **_added(page)}, dict(page.payload))  # type: ignore[dict-item]
    return edge.Point(page.id, _added(page), {key: value for key, value in page.payload.items() if key != HINTS_KEY})


def _page(record: edge.Record, manifest: Manifest) -> Page:
    named = record.vector if isinstance(record.vector, dict) else {"": record.vector} if record.vector else {}
    held = {name: np.asarray(values, np.float32) for name, values in named.items()}
    derived = {
        field: Derived(held[facets], held.get(summary), Stamp.from_vector(held[mark]) if mark in held else None)
        for field, (facets, summary, mark) in zip(manifest.fields, map(Names.of, manifest.fields), strict=True)
        if facets in held
    }
    return Page(_id(record.id), {f: held[f] for f in manifest.fields if f in held}, record.payload or {}, derived)
