"""Make a collection's facets with the settings that its manifest records, and tell whether stored ones are right."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from magic_vdb.compression import Compressor
from magic_vdb.errors import PageError
from magic_vdb.pages import Matrix, as_matrix, unpadded
from magic_vdb.store.counters import Counters
from magic_vdb.store.manifest import Manifest
from magic_vdb.store.protocol import Page, PageId
from magic_vdb.store.seal import is_sealed, sealed
from magic_vdb.store.stamp import STAMP_KEY, Stamp, same_source, stamp

Difference: TypeAlias = Literal["missing", "extra", "stale", "payload"]


@dataclass(frozen=True)
class Faceting:
    manifest: Manifest
    compressor: Callable[[], Compressor]
    """Called only for pages that need compressing, as it may have to fetch the calibration."""
    counters: Counters

    def derive(self, originals: Iterable[Page], known: Mapping[PageId, Page | None]) -> dict[PageId, Page]:
        """The pages for the facet collection. Facets in `known` are used again if their source is unchanged."""
        pages = list(originals)
        sources = [self._sources(page) for page in pages]
        stamps = [stamp(source, self.manifest.build) for source in sources]
        kept = [_if_made_from(known.get(page.id), mark) for page, mark in zip(pages, stamps, strict=True)]
        made = self._compress([{} if old else source for source, old in zip(sources, kept, strict=True)])
        return {
            page.id: replace(page, vectors=old.vectors if old else new, payload={**self.copied(page), STAMP_KEY: mark})
            for page, mark, old, new in zip(pages, stamps, kept, made, strict=True)
        }

    def in_place(self, pages: Sequence[Page]) -> list[Page]:
        """The pages with facets in place of their patches, for a collection without originals."""
        fresh = [
            replace(page, vectors={name: rows for name, rows in page.vectors.items() if not is_sealed(rows)})
            for page in pages
        ]
        facets = self._compress([self._sources(page) for page in fresh])
        return [replace(page, vectors={**page.vectors, **made}) for page, made in zip(pages, facets, strict=True)]

    def difference(self, original: Page | None, facets: Page | None) -> Difference | None:
        if original is None or facets is None:
            return None if original is facets else "extra" if facets else "missing"
        sources = self._sources(original)
        whole = facets.vectors.keys() == sources.keys() and all(map(is_sealed, facets.vectors.values()))
        if not (whole and facets.rows == original.rows and _if_made_from(facets, stamp(sources, self.manifest.build))):
            return "stale"
        return None if same_json(self.copied(original), self.copied(facets)) else "payload"

    def copied(self, page: Page) -> dict[str, Any]:
        skipped = {*self.manifest.skip_payload, STAMP_KEY}
        return {key: value for key, value in page.payload.items() if key not in skipped}

    def _sources(self, page: Page) -> dict[str, Matrix]:
        """The rows that the facets stand for."""
        return {name: self.manifest.fields[name].as_scored(unpadded(rows)) for name, rows in page.vectors.items()}

    def _compress(self, sources: Sequence[Mapping[str, Matrix]]) -> list[dict[str, Matrix]]:
        facets: list[dict[str, Matrix]] = [{} for _ in sources]
        for name in self.manifest.fields:
            having = [index for index, source in enumerate(sources) if name in source]
            compressed = self.compressor().compress(sources[index][name] for index in having) if having else []
            for index, rows in zip(having, compressed, strict=True):
                facets[index][name] = sealed(rows)
        self.counters.add("pages_compressed", sum(map(bool, sources)))
        return facets


def fault(page: Page) -> str | None:
    """Why a stored page can have no facets. Only a write without the hook can leave such a page."""
    try:
        for rows in page.vectors.values():
            if is_sealed(as_matrix(rows, "")):
                return "is already facets"
    except PageError as error:
        return error.cause
    return page.fault


def same_json(left: Any, right: Any) -> bool:
    """Equal as JSON, where true, 1 and 1.0 match different filters."""
    return json.dumps(left, sort_keys=True) == json.dumps(right, sort_keys=True)


def _if_made_from(facets: Page | None, mark: Stamp) -> Page | None:
    return facets if facets and same_source(mark, facets.payload.get(STAMP_KEY)) else None
