"""Compress late-interaction pages to a few facets that a database's own MaxSim can search."""

from magic_vdb.calibration import Calibration
from magic_vdb.compression import Compressor, Fit, Magic, Ward
from magic_vdb.errors import (
    CalibrationError,
    MagicError,
    ManifestError,
    MissingExtraError,
    PageError,
    SettingsError,
    StaleFacetsError,
)

__all__ = [
    "Calibration",
    "CalibrationError",
    "Compressor",
    "Fit",
    "Magic",
    "MagicError",
    "ManifestError",
    "MissingExtraError",
    "PageError",
    "SettingsError",
    "StaleFacetsError",
    "Ward",
]
