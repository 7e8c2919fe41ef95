"""Notice pages that were written without the hook, so that missing facets never hide one."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from magic_vdb.store.protocol import PageId, Side, Store

log = logging.getLogger("magic_vdb")

MAX_GAP = 1000
"""With more pages than this on one side only, searches go to the originals."""

_QUICK_SCAN = 20_000
_LONGEST_SCAN = 500_000
"""Where a page is many rows, its id comes with each. Past this many, a difference sends searches to the originals."""
_ROWS_A_PAGE = 1024
_REST = 20
"""After a look, wait this many times as long as it took. Watching then costs at most 5% of the time."""


@dataclass(frozen=True)
class Gaps:
    missing: tuple[PageId, ...] = ()
    """Pages without facets. They join every search's candidates."""
    orphans: int = 0
    """Facets without a page. Each may waste a candidate's place."""


class Coverage:
    """Compares the page counts of one collection and its facets, and their ids when the counts differ."""

    def __init__(self, name: str, *, many_rows: bool) -> None:
        self._name = name
        self._many_rows = many_rows
        self._lock = threading.Lock()
        self._gaps: Gaps | None = Gaps()
        self._next_look = -math.inf
        self._counts: tuple[int, int] | None = None
        self._warned: Gaps | None = Gaps()
        self._settled: tuple[int, int] | None = None

    def gaps(self, store: Store, is_unrelated: Callable[[], bool]) -> Gaps | None:
        """None when the facets are too far from the originals to use."""
        # Once there is an answer, searches use it while another thread looks again.
        if time.monotonic() >= self._next_look and self._lock.acquire(blocking=self._next_look == -math.inf):
            try:
                if (started := time.monotonic()) >= self._next_look:
                    gaps = self._look(store)
                    # Equal counts may be a coincidence, unless they have been equal since the content was checked.
                    if gaps == Gaps() and (self._gaps != gaps or self._next_look == -math.inf) and is_unrelated():
                        gaps = None
                    # A gap that is seen only once may be a hooked write in flight.
                    if gaps in (None, self._gaps) and gaps not in (self._warned, Gaps()):
                        self._warn(gaps)
                    self._gaps = gaps
                    self._next_look = time.monotonic() + _REST * (time.monotonic() - started)
            finally:
                self._lock.release()
        return self._gaps

    def forget(self) -> None:
        """This client is writing, so equal counts no longer mean the same pages."""
        self._settled = None

    def _look(self, store: Store) -> Gaps | None:
        counts = originals, facets = store.count("originals"), store.count("facets")
        before, self._counts = self._counts or counts, counts
        lasting = before[0] != before[1]
        if originals == facets and self._gaps in (None, Gaps()):
            return Gaps()
        if abs(originals - facets) > MAX_GAP * (_ROWS_A_PAGE if self._many_rows else 1):
            return None
        if self._many_rows and originals > _LONGEST_SCAN:
            return Gaps() if originals == facets else None if counts == before else self._gaps
        # A hooked write in flight also parts the counts for a moment, which is not worth a long scan.
        if counts == self._settled or (originals > _QUICK_SCAN and not lasting):
            return self._gaps
        unmatched = set(_ids(store, "facets"))
        missing = []
        for page in _ids(store, "originals"):
            if page in unmatched:
                unmatched.remove(page)
            else:
                missing.append(page)
        self._settled = counts
        return Gaps(tuple(missing), len(unmatched)) if max(len(missing), len(unmatched)) <= MAX_GAP else None

    def _warn(self, gaps: Gaps | None) -> None:
        self._warned = gaps
        effect = (
            "too many pages differ, so searches scan the originals"
            if gaps is None
            else f"{len(gaps.missing)} pages lack facets and join every search, and {gaps.orphans} deleted ones remain"
        )
        log.warning(
            "%r was written without the hook: %s. To mend it, run `magic-vdb verify --repair`.", self._name, effect
        )


def _ids(store: Store, side: Side) -> Iterator[PageId]:
    return (page for span in store.spans(side, 1000) for page in span.ids)
