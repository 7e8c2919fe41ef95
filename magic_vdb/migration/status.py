"""Where a collection stands."""

from dataclasses import dataclass, field, replace
from typing import Any

from magic_vdb.errors import MigrationError
from magic_vdb.migration import lease
from magic_vdb.migration.estimate import Size, settings
from magic_vdb.migration.job import Job
from magic_vdb.migration.target import Target
from magic_vdb.store import Collection, Side, Store
from magic_vdb.store.pipeline import span_size


@dataclass(frozen=True)
class Holding:
    """Vectors and bytes are scaled up from a sample, as are originals of many rows until all have facets."""

    pages: int
    vectors: int
    bytes: int


@dataclass(frozen=True)
class Status:
    collection: str
    state: str
    """"uncompressed", "facets_alone", or the manifest's state."""
    running: str | None = None
    """The command that holds the lease."""
    layout: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    originals: Holding | None = None
    facets: Holding | None = None
    checkpoint: int | None = None
    """How many pages an unfinished backfill has been through."""
    alias: str | None = None
    parked: bool = False


def status(target: Target) -> Status:
    running, collection = lease.running(target.server, target.name), target.found()
    if collection is None:
        if target.server.resolve(target.name) is None:
            raise MigrationError(f"there is no collection {target.name!r}")
        return Status(target.name, "uncompressed", running)
    manifest, job = collection.manifest, Job.of(collection.holder)
    target.server.inspect(collection.source)
    store = target.server.store(collection)
    facets = _holding(collection, store, "facets")
    originals = _holding(collection, store, "originals") if manifest.keep_originals else None
    if originals and manifest.page_key and store.count("originals") == store.count("facets"):
        originals = replace(originals, pages=facets.pages)
    return Status(
        target.name,
        manifest.state if manifest.keep_originals or collection.is_held else "facets_alone",
        running,
        manifest.layout,
        settings(manifest),
        originals,
        facets,
        job.pages if manifest.state == "building" and job.build == manifest.build and not job.backfilled else None,
        job.alias,
        manifest.keep_originals and job.placement is not None,
    )


def _holding(collection: Collection, store: Store, side: Side) -> Holding:
    size = span_size(collection.manifest)
    if side == "originals":
        sample = list(store.read(side, store.sample(size), vectors=True).values())
        scale = store.count(side) / max(1, sum(page.rows for page in sample))
    else:
        spans = store.spans(side, size)
        ids = span.ids if (span := next(spans, None)) else []
        many_rows = collection.manifest.page_key
        pages = len(ids) + sum(len(span.ids) for span in spans) if many_rows else store.count(side)
        sample = list(store.read(side, ids, vectors=True).values())
        scale = pages / max(1, len(sample))
    held = Size.of(sample, scale, collection.manifest if side == "facets" else None)
    return Holding(round(len(sample) * scale), held.vectors, held.bytes)
