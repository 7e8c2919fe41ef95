"""What a model's queries look like: built once, saved, and stored with the facets."""

from magic_vdb.calibration.calibration import Calibration

__all__ = ["Calibration"]
