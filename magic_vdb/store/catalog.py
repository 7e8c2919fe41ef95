"""Which of a database's collections are compressed, as one client last read it."""

import logging
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from magic_vdb.errors import MagicError, ManifestError
from magic_vdb.store.collection import Collection
from magic_vdb.store.counters import Counters
from magic_vdb.store.description import MARK_KEY, Description
from magic_vdb.store.manifest import facets_name
from magic_vdb.store.options import HookOptions
from magic_vdb.store.server import Server

log = logging.getLogger("magic_vdb")

Result = TypeVar("Result")

MAX_AGE = 1.0
"""Seconds for which a client trusts what it last read about a collection."""
MAX_HOLD = 60.0
"""Seconds for which a write waits while its collection is being finalized."""


class Overtaken(ManifestError):
    """Finalizing began after a write had looked up its collection, and before it was sent."""


class Entry(NamedTuple):
    read_at: float
    source: Description | None
    holds_pages: bool
    collection: Collection | None


class Catalog:
    def __init__(self, options: HookOptions, counters: Counters | None = None, *, advise: bool = True) -> None:
        self.options = options
        self.counters = counters or Counters()
        self._advise = advise
        self._entries: dict[str, Entry] = {}
        self._collections: dict[str, Collection] = {}
        self._warned: set[str] = set()

    def find(self, server: Server, name: str, *, writing: bool) -> Collection | None:
        """The compressed collection behind a name or alias.

        A write of pages always asks the server, as an alias that has moved would send it to the wrong place.
        """
        deadline = time.monotonic() + MAX_HOLD
        while (found := self.entry(server, name, fresh=writing).collection) and writing and found.is_held:
            if time.monotonic() > deadline:
                raise ManifestError(
                    f"{name!r} is being finalized, so nothing was written. If `magic-vdb finalize` was stopped, run "
                    "it again."
                )
            time.sleep(MAX_AGE / 10)
        return found

    def recent(self, name: str) -> Entry | None:
        """What is known without asking the server."""
        entry = self._entries.get(name)
        return entry if entry and entry.source and time.monotonic() - entry.read_at <= MAX_AGE else None

    def passes(self, name: str) -> bool:
        """Whether it is known to hold no pages, so that an async client can read and write it without a thread."""
        return (entry := self.recent(name)) is not None and not entry.holds_pages

    def entry(self, server: Server, name: str, *, fresh: bool = False) -> Entry:
        entry, now = self.recent(name), time.monotonic()
        if entry is None or (fresh and entry.holds_pages):
            source = server.resolve(name)
            collection = self._open(server, name, source)
            # Between those two looks, `finalize` may have given the facets the originals' name.
            if collection is None and (source is None or MARK_KEY in source.notes) and server.describe(name):
                source = server.resolve(name)
                collection = self._open(server, name, source)
            holds_pages = bool(collection or (source and self.options.candidates(source)))
            if self._advise and source and holds_pages and not (collection or source.manifest):
                self.warn_once(
                    f"{source.name!r} has no facets, so it passes through uncompressed.",
                    "To compress it, run `magic-vdb migrate`.",
                )
            entry = self._entries[name] = Entry(now, source, holds_pages, collection)
        return entry

    def confirm(self, server: Server, name: str, collection: Collection) -> None:
        """Call this just before a write to the originals, which might by now be about to go."""
        now = self.entry(server, name).collection
        if now and collection.manifest.keep_originals and not now.manifest.keep_originals:
            raise Overtaken(f"{name!r} was finalized during this call: repeat it")

    def run(self, name: str, method: str, handle: Callable[[], Result], *, writing: bool) -> Result:
        """Run the handler of an intercepted call."""
        try:
            try:
                return handle()
            except Overtaken:
                return handle()
        except Exception as error:
            # Ingestion scripts often swallow exceptions, and a page that is not stored must leave a trace.
            entry = self._entries.get(name)
            if isinstance(error, MagicError) or (writing and entry and entry.collection):
                log.error("%s on %r failed: %s", method, name, error)
            raise

    def forget(self) -> None:
        self._entries.clear()
        self._collections.clear()

    def warn_once(self, message: str, detail: object) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s %s", message, detail)

    def _open(self, server: Server, name: str, source: Description | None) -> Collection | None:
        if source and not (source.multivectors or source.vectors):
            return None
        holder = source if source and source.manifest else server.describe(facets_name(source.name if source else name))
        if holder is None or (manifest := holder.manifest) is None:
            return None
        if manifest.state == "finalizing":
            source, manifest = holder, manifest.but(keep_originals=False, finalized=True)
        # Facets that are addressed directly pass through, as does a collection whose namesake has no originals.
        if source is None or (holder is source) == manifest.keep_originals:
            return None
        if manifest.keep_originals and not source.fits(manifest):
            return None
        known = self._collections.get(source.name)
        if known is None or known.manifest != manifest:
            known = self._collections[source.name] = Collection(source, holder, manifest, self.options, self.counters)
        known.source, known.holder = source, holder
        return known
