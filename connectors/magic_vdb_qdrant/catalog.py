"""Which collections are compressed, read from the manifests in Qdrant's collection metadata."""

import logging
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from qdrant_client import models

from magic_vdb.store import Collection, HookOptions, Manifest, VectorField, facets_name
from magic_vdb_qdrant.backend import Backend, is_not_found

log = logging.getLogger("magic_vdb")

MANIFEST_KEY = "magic_vdb"
MAX_AGE = 1.0
"""Seconds for which searches trust what they last read about a collection."""


class QdrantCollection(Collection):
    config: models.CollectionConfig
    """Of the collection under the user's name."""


class _Entry(NamedTuple):
    read_at: float
    has_multivectors: bool
    collection: QdrantCollection | None


class Catalog:
    def __init__(self, options: HookOptions) -> None:
        self.options = options
        self._entries: dict[str, _Entry] = {}
        self._collections: dict[str, QdrantCollection] = {}
        self._warned: set[str] = set()

    def find(self, backend: Backend, name: str, *, writing: bool) -> QdrantCollection | None:
        """The compressed collection behind a name or alias.

        A write of multivectors always asks the server, as an alias that has moved would send it to the wrong place.
        """
        entry, now = self._entries.get(name), time.monotonic()
        if entry is None or now - entry.read_at > MAX_AGE or (writing and entry.has_multivectors):
            aliases = {alias.alias_name: alias.collection_name for alias in backend.get_aliases().aliases}
            real = aliases.get(name, name)
            if (config := read_config(backend, real)) is None:
                return None
            fields = multivectors(config.params.vectors)
            entry = self._entries[name] = _Entry(now, bool(fields), self._open(backend, real, config, fields))
        return entry.collection

    def knows(self, name: str) -> bool:
        """Whether the name was a compressed collection's when it was last used."""
        entry = self._entries.get(name)
        return entry is not None and entry.collection is not None

    def forget(self) -> None:
        self._entries.clear()
        self._collections.clear()

    def warn_once(self, message: str, detail: object) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s %s", message, detail)

    def _open(
        self, backend: Backend, name: str, config: models.CollectionConfig, fields: Mapping[str, VectorField]
    ) -> QdrantCollection | None:
        if not fields:
            return None
        if manifest := read_manifest(config.metadata, name):
            if manifest.keep_originals:  # This is some collection's facets, addressed directly.
                return None
        else:
            facets = read_config(backend, facets_name(name))
            manifest = read_manifest(facets.metadata, name) if facets else None
            # Facets with other fields were left behind by a collection that was recreated without the hook.
            if manifest is None or not manifest.keep_originals or not manifest.fields.items() <= fields.items():
                self.warn_once(
                    f"{name!r} has no facets, so it passes through uncompressed. To migrate it,",
                    "copy its points into a collection that a hooked client creates: see 'Existing collections' in "
                    "docs/qdrant.md.",
                )
                return None
        collection = self._collections.get(name)
        if collection is None or collection.manifest != manifest:
            collection = QdrantCollection(name, manifest, self.options)
        collection.config = config
        self._collections[name] = collection
        return collection


def read_config(backend: Backend, name: str) -> models.CollectionConfig | None:
    try:
        config: models.CollectionConfig = backend.get_collection(name).config
    except Exception as error:
        if is_not_found(error):
            return None
        raise
    return config


def read_manifest(metadata: Mapping[str, Any] | None, name: str) -> Manifest | None:
    text = (metadata or {}).get(MANIFEST_KEY)
    return Manifest.parse(text, name) if text else None


def by_name(vectors: Any) -> dict[str, models.VectorParams]:
    """A collection's vector fields. The unnamed one is ""."""
    return {"": vectors} if isinstance(vectors, models.VectorParams) else dict(vectors or {})


def bare_if_unnamed(named: dict[str, Any]) -> Any:
    return named[""] if named.keys() == {""} else named


def multivectors(vectors: Any) -> dict[str, VectorField]:
    return {
        name: VectorField(dim=params.size, metric=params.distance.value.lower())
        for name, params in by_name(vectors).items()
        if params.multivector_config is not None
    }
