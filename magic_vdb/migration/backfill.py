"""Give every page facets, a span at a time, with a checkpoint behind the writes."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from magic_vdb.migration.lease import Lease
from magic_vdb.migration.target import Target
from magic_vdb.store import Collection, Span, Store
from magic_vdb.store.pipeline import overlapped, patiently, scan, span_size

Runner: TypeAlias = Callable[[Iterable[Span]], Iterator[Span]]
"""Fills spans, and yields each once it and all before it are written."""

CHECKPOINT_SECONDS = 2.0


def fill(collection: Collection, store: Store, span: Span) -> Span:
    """A page that a client changes meanwhile may be left stale, for the repair that follows."""
    patiently(lambda: collection.mirror(store.within(span)).fill(span.ids))
    return span


def backfill(target: Target, lease: Lease, rate: float | None, runner: Runner | None) -> None:
    """`rate` is the most pages a second."""
    collection, job = target.with_originals(), target.job()
    build = collection.manifest.build
    after, pages = (job.after, job.pages) if job.build == build else (None, 0)
    if job.build == build and job.backfilled:
        return
    store = patiently(target.server.store, collection)
    size = max(1, min(span_size(collection.manifest), int(rate or 2**31)))
    spans = _throttled(scan(store, "originals", size, after), rate)
    filled = runner(spans) if runner else overlapped(lambda span: fill(collection, store, span), spans)

    # Progress is in the database's rows, as pages of many rows cannot be counted without reading them.
    total, saved_at = patiently(store.count, "originals"), time.monotonic()
    rows = patiently(store.count, "facets") if after is not None and collection.manifest.page_key else pages
    target.progress("Compressing", rows, total)
    for span in filled:
        pages, rows = pages + len(span.ids), rows + len(span.rows or span.ids)
        target.progress("Compressing", min(rows, total), total)
        if time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
            lease.check()
            target.remember(build=build, after=span.ids[-1], pages=pages, backfilled=False)
            saved_at = time.monotonic()
    lease.check()
    target.remember(build=build, after=None, pages=pages, backfilled=True)


def _throttled(spans: Iterable[Span], rate: float | None) -> Iterator[Span]:
    due = time.monotonic()
    for span in spans:
        time.sleep(max(0, due - time.monotonic()))
        due = max(due, time.monotonic()) + (len(span.ids) / rate if rate else 0)
        yield span
