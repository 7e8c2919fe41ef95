"""What a compressed collection says about itself."""

import json
from typing import Any, Literal, Self

from magic_vdb.compression import CompressorSettings
from magic_vdb.errors import ManifestError, SettingsError
from magic_vdb.pages import Matrix, normalised, truncated
from magic_vdb.settings import Settings
from magic_vdb.store.storage import Storage

VERSION = 3
"""Version 2 lacks `storage`, and version 1 the fields from `page_key` on. Their defaults say what those meant."""


def facets_name(collection: str) -> str:
    return f"{collection}__facets"


def calibration_name(collection: str) -> str:
    return f"{collection}__calibration"


class VectorField(Settings):
    """A field that holds pages, as the user declared it."""

    dim: int
    metric: str
    """In lower case: "cosine", "dot", one that we refuse, or "" until a Milvus index declares it."""

    def as_scored(self, rows: Matrix) -> Matrix:
        """Rows or tokens whose dot products are this field's scores."""
        return normalised(rows) if self.metric == "cosine" else rows


class Manifest(Settings):
    version: int = VERSION
    state: Literal["building", "live", "pending", "rolled_back", "finalizing"] = "live"
    """Searches use the facets only when live. Writes go to both collections, but wait while it is finalizing.

    Pending facets were live until a write that could not be read back, and are checked at the next load.
    """
    layout: Literal["multivector", "rows"] = "multivector"
    """Of the facets: a page in each row, or a facet in each."""
    keep_originals: bool
    fields: dict[str, VectorField]
    compressor: CompressorSettings
    model: str | None
    calibration: str | None
    """The fingerprint of the stored calibration, when the method needs one."""
    skip_payload: tuple[str, ...] = ()
    page_key: tuple[str, ...] = ()
    """Where the user writes a row for each patch, the columns that name its page."""
    sequence: str | None = None
    """The column that orders those rows."""
    build: int = 0
    """How often the settings have changed. Stamps carry it, so that facets from earlier settings count as stale."""
    finalized: bool = False
    """Whether the facets have taken the place of originals."""
    storage: Storage = Storage(precision="float32")

    def width(self, field: str) -> int:
        """The dimension of a field's facets."""
        return self.compressor.dimensions or self.fields[field].dim

    def dims(self, field: str) -> tuple[int, ...]:
        """What a client may send. Without originals, that includes facets that it has read."""
        return self.fields[field].dim, *([] if self.keep_originals else [self.width(field)])

    def for_facets(self, field: str, tokens: Matrix) -> Matrix:
        """A query's tokens, whose dot products with the facets are this field's scores."""
        return truncated(self.fields[field].as_scored(tokens), self.compressor.dimensions)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def text(self) -> str:
        return self.but(version=VERSION).model_dump_json()

    @classmethod
    def parse(cls, text: str, collection: str) -> Self:
        try:
            stored: dict[str, Any] = json.loads(text)
            if stored["version"] <= VERSION:
                return cls(**_upgraded(stored))
        except (SettingsError, json.JSONDecodeError, KeyError, TypeError) as error:
            raise ManifestError(f"the manifest of {collection!r} is damaged: {error}") from error
        raise ManifestError(
            f"the manifest of {collection!r} has format version {stored['version']}, and this release reads up to "
            f"{VERSION}: upgrade magic-vdb"
        )


def _upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    """Before version 3, `fit` was plain least squares. New pages' scores must stay on the scale of the stored ones."""
    if stored["version"] < 3 and (method := stored["compressor"]["method"])["name"] == "fit":
        method.update(rarity=0, distinct=0, lift=0, excess=1, stride=1)
    return stored
