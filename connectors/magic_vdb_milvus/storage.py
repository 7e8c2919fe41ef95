"""Storage presets, as Milvus's vector types and indexes."""

from typing import Any

from magic_vdb import SettingsError
from magic_vdb.store import Manifest
from magic_vdb.store.storage import Hnsw, Ivf, Storage
from magic_vdb_milvus import indexes
from magic_vdb_milvus.backend import Backend
from magic_vdb_milvus.table import facet_path, split_path

_HAS_FLOAT16, _HAS_QUANTIZED_GRAPHS, _HAS_STRUCTS = (2, 4), (2, 5), (2, 6, 4)
"""2.3 accepts a float16 schema, and then crashes on some writes."""
_CODES: dict[Any, tuple[str, str]] = {"int8": ("IVF_SQ8", "HNSW_SQ"), "pq": ("IVF_PQ", "HNSW_PQ")}
_EVERY_LIST = Ivf(lists=16, probes=16)
"""Milvus has codes only inside an index. This one is scanned whole."""
_VALUES_A_CODE = 4


def settled(backend: Backend, manifest: Manifest) -> Manifest:
    """A struct holds float32 under a graph, so anything else takes a row for each facet."""
    shares_a_struct = len({split_path(field)[0] for field in manifest.fields}) < len(manifest.fields)
    if shares_a_struct and (manifest.compressor.per_page or manifest.compressor.method.sizes_itself):
        raise SettingsError("the fields of one struct need as many facets as each other: use a fixed budget for them")
    is_lite, version = backend.is_lite, backend.version
    has_half = not is_lite and version >= _HAS_FLOAT16
    in_rows = manifest.page_key and version < _HAS_STRUCTS
    storage = manifest.storage.otherwise("float16" if has_half and in_rows else "float32")
    if backend.chooses_indexes and chooses_index(storage):
        raise storage.refused("Zilliz Cloud, which picks its own indexes,", "use float16 or float32")
    if storage.precision in ("4bit", "binary"):
        raise storage.refused("magic-vdb on Milvus", "use int8 or pq")
    if (is_lite and storage.precision == "pq") or (storage.precision == "float16" and not has_half):
        raise storage.refused("this Milvus", "use int8 or float32")
    if storage.is_quantized and isinstance(storage.index, Hnsw) and not is_lite and version < _HAS_QUANTIZED_GRAPHS:
        raise storage.refused("Milvus before 2.5", "use ivf")
    if storage.precision == "pq" and any(manifest.width(field) % _VALUES_A_CODE for field in manifest.fields):
        raise storage.refused(f"a field whose dimension {_VALUES_A_CODE} does not divide", "use int8")
    if storage.precision == "float32" and not isinstance(storage.index, Ivf):
        return manifest.but(storage=storage)
    if not manifest.page_key:
        raise storage.refused("a Milvus struct array", "it holds float32, with hnsw")
    return manifest.but(storage=storage, layout="rows")


def index(manifest: Manifest, field: str) -> dict[str, Any]:
    """Unless told otherwise, rows of facets are scanned, which misses none. A struct has no such index."""
    path, storage = facet_path(field, manifest), manifest.storage
    kind = _kind(storage) or (Hnsw() if "[" in path else None)
    listed, graph = _CODES.get(storage.precision, ("IVF_FLAT", "HNSW"))
    codes = {"m": manifest.width(field) // _VALUES_A_CODE, "nbits": 8} if storage.precision == "pq" else {}
    settings: dict[str, Any] = {"index_type": "FLAT"}
    if isinstance(kind, Hnsw):
        settings = {"index_type": graph, "params": {"M": kind.m, "efConstruction": kind.build, **codes}}
    elif kind:
        settings = {"index_type": listed, "params": {"nlist": kind.lists, **codes}}
    return {"metric_type": indexes.dot_metric(path), **settings}


def search_params(storage: Storage, least_ef: int) -> dict[str, int]:
    kind = _kind(storage)
    if isinstance(kind, Ivf):
        return {"nprobe": min(kind.probes, kind.lists)}
    return {"ef": max(least_ef, kind.search if kind else 0)}


def chooses_index(storage: Storage) -> bool:
    return _kind(storage) is not None


def _kind(storage: Storage) -> Hnsw | Ivf | None:
    return storage.index or (_EVERY_LIST if storage.is_quantized else None)
