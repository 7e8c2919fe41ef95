"""Compress late-interaction pages to a few facets that a database's own MaxSim can search."""

from magic_vdb.calibration import Calibration
from magic_vdb.compression import Compressor, Fit, Magic, Ward
from magic_vdb.errors import (
    AccessError,
    CalibrationError,
    MagicError,
    ManifestError,
    MigrationError,
    MissingExtraError,
    PageError,
    SettingsError,
    StaleFacetsError,
    VerificationError,
)
from magic_vdb.migration import Migration

__all__ = [
    "AccessError",
    "Calibration",
    "CalibrationError",
    "Compressor",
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
