"""The settings of `index`, `import` and a `TextStore`: they make a new collection, and must match an existing one."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from magic_vdb.calibration import Calibration
from magic_vdb.compression import Compressor, CompressorSettings
from magic_vdb.connector.collection import Collection
from magic_vdb.connector.database import Database
from magic_vdb.connector.options import HookOptions, method_for
from magic_vdb.documents import indexing, samples
from magic_vdb.documents.queries import Query
from magic_vdb.documents.shelf import FIELD
from magic_vdb.encoders.model import Model
from magic_vdb.errors import SettingsError
from magic_vdb.formats.manifest import VectorField
from magic_vdb.formats.storage import Storage
from magic_vdb.pages import row_lengths

_SAMPLE_TEXTS, _SAMPLE_IMAGES = 128, 32
"""How many pages to calibrate on. They are encoded twice, and an image has many more patches to learn from."""
_UNFINISHED_KEY = "magic_vdb_unfinished"
"""Making a collection may take several steps. It has this note from the first to the last."""


def clear_unfinished(database: Database, name: str) -> None:
    """Drop what a run left that was stopped while it made this collection, before it had written any page."""
    if (found := database.describe(name)) and found.notes.get(_UNFINISHED_KEY) and not found.pages:
        database.drop(name)


@dataclass(frozen=True)
class Setup:
    """Whatever is None was not given."""

    calibration: Calibration | None
    keep: float | None
    method: str | None
    dimensions: int | None
    per_page: bool | None
    storage: str | None
    keep_originals: bool

    def __post_init__(self) -> None:
        """Bad settings are refused before the slow work."""
        self._settings()
        Storage.named(self.storage)

    def check_same(self, collection: Collection, model: Model) -> None:
        manifest, stored = collection.manifest, collection.manifest.compressor
        storage = Storage.named(self.storage).otherwise(manifest.storage.precision)
        tokens = self.calibration and self.calibration.named(model.name).fingerprint
        others = {
            "--keep": self.keep not in (None, stored.keep),
            "--method": self.method and self._settings().method.label != stored.method.label,
            "--dimensions": self.dimensions not in (None, stored.dimensions or 0),
            "--per-page": self.per_page not in (None, bool(stored.per_page)),
            "--storage": self.storage and str(storage) != str(manifest.storage),
            "--calibration": tokens and manifest.calibration not in (None, tokens),
            "--no-keep-originals": manifest.keep_originals and not self.keep_originals,
        }
        if other := next(filter(others.__getitem__, others), None):
            raise SettingsError(
                f"{other} differs from how {collection.name!r} was made ({stored.method.label} at keep {stored.keep}, "
                f"in {manifest.storage}): change that with `magic-vdb migrate --rebuild`, or `finalize`"
            )

    @property
    def needs(self) -> tuple[str, ...]:
        """The hints that the method reads."""
        return self._settings().method.needs

    def create_for_files(
        self, database: Database, name: str, model: Model, files: Sequence[Path], strata: Sequence[list[Query]]
    ) -> Collection:
        model.needs, resolution = self.needs, model.encoder.resolution
        if not (sample := samples.from_files(files, model, _SAMPLE_IMAGES if resolution else _SAMPLE_TEXTS)):
            raise SettingsError("these files have no text: scans need OCR or a visual model")
        notes = {indexing.RESOLUTION_KEY: str(resolution)} if resolution else {}
        return self.create(database, name, model, list(sample.values()), strata, notes=notes, has_text=True)

    def create(
        self,
        database: Database,
        name: str,
        model: Model,
        sample: Sequence[Any],
        strata: Sequence[list[Query]] | None = (),
        *,
        ids: type[int] | type[str] | None = None,
        notes: Mapping[str, str] | None = None,
        has_text: bool = False,
    ) -> Collection:
        """For pages like the `sample`. `strata` are as in `samples.calibrate`, and `ids` as in `Database.create`."""
        tokens = self.calibration.named(model.name) if self.calibration else samples.calibrate(strata, sample, model)
        method = self.method or method_for(tokens, self.storage)
        compressor = Compressor(tokens, keep=self.keep, method=method, dimensions=self.dimensions or None)
        options = HookOptions(
            compressor=compressor.balanced(sample) if self.per_page else compressor,
            keep_originals=self.keep_originals,
            storage=self.storage,  # type: ignore[arg-type]
            own={"skip_payload": indexing.TEXT_KEY} if has_text else {},
        )
        # Cosine would change the rows and the scores of a model whose rows differ in length.
        is_unit = all(np.allclose(row_lengths(np.asarray(page)), 1, atol=0.02) for page in sample)
        field = VectorField(dim=np.shape(sample[0])[1], metric="cosine" if is_unit else "dot")
        if not database.create(
            name, {FIELD: field}, {**(notes or {}), _UNFINISHED_KEY: secrets.token_hex(8)}, options, ids
        ):
            raise SettingsError(f"{name!r} has just been made by another run")
        database.note(name, _UNFINISHED_KEY, "")
        made = indexing.opened(database, name, model)
        assert made
        return made

    def _settings(self) -> CompressorSettings:
        return CompressorSettings(keep=self.keep, method=self.method or "ward")  # type: ignore[arg-type]
