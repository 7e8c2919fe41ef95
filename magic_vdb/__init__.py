"""Compress late-interaction pages to a few facets that a database's own MaxSim can search."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from magic_vdb.errors import (
    AccessError,
    CalibrationError,
    FileError,
    MagicError,
    ManifestError,
    MigrationError,
    MissingExtraError,
    PageError,
    SettingsError,
    StaleFacetsError,
    VerificationError,
)

if TYPE_CHECKING:
    from magic_vdb.calibration import Calibration
    from magic_vdb.compression import Chunk, Compressor, Fit, KMeans, Magic, Prune, PruneMerge, Rows, Ward
    from magic_vdb.connector.monitor import Monitor
    from magic_vdb.documents.store import Text, TextStore
    from magic_vdb.formats.storage import Hnsw, Ivf, Storage
    from magic_vdb.hints import EncodedPage
    from magic_vdb.migration import Migration
    from magic_vdb.search.stages import depth

_LAZY = {"Calibration": "calibration", "Migration": "migration", "EncodedPage": "hints", "depth": "search.stages"}
_LAZY |= dict.fromkeys(
    ("Compressor", "Chunk", "Fit", "KMeans", "Magic", "Prune", "PruneMerge", "Rows", "Ward"), "compression"
)
_LAZY |= dict.fromkeys(("Hnsw", "Ivf", "Storage"), "formats.storage") | {"Monitor": "connector.monitor"}
_LAZY |= dict.fromkeys(("Text", "TextStore"), "documents.store")

__all__ = [
    "AccessError",
    "Calibration",
    "CalibrationError",
    "Chunk",
    "Compressor",
    "EncodedPage",
    "FileError",
    "Fit",
    "Hnsw",
    "Ivf",
    "KMeans",
    "Magic",
    "MagicError",
    "ManifestError",
    "Migration",
    "MigrationError",
    "MissingExtraError",
    "Monitor",
    "PageError",
    "Prune",
    "PruneMerge",
    "Rows",
    "SettingsError",
    "StaleFacetsError",
    "Storage",
    "Text",
    "TextStore",
    "VerificationError",
    "Ward",
    "depth",
]


def __getattr__(name: str) -> Any:
    """These are imported on first use, so that `magic-vdb --help` need not wait for NumPy."""
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
