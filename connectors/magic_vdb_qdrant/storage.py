"""Storage presets, as Qdrant's datatypes, quantization and graphs."""

from typing import Any

from qdrant_client import models

from magic_vdb.store import Manifest
from magic_vdb.store.storage import Hnsw, Ivf, Storage
from magic_vdb_qdrant.backend import Backend

NO_GRAPH = models.HnswConfigDiff(m=0)
"""Facets are scanned. MaxSim is no metric, and a graph on it misses pages that a deeper rescoring cannot bring back."""

_IN_MEMORY = models.Memory.PINNED
_DATATYPES = {"float32": None, "4bit": models.Datatype.TURBO4}
_QUANTIZATION: dict[Any, Any] = {
    "int8": models.ScalarQuantization(
        scalar=models.ScalarQuantizationConfig(type=models.ScalarType.INT8, memory=_IN_MEMORY)
    ),
    "pq": models.ProductQuantization(
        product=models.ProductQuantizationConfig(compression=models.CompressionRatio.X16, memory=_IN_MEMORY)
    ),
    "binary": models.BinaryQuantization(binary=models.BinaryQuantizationConfig(memory=_IN_MEMORY)),
}
_OVERSAMPLING: dict[Any, float] = {"int8": 1, "pq": 4, "binary": 8}


def settled(backend: Backend, manifest: Manifest) -> Manifest:
    storage = manifest.storage.otherwise("float16")
    if isinstance(storage.index, Ivf):
        raise storage.refused("Qdrant", "its only index is hnsw")
    if backend.transport == "local" and (storage.index or storage.precision not in ("float32", "float16")):
        raise storage.refused("Qdrant's local mode", "use a server, or float16")
    return manifest.but(storage=storage)


def field_settings(manifest: Manifest, field: str) -> dict[str, Any]:
    """Those of `VectorParams` that a field of facets must have."""
    storage = manifest.storage
    settings = {
        "size": manifest.width(field),
        "distance": models.Distance.DOT,
        "datatype": _DATATYPES.get(storage.precision or "", models.Datatype.FLOAT16),
        "quantization_config": _QUANTIZATION.get(storage.precision),
    }
    if storage.is_quantized:
        settings |= {"on_disk": True, "memory": None}
    if isinstance(graph := storage.index, Hnsw):
        settings |= {"hnsw_config": models.HnswConfigDiff(m=graph.m, ef_construct=graph.build)}
    return settings


def search_params(storage: Storage) -> models.SearchParams | None:
    if not (storage.is_quantized or storage.index):
        return None
    rescored = models.QuantizationSearchParams(rescore=True, oversampling=_OVERSAMPLING.get(storage.precision))
    return models.SearchParams(
        hnsw_ef=storage.index.search if isinstance(storage.index, Hnsw) else None,
        quantization=rescored if storage.is_quantized else None,
    )
