"""The `Server` for Qdrant."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from qdrant_client import models

from magic_vdb import Calibration
from magic_vdb.store import JOB_KEY, STAMP_KEY, Collection, Description, Manifest, facets_name
from magic_vdb_qdrant import calibrations, filters, storage
from magic_vdb_qdrant.backend import Backend, is_not_found
from magic_vdb_qdrant.config import bare_if_unnamed, by_name, check_datatypes, multivectors
from magic_vdb_qdrant.store import QdrantStore

_SHARED_SETTINGS = (
    "shard_number",
    "sharding_method",
    "replication_factor",
    "write_consistency_factor",
    "on_disk_payload",
    "payload",
)


@dataclass(frozen=True)
class QdrantServer:
    """A description's `schema` is a `CollectionInfo`."""

    backend: Backend
    timeout: int | None = None

    def resolve(self, name: str) -> Description | None:
        return self.describe(self._aliases().get(name, name))

    def describe(self, name: str) -> Description | None:
        try:
            info = self.backend.get_collection(name)
        except Exception as error:
            if is_not_found(error):
                return None
            raise
        return Description(name, dict(info.config.metadata or {}), info, multivectors(info.config.params.vectors))

    def names(self) -> list[str]:
        return [found.name for found in self.backend.get_collections().collections]

    def is_empty(self, name: str) -> bool:
        return not self.backend.scroll(name, limit=1, with_payload=False)[0]

    def drop(self, name: str) -> None:
        self.backend.delete_collection(name, timeout=self.timeout)

    def note(self, name: str, key: str, text: str) -> None:
        self.backend.update_collection(name, metadata={key: text}, timeout=self.timeout)

    def claim(self, name: str, key: str, text: str) -> bool:
        try:
            self.backend.create_collection(name, vectors_config={}, shard_number=1, metadata={key: text})
        except Exception:
            if (holder := self.describe(name)) is None:
                raise
            return bool(holder.notes.get(key) == text)
        return True

    def aliases(self, name: str) -> list[str]:
        return [alias for alias, target in self._aliases().items() if target == name]

    def point(self, alias: str, name: str) -> None:
        create = models.CreateAlias(collection_name=name, alias_name=alias)
        self.backend.update_collection_aliases([models.CreateAliasOperation(create_alias=create)])

    def inspect(self, source: Description) -> Description:
        return source

    def settle(self, manifest: Manifest) -> Manifest:
        return storage.settled(self.backend, manifest)

    def create_facets(self, source: Description, manifest: Manifest) -> Manifest:
        name, params = facets_name(source.name), source.schema.config.params
        check_datatypes(source.name, params.vectors, manifest)
        if (made := self.describe(name)) is None:
            max_sim = models.MultiVectorConfig(comparator=models.MultiVectorComparator.MAX_SIM)
            vectors = {
                path: models.VectorParams(multivector_config=max_sim, **storage.field_settings(manifest, path))
                for path in manifest.fields
            }
            self.backend.create_collection(
                name,
                vectors_config=bare_if_unnamed(vectors),
                hnsw_config=storage.NO_GRAPH,
                metadata={JOB_KEY: "{}"},
                timeout=self.timeout,
                **{setting: getattr(params, setting) for setting in _SHARED_SETTINGS},
            )
        if params.sharding_method == models.ShardingMethod.CUSTOM:
            for key in self._shard_keys(source.name) - self._shard_keys(name):
                self.backend.create_shard_key(name, key)
        for path, index in source.schema.payload_schema.items():
            if filters.is_copied(path, manifest.skip_payload) and not (made and path in made.schema.payload_schema):
                self.backend.create_payload_index(name, path, field_schema=index.params or index.data_type)
        return manifest

    def outline(self, source: Description, manifest: Manifest) -> dict[str, str]:
        params = source.schema.config.params
        indexed = [path for path in source.schema.payload_schema if filters.is_copied(path, manifest.skip_payload)]
        sharded = params.sharding_method == models.ShardingMethod.CUSTOM
        return {
            **{
                name or "(unnamed)": f"multivector of {manifest.width(name)}, dot product, {manifest.storage}"
                for name in manifest.fields
            },
            "payload": "copied" + (f", with indexes on {', '.join(indexed)}" if indexed else ""),
            "replicas": str(params.replication_factor or 1),
            **({"shard keys": ", ".join(sorted(map(str, self._shard_keys(source.name))))} if sharded else {}),
        }

    def write_calibration(self, source: Description, calibration: Calibration) -> None:
        calibrations.write(self.backend, source.name, calibration, source.schema.config.params.replication_factor)

    def store(self, collection: Collection) -> QdrantStore:
        return QdrantStore(self.backend, collection)

    def placement(self, collection: Collection) -> dict[str, Any]:
        config = collection.source.schema.config
        placed = {}
        for name in collection.manifest.fields:
            params = by_name(config.params.vectors)[name]
            own = params.hnsw_config and params.hnsw_config.m
            where = {"memory": params.memory.value} if params.memory else {"on_disk": bool(params.on_disk)}
            placed[name] = {**where, "hnsw_config": {"m": config.hnsw_config.m if own is None else own}}
        return placed

    def place(self, collection: Collection, placement: Mapping[str, Any] | None) -> None:
        parked = {
            name: {**({"memory": "cold"} if "memory" in now else {"on_disk": True}), "hnsw_config": storage.NO_GRAPH}
            for name, now in self.placement(collection).items()
        }
        changes = {name: models.VectorParamsDiff(**settings) for name, settings in (placement or parked).items()}
        self.backend.update_collection(collection.name, vectors_config=changes)

    def lacking(self, collection: Collection) -> list[str]:
        params = collection.source.schema.config.params
        fields = [*by_name(params.vectors), *(params.sparse_vectors or ())]
        return [name for name in fields if name not in collection.manifest.fields]

    def promote(self, name: str, facets: Description) -> str:
        """Qdrant cannot rename a collection, so the name becomes an alias."""
        self.point(name, facets.name)
        everything = models.FilterSelector(filter=models.Filter())
        sharded = facets.schema.config.params.sharding_method == models.ShardingMethod.CUSTOM
        for key in self._shard_keys(facets.name) if sharded else [None]:
            self.backend.delete_payload(facets.name, [STAMP_KEY], everything, wait=True, shard_key_selector=key)
        return facets.name

    def _aliases(self) -> dict[str, str]:
        return {alias.alias_name: alias.collection_name for alias in self.backend.get_aliases().aliases}

    def _shard_keys(self, name: str) -> set[Any]:
        return {described.key for described in self.backend.list_shard_keys(name).shard_keys or ()}
