"""The compressor, its budgets, and one file for each method."""

from magic_vdb.compression.compressor import Compressor, CompressorSettings
from magic_vdb.compression.methods.chunk import Chunk
from magic_vdb.compression.methods.fit import Fit
from magic_vdb.compression.methods.kmeans import KMeans
from magic_vdb.compression.methods.magic import Magic
from magic_vdb.compression.methods.prune import Prune
from magic_vdb.compression.methods.prune_merge import PruneMerge
from magic_vdb.compression.methods.rows import Rows
from magic_vdb.compression.methods.ward import Ward

__all__ = ["Chunk", "Compressor", "CompressorSettings", "Fit", "KMeans", "Magic", "Prune", "PruneMerge", "Rows", "Ward"]
