"""The manifest: what a compressed collection says about itself, as JSON in its metadata."""

import json
from typing import Any, Literal, Self

from pydantic import Field

from magic_vdb.compression import CompressorSettings
from magic_vdb.errors import ManifestError, SettingsError
from magic_vdb.formats.storage import Storage
from magic_vdb.pages import Matrix, normalised, truncated
from magic_vdb.settings import Settings

MANIFEST_KEY = "magic_vdb"

VERSION = 4
"""Each version only adds fields, whose defaults say what the earlier ones meant."""


class VectorField(Settings):
    """A field that holds pages, as the user declared it."""

    dim: int
    metric: str
    """In lower case: "cosine", "dot", one that we refuse, or "" while the database has not been told."""

    def as_scored(self, rows: Matrix) -> Matrix:
        """Rows or tokens whose dot products are this field's scores."""
        return normalised(rows) if self.metric == "cosine" else rows


class SummarySettings(Settings):
    size: int | None = None
    learned: str | None = None
    """The key of the stored calibration that holds the summary. Both are None for the plain summary."""


class Depths(Settings):
    """How many candidates each stage must pass on for a search of 10 hits, as measured on a collection of `pages`."""

    pages: int = Field(ge=1)
    summary: int = Field(ge=1)
    facets: int = Field(ge=1)
    recall: float | None = None
    """What `tune` found at these depths. None when they are a calibration's estimate."""


class Manifest(Settings):
    """A database's package may add fields of its own in a subclass."""

    version: int = VERSION
    state: Literal["paused", "building", "live", "pending", "rolled_back", "finalizing"] = "live"
    """Searches use the facets only when it is live. Clients write them unless it is paused, to change the schema."""
    keep_originals: bool
    fields: dict[str, VectorField]
    compressor: CompressorSettings
    model: str | None
    calibration: str | None
    """The fingerprint of the calibration's tokens, when the method needs those."""
    build: int = 0
    """How often the settings have changed. Stamps carry it, so that facets from earlier settings count as stale."""
    finalized: bool = False
    """Whether the facets have taken the place of originals."""
    storage: Storage = Storage(precision="float32")
    summary: SummarySettings | None = None
    depths: Depths | None = None
    parked: Literal["no", "on_disk", "unindexed"] = "no"
    """How far a command has moved the originals out of the way. "on_disk" is done only where it is safe."""

    @property
    def calibration_key(self) -> str | None:
        """Which stored calibration its clients need."""
        return (self.summary and self.summary.learned) or self.calibration

    @property
    def first_field(self) -> str:
        """The one that commands search and measure, and that stands for all where any one will do."""
        return next(iter(self.fields))

    def width(self, field: str) -> int:
        """The dimension of a field's facets."""
        return self.compressor.dimensions or self.fields[field].dim

    def summary_size(self, field: str) -> int:
        return (self.summary and self.summary.size) or self.width(field)

    def dims(self, field: str) -> tuple[int, ...]:
        """What a client may send. Without originals, that includes facets that it has read."""
        return self.fields[field].dim, *([] if self.keep_originals else [self.width(field)])

    def for_facets(self, field: str, tokens: Matrix) -> Matrix:
        """A query's tokens, whose dot products with the facets are this field's scores."""
        return truncated(self.fields[field].as_scored(tokens), self.compressor.dimensions)

    def settings(self) -> dict[str, Any]:
        """The choices that decide what the facets are, by the names that users give them. A change needs a rebuild."""
        dumped = self.model_dump(include={"compressor", "calibration", "fields", "storage"})
        return {**dumped.pop("compressor"), **dumped}

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def text(self) -> str:
        return self.but(version=VERSION).model_dump_json()

    @classmethod
    def parse(cls, text: str, collection: str) -> Self:
        try:
            stored: dict[str, Any] = json.loads(text)
            if stored["version"] <= VERSION:
                return cls(**cls.upgraded(stored))
        except (SettingsError, json.JSONDecodeError, KeyError, TypeError) as error:
            raise ManifestError(f"the manifest of {collection!r} is damaged: {error}") from error
        raise ManifestError(
            f"the manifest of {collection!r} has format version {stored['version']}, and this release reads up to "
            f"{VERSION}: upgrade magic-vdb"
        )

    @classmethod
    def upgraded(cls, stored: dict[str, Any]) -> dict[str, Any]:
        """Stored fields, as this class takes them."""
        # `fit` once sought best patches in full, and before version 3 it was plain least squares. New pages must stay
        # on the scale of the stored ones.
        if (method := stored["compressor"]["method"])["name"] == "fit" and "detail" not in method:
            method.update(detail=1, samples=24)
            method.update(
                {"rarity": 0, "distinct": 0, "lift": 0, "excess": 1, "stride": 1} if stored["version"] < 3 else {}
            )
        return stored
