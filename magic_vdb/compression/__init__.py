"""The compressor, its budgets, and one file for each method."""

from magic_vdb.compression.compressor import Compressor, CompressorSettings
from magic_vdb.compression.fit import Fit
from magic_vdb.compression.magic import Magic
from magic_vdb.compression.ward import Ward

__all__ = ["Compressor", "CompressorSettings", "Fit", "Magic", "Ward"]
