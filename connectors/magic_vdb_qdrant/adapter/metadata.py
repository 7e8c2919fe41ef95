"""Read a collection's description, and write its metadata."""

import time
from dataclasses import replace
from typing import Any

from magic_vdb import ManifestError
from magic_vdb.connector.description import Description
from magic_vdb.formats.manifest import MANIFEST_KEY
from magic_vdb_qdrant.adapter.backend import Backend, is_not_found
from magic_vdb_qdrant.adapter.manifest import QdrantManifest, ours
from magic_vdb_qdrant.adapter.vectors import by_name, declared, multivectors

PAUSES = (0, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
"""Seconds before each look for metadata. What one node of a cluster has written, another may not yet show."""


def look(backend: Backend, name: str) -> Description | None:
    """In one request, which names no other collection. The manifest is left unread."""
    try:
        info = backend.get_collection(name)
    except Exception as error:
        if is_not_found(error):
            return None
        raise
    vectors = by_name(info.config.params.vectors)
    datatypes = {field: params.datatype.value for field, params in vectors.items() if params.datatype}
    notes = dict(info.config.metadata or {})
    fields, count = multivectors(vectors), info.points_count or 0
    has_others = bool(vectors.keys() - {*fields, *ours(vectors)} or info.config.params.sparse_vectors)
    return Description(name, notes, fields, None, count, datatypes, has_other_vectors=has_others, schema=info)


def describe(backend: Backend, name: str, expected: QdrantManifest | None = None) -> Description | None:
    """With the manifest. `expected` is the one that this client gave the collection, in case it is slow to appear."""
    for pause in PAUSES:
        time.sleep(pause)
        if (found := look(backend, name)) is None:
            return None
        if text := found.notes.get(MANIFEST_KEY):
            return _with(found, QdrantManifest.parse(text, name))
        added = ours(declared(found))
        if expected and expected.names(expected.first_field).stamp in added:
            return _with(found, expected)
        # With originals, a page that is written as it comes is still found. Among facets alone, it would be wrong.
        if not added or any(vector.endswith("__facets") for vector in added):
            return found
    raise ManifestError(f"{name!r} was made to hold facets alone, and its metadata lacks the manifest")


def note(backend: Backend, name: str, notes: dict[str, Any]) -> None:
    """Set keys, or remove those that are None."""
    backend.update_collection(name, metadata=notes)
    wait_for(backend, name, notes)


def wait_for(backend: Backend, name: str, notes: dict[str, Any]) -> None:
    for pause in PAUSES:
        time.sleep(pause)
        if (found := look(backend, name)) and all(found.notes.get(key) == text for key, text in notes.items()):
            return


def aliases(backend: Backend) -> dict[str, str]:
    return {alias.alias_name: alias.collection_name for alias in backend.get_aliases().aliases}


def strict(description: Description, rule: str) -> Any:
    """The value of one of strict mode's rules, or None if it is not in force."""
    config = description.schema.config.strict_mode_config
    return getattr(config, rule, None) if config and config.enabled else None


def _with(found: Description, manifest: QdrantManifest) -> Description:
    if manifest.version < 4 and manifest.keep_originals:  # The companion of an earlier release.
        if manifest.state != "finalizing":
            return replace(found, fields={})
        manifest = manifest.but(keep_originals=False, finalized=True, in_place=True)
    vectors = declared(found)
    # A copy may have been made with the metadata, and without our vectors.
    if manifest.state != "paused" and any(n not in vectors for f in manifest.fields for n in manifest.names(f).added):
        manifest = manifest.but(summary=None, tag=None) if manifest.in_place else manifest.but(state="paused")
    fields = {name: field for name, field in manifest.fields.items() if name in vectors}
    return replace(found, manifest=manifest.but(fields=fields) if fields else None)
