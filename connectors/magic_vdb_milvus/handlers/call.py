"""One intercepted call."""

import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pymilvus.client.types import ConsistencyLevel

from magic_vdb.connector import catalog
from magic_vdb.connector.catalog import Catalog, Entry
from magic_vdb.connector.collection import Collection
from magic_vdb.errors import ManifestError, SettingsError
from magic_vdb.formats.manifest import Manifest
from magic_vdb_milvus.companion import building, lookup, planning
from magic_vdb_milvus.companion.watch import Watch
from magic_vdb_milvus.tables.backend import Backend, is_forbidden
from magic_vdb_milvus.tables.manifest import OwnOptions
from magic_vdb_milvus.tables.store import DEFAULT_PARTITION, Store

MAX_HOLD = 60.0
"""Seconds for which a write waits while its collection is being finalized."""


class Overtaken(ManifestError):
    """Finalizing began after a write had looked up its collection, and before it was sent."""


@dataclass
class Memory:
    """What a client keeps from call to call."""

    catalog: Catalog
    watches: dict[str, tuple[object, Watch]] = field(default_factory=dict)


@dataclass(frozen=True)
class Call:
    backend: Backend
    memory: Memory
    method: str
    args: dict[str, Any]

    @property
    def name(self) -> str:
        """The collection or alias that the user named."""
        return str(self.args.get("collection_name") or self.args.get("old_name", ""))

    @property
    def catalog(self) -> Catalog:
        return self.memory.catalog

    @property
    def partition(self) -> str | None:
        """Where it writes, and None for the default."""
        name: str | None = self.args.get("partition_name") or None
        return None if name == DEFAULT_PARTITION else name

    def given(self, *names: str) -> dict[str, Any]:
        return {name: self.args[name] for name in names if self.args.get(name) not in (None, "")}

    def forward(self, **changes: Any) -> Any:
        """Make the user's call on the stock client, with some arguments changed."""
        return getattr(self.backend, self.method)(**self.args | changes)

    def forward_and_forget(self) -> Any:
        """For a call that may change what a name stands for. Aliases need no twin, as names are resolved first."""
        try:
            return self.forward()
        finally:
            self.catalog.forget()

    def entry(self, *, fresh: bool = False) -> Entry:
        describe = partial(lookup.describe_for_client, self.backend, OwnOptions(**self.catalog.options.own).page_key)
        return self.catalog.entry(self.name, describe, fresh=fresh)

    def for_writing(self) -> Store | None:
        """None for a collection that passes through. It always asks the server, as an alias may have moved."""
        deadline = time.monotonic() + MAX_HOLD
        while found := self.entry(fresh=not self.catalog.passes(self.name)).collection:
            if found.manifest.state != "finalizing":
                options = {"consistency_level": "Strong", **self.given("timeout")}
                return Store(self.backend, found, options, self.partition)
            if time.monotonic() > deadline:
                raise ManifestError(
                    f"{self.name!r} is being finalized, so nothing was written. If `magic-vdb finalize` was stopped, "
                    "run it again."
                )
            time.sleep(catalog.MAX_AGE / 10)
        return None

    def for_reading(self) -> Store | None:
        try:
            collection = self.entry().collection
        except Exception as error:
            if not is_forbidden(error):
                raise
            self.catalog.warn_once(f"searches of {self.name!r} go to the originals, after this error:", error)
            return None
        return self._reader(collection) if collection else None

    def uncompressed(self) -> Store:
        """A collection of pages that has no facets, seen as one whose facets are not yet live."""
        table, options, path = self.backend.table(self.name), self.catalog.options, self.args.get("field")
        if table is None:
            raise SettingsError(f"there is no collection {self.name!r}")
        chosen = options.model_copy(update={"keep_originals": True, "fields": (path,) if path else options.fields})
        if not (manifest := planning.plan(self.backend, table, planning.metrics_of(self.backend, table.name), chosen)):
            raise SettingsError(
                f"{self.name!r} has no struct array of vectors, and no declared column that the client's page_key= "
                "names. For a dynamic key, run `magic-vdb migrate --page-key`"
            )
        return self._reader(Collection(lookup.plain(table), manifest.but(state="building"), options))

    def confirm(self) -> None:
        """Call this just before a write to the originals, which might by now be about to go."""
        if (now := self.entry().collection) and not now.manifest.keep_originals:
            raise Overtaken(f"{self.name!r} was finalized during this call: repeat it")

    def watch(self, store: Store) -> Watch:
        """A collection that has been made again, or has other facets, gets a new one."""
        tables, name = (store.originals.table, store.facets.table), store.collection.name
        identity = store.manifest, *(table.described.get("collection_id") for table in tables)
        if name not in self.memory.watches or self.memory.watches[name][0] != identity:
            self.memory.watches[name] = identity, Watch()
        return self.memory.watches[name][1]

    def save(self, store: Store, manifest: Manifest) -> None:
        building.save(self.backend, store.facets.name, manifest)
        self.catalog.forget()

    def _reader(self, collection: Collection) -> Store:
        """It reads as the stock client would, and also sees what this process has just written."""
        store = Store(self.backend, collection, self.given("consistency_level", "timeout", "cluster_id"))
        is_strong = store.tables.source.described["consistency_level"] == ConsistencyLevel.Strong
        if is_strong or "consistency_level" in store.options or not self.backend.has_just_written(collection.name):
            return store
        return store.with_options(consistency_level="Session")
