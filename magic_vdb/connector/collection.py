"""One compressed collection, as a client knows it."""

from functools import partial
from typing import Protocol

from magic_vdb.calibration import Calibration
from magic_vdb.compression import Compressor
from magic_vdb.compression.summary import PlainSummary, Summary
from magic_vdb.connector.counters import Counters
from magic_vdb.connector.deriving import Deriver
from magic_vdb.connector.description import Description
from magic_vdb.connector.options import HookOptions
from magic_vdb.errors import ManifestError
from magic_vdb.formats.manifest import Manifest
from magic_vdb.formats.stored_calibration import calibration_name
from magic_vdb.search.stages import EXACT, Stages, stages


class Calibrations(Protocol):
    def calibration(self, name: str, key: str) -> Calibration | None:
        """A collection's stored calibration. Raises `AccessError` if the credential does not reach it."""


class Collection:
    """A description with its manifest, and the compressor and the summary that the manifest calls for.

    Those may need the stored calibration, so the methods take the database to fetch it from, once.
    """

    def __init__(
        self,
        description: Description,
        manifest: Manifest,
        options: HookOptions | None = None,
        counters: Counters | None = None,
    ) -> None:
        self.description = description
        self.manifest = manifest
        self.options = options or HookOptions()
        self.counters = counters or Counters()
        self.pages = description.pages
        """About how many it holds. A client adds those that it has written since it was described."""
        self._calibration = self.options.calibration
        self._compressor: Compressor | None = None

    @property
    def name(self) -> str:
        return self.description.name

    @property
    def span_size(self) -> int:
        """How many pages to read at once: 32 at 128 dimensions, and as many bytes at any other."""
        return max(1, min(64, 4096 // sum(field.dim for field in self.manifest.fields.values())))

    def stages(self, wanted: int) -> Stages:
        """Those of a default search for so many hits."""
        manifest = self.manifest
        is_live = not manifest.keep_originals or (manifest.state == "live" and not self.description.outdated)
        return stages(manifest, self.options.rerank, wanted, self.pages) if is_live else EXACT

    def but(self, description: Description, manifest: Manifest) -> "Collection":
        """The same collection at a later time. What it has fetched carries over."""
        later = Collection(description, manifest, self.options, self.counters)
        later._calibration = self._calibration
        if (manifest.compressor, manifest.calibration) == (self.manifest.compressor, self.manifest.calibration):
            later._compressor = self._compressor
        return later

    def deriver(self, database: Calibrations) -> Deriver:
        """Raises `ManifestError` if the client was calibrated for another model or dimension."""
        if own := self.options.calibration:
            if None not in (own.model, self.manifest.model) and own.model != self.manifest.model:
                raise ManifestError(
                    f"{self.name!r} holds pages of the model {self.manifest.model!r}, but this client is calibrated "
                    f"for {own.model!r}"
                )
            for field in self.manifest.fields.values():
                if own.dim != field.dim:
                    raise ManifestError(f"{self.name!r} has dimension {field.dim}, but the calibration has {own.dim}")
        compressor, summary = partial(self.compressor, database), partial(self.summary, database)
        return Deriver(self.manifest, self.description.datatypes, compressor, summary, self.counters)

    def compressor(self, database: Calibrations) -> Compressor:
        """The client's own compressor supplies the hardware, and the manifest everything else."""
        if self._compressor is None:
            own, settings = self.options.compressor, dict(self.manifest.compressor)
            calibration = self.calibration(database) if self.manifest.calibration else None
            self._compressor = Compressor(calibration, **settings, device=own.device, workers=own.workers)
        return self._compressor

    def summary(self, database: Calibrations) -> Summary | None:
        if (settings := self.manifest.summary) is None:
            return None
        calibration = self.calibration(database) if settings.learned else None
        return calibration.summary if calibration else PlainSummary(self.manifest.compressor.dimensions)

    def calibration(self, database: Calibrations) -> Calibration | None:
        if (key := self.manifest.calibration_key) is None:
            return None
        if not (self._calibration and key in (self._calibration.key, self._calibration.fingerprint)):
            if (stored := database.calibration(self.name, key)) is None:
                raise ManifestError(
                    f"the calibration of {self.name!r} is missing from {calibration_name(self.name)!r}: restore that "
                    f"collection, or give the client the calibration with the key {key}"
                )
            self._calibration = stored
        return self._calibration
