"""One compressed collection, as a client knows it."""

from collections.abc import Sequence

from magic_vdb.store.coverage import Coverage, Gaps
from magic_vdb.store.faceting import Faceting
from magic_vdb.store.manifest import Manifest
from magic_vdb.store.mirror import Mirror
from magic_vdb.store.options import HookOptions
from magic_vdb.store.protocol import PageId, Store


class Collection:
    """It lasts as long as its manifest stays the same. A `Store` is passed to each call, as it may be narrowed."""

    def __init__(self, name: str, manifest: Manifest, options: HookOptions) -> None:
        self.name = name
        self.manifest = manifest
        self._options = options
        self._coverage = Coverage(name)
        self._faceting: Faceting | None = None

    def faceting(self, store: Store) -> Faceting:
        """Loaded at the first write, so a client that only searches never fetches the calibration."""
        if self._faceting is None:
            self._faceting = Faceting(self.name, self.manifest, self._options.compressor, store)
        return self._faceting

    def mirror(self, store: Store) -> Mirror:
        self._coverage.forget()
        return Mirror(store, self.faceting(store), self.manifest.skip_payload)

    def shortlist(self, store: Store) -> "Shortlist | None":
        """How to pick candidates right now, or None if searches must go to the originals."""
        gaps = self._coverage.gaps(store) if self.manifest.state == "live" else None
        return None if gaps is None else Shortlist(self._options, gaps)


class Shortlist:
    """How many candidates to take from the facets, and which pages to add to them."""

    def __init__(self, options: HookOptions, gaps: Gaps) -> None:
        self._options = options
        self._gaps = gaps

    @property
    def facets_alone(self) -> bool:
        """Whether the facets' own answer is the result: the user asked for that, and they hold every page."""
        return self._options.rerank is False and self._gaps == Gaps()

    def depth(self, wanted: int) -> int:
        return self._options.depth(wanted) + self._gaps.orphans

    def candidates(self, found: Sequence[PageId]) -> list[PageId]:
        return list(dict.fromkeys([*found, *self._gaps.missing]))
