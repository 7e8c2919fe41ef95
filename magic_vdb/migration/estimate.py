"""`migrate --dry-run`: what a migration would make and cost, from a sample."""

import json
import time
from dataclasses import dataclass
from typing import Any

from magic_vdb.migration.target import Target
from magic_vdb.store import Collection, Manifest, Page, PageId, facets_name
from magic_vdb.store.faceting import fault
from magic_vdb.store.pipeline import patiently, span_size
from magic_vdb.store.storage import Storage

_READS = 2
"""Each page is read to compress it, and to verify."""
_FULL = Storage(precision="float32")


@dataclass(frozen=True)
class Estimate:
    """Bytes are those of float32 originals, facets and JSON payloads, without the database's overhead."""

    layout: str
    target: str
    target_schema: dict[str, Any]
    settings: dict[str, Any]
    pages: int
    sampled: int
    bad: list[tuple[PageId, str]]
    """In the sample."""
    patches: int
    facets: int
    memory_before: int
    memory_after: int
    """Once the originals are on disk."""
    disk_before: int
    disk_after: int
    disk_finalized: int
    seconds: float


def estimate(target: Target, collection: Collection, rate: float | None) -> Estimate:
    source, manifest = collection.source, collection.manifest
    store = patiently(target.server.store, collection)
    rows = patiently(store.count, "originals")
    ids = patiently(store.sample, span_size(manifest))
    started = time.perf_counter()
    sample = list(patiently(store.read, "originals", ids, vectors=True).values())
    read = time.perf_counter() - started
    made = collection.faceting(store).derive([page for page in sample if not fault(page, manifest)], {}).values()
    compress = time.perf_counter() - started - read

    scale = rows / max(1, sum(page.rows for page in sample))
    before, after = Size.of(sample, scale), Size.of(list(made), scale, manifest)
    pages = round(len(sample) * scale)
    layout = f"a row for each patch, by {', '.join(manifest.page_key)}" if manifest.page_key else "a row for each page"
    return Estimate(
        layout=layout + (f", in the order of {manifest.sequence}" if manifest.sequence else ""),
        target=facets_name(target.name),
        target_schema=target.server.outline(source, manifest),
        settings=settings(manifest),
        pages=pages,
        sampled=len(sample),
        bad=[(page.id, cause) for page in sample if (cause := fault(page, manifest))],
        patches=before.vectors,
        facets=after.vectors,
        memory_before=before.vector_bytes,
        memory_after=after.vector_bytes,
        disk_before=before.bytes,
        disk_after=before.bytes + after.bytes,
        disk_finalized=after.bytes,
        seconds=max((compress + _READS * read) * scale, pages / rate if rate else 0),
    )


@dataclass(frozen=True)
class Size:
    vectors: int
    vector_bytes: int
    bytes: int

    @classmethod
    def of(cls, sample: list[Page], scale: float, facets_of: Manifest | None = None) -> "Size":
        storage, layout = (facets_of.storage, facets_of.layout) if facets_of else (_FULL, "")
        matrices = [rows for page in sample for rows in page.vectors.values()]
        scanned = sum(len(rows) * storage.scanned_bytes(rows.shape[1]) for rows in matrices)
        stored = sum(len(rows) * storage.stored_bytes(rows.shape[1], layout) for rows in matrices)
        payloads = sum(len(json.dumps(page.payload, default=str)) for page in sample)
        return cls(*(round(scale * size) for size in (sum(map(len, matrices)), scanned, stored + payloads)))


def settings(manifest: Manifest) -> dict[str, Any]:
    """Those worth showing."""
    shown = manifest.model_dump(
        mode="json", include={"fields", "model", "calibration", "page_key", "sequence", "skip_payload"}
    )
    budget = manifest.compressor.model_dump(exclude={"method"})
    named = {"method": manifest.compressor.method.label, **budget, "storage": str(manifest.storage), **shown}
    return {name: value for name, value in named.items() if value}
