"""The dual write: originals first, then facets, then another look.

The originals carry no version, so writers cannot take turns. Instead, whoever writes a page's facets reads its
original afterwards, and starts again if it has changed. The last to write facets has therefore seen the last original.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from magic_vdb.errors import StaleFacetsError
from magic_vdb.pages import MAX_ROWS
from magic_vdb.store.faceting import Faceting
from magic_vdb.store.protocol import Page, PageId, Store
from magic_vdb.store.stamp import STAMP_KEY, same_source, stamp

Result = TypeVar("Result")

_PAGES_AT_ONCE = 32
_MAX_LOOKS = 64
_TRIES = 4


class Mirror:
    """Each method runs the user's own write, given as `write`, and brings the facets after it."""

    def __init__(self, store: Store, faceting: Faceting) -> None:
        self._store = store
        self._faceting = faceting
        self._skipped = {*faceting.manifest.skip_payload, STAMP_KEY}

    def put(self, pages: Sequence[Page], write: Callable[[], Result]) -> Result:
        """For a write that replaces whole pages. They are compressed first, to keep the two writes close."""
        expected = self._derive({page.id: page for page in pages}.values())
        result = self._attempt(write, lambda: self.refresh(list(expected)))
        self._store.write_facets(list(expected.values()))
        self._settle(dict(expected))
        return result

    def delete(self, ids: Sequence[PageId], write: Callable[[], Result]) -> Result:
        return self._write_then(self._prune, ids, write)

    def change(self, ids: Sequence[PageId], write: Callable[[], Result], *, vectors: bool) -> Result:
        """For a write whose outcome only the database knows. `vectors` says whether it can touch compressed fields."""
        return self._write_then(self.refresh if vectors else self._copy_payloads, ids, write)

    def refresh(self, ids: Sequence[PageId]) -> None:
        """Bring these pages' facets into line with their originals, whatever state they are in."""
        for start in range(0, len(ids), _PAGES_AT_ONCE):
            some = ids[start : start + _PAGES_AT_ONCE]
            self._settle(self._redo(some, self._read_usable(some)))

    def _write_then(
        self, follow: Callable[[Sequence[PageId]], None], ids: Sequence[PageId], write: Callable[[], Result]
    ) -> Result:
        result = self._attempt(write, lambda: follow(ids))
        # Once a write has changed what its filter matches, repeating the call would not reach these pages.
        retrying = Retrying(
            retry=retry_if_exception_type(Exception),
            stop=stop_after_attempt(_TRIES),
            wait=wait_exponential(0.1),
            reraise=True,
        )
        try:
            retrying(follow, ids)
        except Exception as error:
            raise StaleFacetsError(ids, str(error)) from error
        return result

    @staticmethod
    def _attempt(write: Callable[[], Result], follow: Callable[[], None]) -> Result:
        try:
            return write()
        except Exception:
            # A failed write may have been applied in part. The caller needs its error, not one from following it.
            with suppress(Exception):
                follow()
            raise

    def _settle(self, written: dict[PageId, Page | None]) -> None:
        """Look again at the pages whose facets were just `written`, or deleted where None, until none has changed."""
        for _ in range(_MAX_LOOKS):
            originals = self._read_usable(list(written))
            changed = [page for page, facets in written.items() if not self._agree(originals.get(page), facets)]
            if not changed:
                return
            written = self._redo(changed, originals)
        raise StaleFacetsError(list(written), "other writers kept changing them")

    def _redo(self, ids: Sequence[PageId], originals: Mapping[PageId, Page]) -> dict[PageId, Page | None]:
        facets = self._derive(originals[page] for page in ids if page in originals)
        if facets:
            self._store.write_facets(list(facets.values()))
        if gone := [page for page in ids if page not in facets]:
            self._delete_stamped(gone)
        return {page: facets.get(page) for page in ids}

    def _prune(self, ids: Sequence[PageId]) -> None:
        self._delete_stamped(ids)
        self.refresh(list(self._store.read("originals", ids, vectors=False)))

    def _delete_stamped(self, ids: Sequence[PageId]) -> None:
        """A page without a stamp is not ours, and may be someone's only copy."""
        held = self._store.read("facets", ids, vectors=False).values()
        if ours := [page.id for page in held if STAMP_KEY in page.payload]:
            self._store.delete_facets(ours)

    def _copy_payloads(self, ids: Sequence[PageId]) -> None:
        """Patch the copies without reading any vectors. What a patch cannot mend is made again in full."""
        patches: dict[str, list[PageId]] = defaultdict(list)
        differences = self._payload_differences(ids)
        for page, patch in differences.items():
            patches[json.dumps(patch)].append(page)
        for patch_text, pages in patches.items():
            self._store.patch_facets(pages, *json.loads(patch_text))
        if differences:
            self.refresh(list(self._payload_differences(list(differences))))

    def _payload_differences(self, ids: Sequence[PageId]) -> dict[PageId, tuple[dict[str, Any], list[str]]]:
        """For each page whose copy differs, the keys to set and to remove."""
        originals = self._store.read("originals", ids, vectors=False)
        facets = self._store.read("facets", ids, vectors=False)
        differences = {}
        for page, original in originals.items():
            wanted, held = self._copied(original), self._copied(facets.get(page, Page(page)))
            put = {key: value for key, value in wanted.items() if key not in held or not _same(value, held[key])}
            drop = [key for key in held if key not in wanted]
            if put or drop:
                differences[page] = put, drop
        return differences

    def _read_usable(self, ids: Sequence[PageId]) -> dict[PageId, Page]:
        """A bad page, written without the hook, gets no facets. It then joins every search's candidates."""
        return {
            page.id: page
            for page in self._store.read("originals", ids, vectors=True).values()
            if all(len(rows) <= MAX_ROWS and np.isfinite(rows).all() for rows in page.vectors.values())
        }

    def _derive(self, originals: Iterable[Page]) -> dict[PageId, Page]:
        pages = list(originals)
        sources = [self._faceting.sources(page) for page in pages]
        return {
            page.id: replace(page, vectors=facets, payload={**self._copied(page), STAMP_KEY: stamp(source)})
            for page, source, facets in zip(pages, sources, self._faceting.compress(sources), strict=True)
        }

    def _agree(self, original: Page | None, facets: Page | None) -> bool:
        if original is None or facets is None:
            return original is facets
        return _same(self._copied(original), self._copied(facets)) and same_source(
            stamp(self._faceting.sources(original)), facets.payload[STAMP_KEY]
        )

    def _copied(self, page: Page) -> dict[str, Any]:
        return {key: value for key, value in page.payload.items() if key not in self._skipped}


def _same(left: Any, right: Any) -> bool:
    """Equal as JSON, where true, 1 and 1.0 match different filters."""
    return json.dumps(left, sort_keys=True) == json.dumps(right, sort_keys=True)
