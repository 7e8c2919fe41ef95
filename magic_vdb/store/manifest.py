"""What a compressed collection says about itself."""

import json
from collections.abc import Mapping
from typing import Any, Literal, Self

from magic_vdb.compression import CompressorSettings
from magic_vdb.errors import ManifestError, SettingsError
from magic_vdb.settings import Settings

VERSION = 1


def facets_name(collection: str) -> str:
    return f"{collection}__facets"


def calibration_name(collection: str) -> str:
    return f"{collection}__calibration"


class VectorField(Settings):
    """A multivector field, as the user declared it."""

    dim: int
    metric: str
    """In lower case: "cosine", "dot", or one that we refuse."""


class Manifest(Settings):
    version: int = VERSION
    state: Literal["building", "live", "rolled_back"] = "live"
    """Searches use the facets only when live. Writes go to both collections in every state."""
    layout: Literal["multivector"] = "multivector"
    keep_originals: bool
    fields: dict[str, VectorField]
    compressor: CompressorSettings
    model: str | None
    calibration: str | None
    """The fingerprint of the stored calibration, when the method needs one."""
    skip_payload: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str, collection: str) -> Self:
        try:
            stored: Mapping[str, Any] = json.loads(text)
            if stored["version"] <= VERSION:
                return cls(**stored)
        except (SettingsError, json.JSONDecodeError, KeyError, TypeError) as error:
            raise ManifestError(f"the manifest of {collection!r} is damaged: {error}") from error
        raise ManifestError(
            f"the manifest of {collection!r} has format version {stored['version']}, and this release reads up to "
            f"{VERSION}: upgrade magic-vdb"
        )
