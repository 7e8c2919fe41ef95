"""The dual write: originals first, then facets, then another look.

The originals carry no version, so writers cannot take turns. Instead, whoever writes a page's facets reads its
original afterwards, and starts again if it has changed. The last to write facets has therefore seen the last original.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from magic_vdb.errors import StaleFacetsError
from magic_vdb.store.faceting import Faceting, fault, same_json
from magic_vdb.store.protocol import Page, PageId, Store
from magic_vdb.store.seal import is_sealed
from magic_vdb.store.stamp import STAMP_KEY

Result = TypeVar("Result")

_PAGES_AT_ONCE = 32
_MAX_LOOKS = 64
_TRIES = 4


class Mirror:
    """Methods that take `write` run the user's own write, and bring the facets after it."""

    def __init__(self, store: Store, faceting: Faceting) -> None:
        self._store = store
        self._faceting = faceting

    def put(self, pages: Sequence[Page], write: Callable[[], Result]) -> Result:
        """For a write of whole pages that is safe to repeat. They are compressed first, to keep the writes close."""
        expected = self._faceting.derive({page.id: page for page in pages}.values(), {})
        result = self.attempt(write, lambda: self.refresh(list(expected)))
        self._store.write_facets(list(expected.values()))
        self._settle(dict(expected))
        return result

    def delete(self, ids: Sequence[PageId], write: Callable[[], Result]) -> Result:
        return self._write_then(self._prune, ids, write)

    def change(self, ids: Sequence[PageId], write: Callable[[], Result], *, vectors: bool) -> Result:
        """For a write whose outcome only the database knows. `vectors` says whether it can touch compressed fields."""
        of_payloads = self._recheck if self._faceting.manifest.compressor.method.needs else self._copy_payloads
        return self._write_then(self.refresh if vectors else of_payloads, ids, write)

    def follow(self, ids: Sequence[PageId], likely: Mapping[PageId, Page]) -> None:
        """After a write that must not be repeated. `likely` is what some of the pages should now hold."""

        def follow(ids: Sequence[PageId]) -> None:
            if likely:
                self._settle(self._redo(list(likely), likely, {}))
            self.refresh([page for page in ids if page not in likely])

        self._insist(follow, ids)

    def refresh(self, ids: Sequence[PageId]) -> None:
        """Bring these pages' facets into line with their originals, whatever state they are in."""
        for start in range(0, len(ids), _PAGES_AT_ONCE):
            some = ids[start : start + _PAGES_AT_ONCE]
            self._settle(self._redo(some, self._read_usable(some), {}))

    def fill(self, ids: Sequence[PageId]) -> None:
        """`refresh` without the second look. Only for facets that are not live, and so will be verified first."""
        self._redo(ids, self._read_usable(ids), {})

    @staticmethod
    def attempt(write: Callable[[], Result], follow: Callable[[], None]) -> Result:
        try:
            return write()
        except Exception:
            # A failed write may have been applied in part. The caller needs its error, not one from following it.
            with suppress(Exception):
                follow()
            raise

    def _write_then(
        self, follow: Callable[[Sequence[PageId]], None], ids: Sequence[PageId], write: Callable[[], Result]
    ) -> Result:
        result = self.attempt(write, lambda: follow(ids))
        self._insist(follow, ids)
        return result

    @staticmethod
    def _insist(follow: Callable[[Sequence[PageId]], None], ids: Sequence[PageId]) -> None:
        """The user cannot just repeat the call: its filter may match no more, or its rows be inserted twice."""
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

    def _settle(self, written: dict[PageId, Page | None]) -> None:
        """Look again at the pages whose facets were just `written`, or deleted where None, until none has changed."""
        for _ in range(_MAX_LOOKS):
            originals = self._read_usable(list(written))
            changed = [page for page, made in written.items() if self._faceting.difference(originals.get(page), made)]
            if not changed:
                return
            written = self._redo(changed, originals, written)
        raise StaleFacetsError(list(written), "other writers kept changing them")

    def _redo(
        self, ids: Sequence[PageId], originals: Mapping[PageId, Page], known: Mapping[PageId, Page | None]
    ) -> dict[PageId, Page | None]:
        facets = self._faceting.derive((originals[page] for page in ids if page in originals), known)
        if facets:
            self._store.write_facets(list(facets.values()))
        if gone := [page for page in ids if page not in facets]:
            self._delete_stamped(gone)
        return {page: facets.get(page) for page in ids}

    def _prune(self, ids: Sequence[PageId]) -> None:
        """A page that only lost some rows keeps its facets until it has new ones."""
        left = self._store.read("originals", ids, vectors=False)
        gone = [page for page in ids if page not in left]
        self._delete_stamped(gone)
        self.refresh([*left, *self._store.read("originals", gone, vectors=False)])

    def _delete_stamped(self, ids: Sequence[PageId]) -> None:
        """A page without a stamp is not ours, and may be someone's only copy."""
        held = self._store.read("facets", ids, vectors=False).values()
        if ours := [page.id for page in held if STAMP_KEY in page.payload]:
            self._store.delete_facets(ours)

    def _recheck(self, ids: Sequence[PageId]) -> None:
        """A payload may hold hints, so a change to it may call for other facets. Most do not."""
        for start in range(0, len(ids), _PAGES_AT_ONCE):
            held = self._store.read("facets", some := ids[start : start + _PAGES_AT_ONCE], vectors=True)
            self._settle({page: held.get(page) for page in some})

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
            wanted, held = self._faceting.copied(original), self._faceting.copied(facets.get(page, Page(page)))
            put = {key: value for key, value in wanted.items() if key not in held or not same_json(value, held[key])}
            drop = [key for key in held if key not in wanted]
            if put or drop:
                differences[page] = put, drop
        return differences

    def _read_usable(self, ids: Sequence[PageId]) -> dict[PageId, Page]:
        """A bad page gets no facets. It then joins every search's candidates."""
        pages, manifest = self._store.read("originals", ids, vectors=True).values(), self._faceting.manifest
        # A writer that was slower than `finalize` reads facets here, and must neither compress nor delete them.
        if any(STAMP_KEY in page.payload and any(map(is_sealed, page.vectors.values())) for page in pages):
            raise StaleFacetsError(ids, "the collection has been finalized")
        return {page.id: page for page in pages if not fault(page, manifest)}
