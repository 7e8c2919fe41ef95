"""Make a collection's facets, with the settings that its manifest records."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from magic_vdb.calibration import Calibration
from magic_vdb.compression import Compressor
from magic_vdb.errors import ManifestError
from magic_vdb.pages import Matrix, normalised, unpadded
from magic_vdb.store.manifest import Manifest, calibration_name
from magic_vdb.store.protocol import Page, Store
from magic_vdb.store.seal import is_sealed, sealed


class Faceting:
    """The client's compressor supplies the hardware, and the manifest everything else."""

    def __init__(self, name: str, manifest: Manifest, own: Compressor, store: Store) -> None:
        """Raises `ManifestError` if the client was calibrated for another model or dimension."""
        calibration = own.calibration
        if calibration and manifest.model and calibration.model not in (None, manifest.model):
            raise ManifestError(
                f"{name!r} holds pages of the model {manifest.model!r}, but this client is calibrated for "
                f"{calibration.model!r}"
            )
        for field in manifest.fields.values():
            if calibration and calibration.dim != field.dim:
                raise ManifestError(f"{name!r} has dimension {field.dim}, but the calibration has {calibration.dim}")

        if manifest.calibration is None:
            calibration = None
        elif calibration is None or calibration.fingerprint != manifest.calibration:
            data = store.read_calibration(manifest.calibration)
            if data is None:
                raise ManifestError(
                    f"the calibration of {name!r} is missing from {calibration_name(name)!r}: restore that "
                    f"collection, or give the client the calibration with the fingerprint {manifest.calibration}"
                )
            calibration = Calibration.from_bytes(data, f"the calibration of {name!r}")
        settings = manifest.compressor
        self._manifest = manifest
        self._compressor = Compressor(calibration, **dict(settings), device=own.device, workers=own.workers)

    def sources(self, page: Page) -> dict[str, Matrix]:
        """The rows that the facets stand for. A field with only zeros matches nothing, and has none."""
        rows = {name: unpadded(matrix) for name, matrix in page.vectors.items()}
        cosine = {name for name, field in self._manifest.fields.items() if field.metric == "cosine"}
        return {name: normalised(kept) if name in cosine else kept for name, kept in rows.items() if len(kept)}

    def compress(self, sources: Sequence[Mapping[str, Matrix]]) -> list[dict[str, Matrix]]:
        facets: list[dict[str, Matrix]] = [{} for _ in sources]
        for name in self._manifest.fields:
            having = [index for index, source in enumerate(sources) if name in source]
            compressed = self._compressor.compress(sources[index][name] for index in having)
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
