"""Make a collection's facets, with the settings that its manifest records."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from magic_vdb.compression import Compressor
from magic_vdb.pages import Matrix, normalised, unpadded
from magic_vdb.store.manifest import Manifest
from magic_vdb.store.protocol import Page
from magic_vdb.store.seal import is_sealed, sealed


@dataclass(frozen=True)
class Faceting:
    manifest: Manifest
    compressor: Callable[[], Compressor]
    """Called only for pages that need compressing, as it may have to fetch the calibration."""

    def sources(self, page: Page) -> dict[str, Matrix]:
        """The rows that the facets stand for. A field with only zeros matches nothing, and has none."""
        rows = {name: unpadded(matrix) for name, matrix in page.vectors.items()}
        cosine = {name for name, field in self.manifest.fields.items() if field.metric == "cosine"}
        return {name: normalised(kept) if name in cosine else kept for name, kept in rows.items() if len(kept)}

    def compress(self, sources: Sequence[Mapping[str, Matrix]]) -> list[dict[str, Matrix]]:
        facets: list[dict[str, Matrix]] = [{} for _ in sources]
        for name in self.manifest.fields:
            having = [index for index, source in enumerate(sources) if name in source]
            compressed = self.compressor().compress(sources[index][name] for index in having) if having else []
            for index, rows in zip(having, compressed, strict=True):
                facets[index][name] = sealed(rows)
        return facets

    def in_place(self, pages: Sequence[Page]) -> list[Page]:
        """The pages with facets in place of their patches, for a collection without originals."""
        fresh = [
            replace(page, vectors={name: rows for name, rows in page.vectors.items() if not is_sealed(rows)})
            for page in pages
        ]
        facets = self.compress([self.sources(page) for page in fresh])
        return [replace(page, vectors={**page.vectors, **made}) for page, made in zip(pages, facets, strict=True)]
