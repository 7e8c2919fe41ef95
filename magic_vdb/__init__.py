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
    from magic_vdb.compression import Compressor, Fit, Magic, Ward
    from magic_vdb.migration import Migration

_LAZY = {"Calibration": "calibration", "Migration": "migration"}
_LAZY |= dict.fromkeys(("Compressor", "Fit", "Magic", "Ward"), "compression")

__all__ = [
    "AccessError",
    "Calibration",
    "CalibrationError",
    "Compressor",
    "FileError",
    "Fit",
    "Magic",
    "MagicError",
    "ManifestError",
    "Migration",
    "MigrationError",
    "MissingExtraError",
    "PageError",
    "SettingsError",
    "StaleFacetsError",
    "VerificationError",
    "Ward",
]


def __getattr__(name: str) -> Any:
    """These are imported on first use, so that `magic-vdb --help` need not wait for NumPy."""
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
