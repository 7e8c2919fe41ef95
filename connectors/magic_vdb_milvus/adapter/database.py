"""The `Database` behind `milvus:LOCATION`."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pymilvus
from pymilvus import MilvusException

from magic_vdb.calibration import Calibration
from magic_vdb.connector.bridge import explaining, run_now
from magic_vdb.connector.catalog import Catalog
from magic_vdb.connector.collection import Collection
from magic_vdb.connector.conditions import Condition
from magic_vdb.connector.database import Database, Footprint
from magic_vdb.connector.description import Description
from magic_vdb.connector.options import HookOptions
from magic_vdb.connector.page import Page, PageHit, PageId
from magic_vdb.errors import SettingsError
from magic_vdb.formats.job import JOB_KEY
from magic_vdb.formats.manifest import MANIFEST_KEY, Manifest, VectorField
from magic_vdb.pages import Matrix
from magic_vdb.search.stages import Stages
from magic_vdb_milvus import compat
from magic_vdb_milvus.adapter import applying, finalizing, footprint, own_pages
from magic_vdb_milvus.companion import lookup, mirror, planning
from magic_vdb_milvus.handlers.call import Call, Memory
from magic_vdb_milvus.handlers.hook import handle
from magic_vdb_milvus.search.filtering import PageFilter
from magic_vdb_milvus.search.measuring import Measurer
from magic_vdb_milvus.tables import calibrations, listing
from magic_vdb_milvus.tables.backend import Backend, is_forbidden
from magic_vdb_milvus.tables.keys import Span
from magic_vdb_milvus.tables.store import Store

_FORBIDDEN = (
    "Milvus refused the credential in MILVUS_TOKEN. This needs to create, load and write collections beside yours: a "
    "role that is limited to one collection is not enough."
)


def connect(given: Any) -> Database | None:
    """From a blocking client, or a location. The token comes from MILVUS_TOKEN, and a URL's path names the database."""
    if isinstance(given, str):
        try:
            given = pymilvus.MilvusClient(given, token=os.environ.get("MILVUS_TOKEN", ""))
        except MilvusException as error:
            raise SettingsError(f"Milvus could not be opened, or refused MILVUS_TOKEN: {error.message}") from None
    return MilvusDatabase(given) if isinstance(given, pymilvus.MilvusClient) else None


class MilvusDatabase:
    def __init__(self, client: Any) -> None:
        self._client = client
        self._memory = Memory(Catalog(HookOptions()))
        self._measuring: tuple[object, Measurer] | None = None
        stock = compat.unhooked(client, pymilvus.MilvusClient)
        self.backend = Backend(stock, explaining(run_now, is_forbidden, _FORBIDDEN))

    def describe(self, name: str) -> Description | None:
        return lookup.describe(self.backend, name)

    def names(self) -> list[str]:
        if self.backend.is_lite:
            compat.require_listing_on_lite()
        return list(self.backend.list_collections())

    def create(
        self,
        name: str,
        fields: Mapping[str, VectorField],
        notes: Mapping[str, str],
        options: HookOptions | None,
        ids: type[int] | type[str] | None = None,
    ) -> bool:
        if self.backend.has_collection(name):
            return False
        try:
            if fields:
                self._create_for_pages(name, fields, notes, options, ids)
            else:
                calibrations.create_bare(self.backend, name, notes)
        except MilvusException:
            if not self.backend.has_collection(name):
                raise
        # A server reports success when the collection exists with the same schema, so the notes decide.
        return bool((made := self.backend.find(name)) and notes.items() <= made.notes.items())

    def drop(self, name: str) -> None:
        if (found := self.backend.find(name)) and found.name == name:
            self._as_hooked(self._memory.catalog.options, "drop_collection", collection_name=name)

    def note(self, name: str, key: str, text: str) -> None:
        found = self.describe(name) if key in (MANIFEST_KEY, JOB_KEY) else None
        self.backend.note(found.schema.holder.name if found and found.schema.holder else name, key, text)

    def calibration(self, name: str, key: str) -> Calibration | None:
        return calibrations.read(self.backend, name, key)

    def key(self, collection: Collection, given: int | str) -> PageId:
        return own_pages.key(Store(self.backend, collection).originals, given)

    def find(self, collection: Collection, condition: Condition) -> list[PageId]:
        return own_pages.find(self._store(collection), condition)

    def spans(self, collection: Collection, size: int, after: PageId | None = None) -> Iterator[list[PageId]]:
        return listing.spans(self._store(collection), size, after)

    def sample(self, collection: Collection, size: int) -> list[PageId]:
        return listing.sample(self._store(collection), size)

    def read(self, collection: Collection, ids: Sequence[PageId], *, vectors: bool) -> list[Page]:
        return list(mirror.read(self._store(collection), ids, vectors=vectors))

    def write(self, collection: Collection, pages: Sequence[Page]) -> None:
        layout = self._store(collection).originals
        rows = own_pages.rows(layout, pages)
        self.delete(collection, list(self._store(collection).rows(layout, [page.id for page in pages], [])))
        self._as_hooked(collection.options, "insert", collection_name=collection.name, data=rows)

    def delete(self, collection: Collection, ids: Sequence[PageId]) -> None:
        layout = (store := self._store(collection)).originals
        for some in [[page] for page in ids] if len(layout.key) > 1 else filter(None, [ids]):
            self._as_hooked(collection.options, "delete", collection_name=collection.name, filter=layout.among(some))
        if store.has_companion:  # A delete that was killed has left facets whose originals are gone already.
            mirror.Mirror(store).refresh(ids)

    def search(
        self,
        collection: Collection,
        field: str,
        queries: Sequence[Matrix],
        limit: int,
        stages: Stages | None = None,
        condition: Any = None,
    ) -> list[list[PageHit]]:
        store = self._store(collection)
        if isinstance(condition, Condition):
            condition = own_pages.expression(store, condition)
        if stages is not None:
            scored = [collection.manifest.fields[field].as_scored(query) for query in queries]
            if (last := self._measuring) is None or last[0] != (collection, field, condition):
                measurer = Measurer(PageFilter(store, store.originals, condition or ""), field)
                last = self._measuring = (collection, field, condition), measurer
            return last[1].search(scored, limit, stages)
        asked = {"collection_name": collection.name, "limit": limit, "field": field, "filter": condition}
        return [self._as_hooked(collection.options, "search_pages", query=query, **asked) for query in queries]

    def plan(self, source: Description, options: HookOptions) -> Manifest | None:
        return applying.plan(self.backend, source, options)

    def footprint(self, collection: Collection) -> Footprint:
        return footprint.of(self._store(collection))

    def apply(self, collection: Collection, manifest: Manifest | None) -> None:
        applying.apply(self.backend, collection, manifest)

    def refresh(self, collection: Collection, ids: Sequence[PageId]) -> None:
        mending = mirror.Mirror(self._store(collection))
        is_backfill = isinstance(ids, Span) and collection.manifest.state == "building"
        mending.fill(ids) if is_backfill else mending.refresh(ids)

    def finalize(
        self, name: str, verify: Callable[[Collection], Any], check: Callable[[], None], own: Mapping[str, Any]
    ) -> None:
        finalizing.finalize(self.backend, name, verify, check, bool(own.get("drop_row_keys")))

    def close(self) -> None:
        self._client.close()

    def _store(self, collection: Collection) -> Store:
        store = Store(self.backend, collection)
        planning.ensure_loaded(self.backend, store.originals.name)
        if store.tables.holder:
            self.backend.load(store.tables.holder.name)
        return store

    def _as_hooked(self, options: HookOptions, method: str, **arguments: Any) -> Any:
        if self._memory.catalog.options is not options:
            self._memory.catalog = Catalog(options, self._memory.catalog.counters)
        return handle(Call(self.backend, self._memory, method, arguments))

    def _create_for_pages(
        self,
        name: str,
        fields: Mapping[str, VectorField],
        notes: Mapping[str, str],
        options: HookOptions | None,
        ids: type[int] | type[str] | None,
    ) -> None:
        asked, own = own_pages.schema(fields, ids)
        asked |= {"collection_name": name, "properties": dict(notes)}
        if options is None:
            self.backend.create_collection(**asked)
        else:
            self._as_hooked(options.model_copy(update={"own": {**options.own, **own}}), "create_collection", **asked)
