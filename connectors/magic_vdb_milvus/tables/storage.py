"""Storage presets, as Milvus's layouts, vector types and indexes."""

from typing import Any

from magic_vdb.errors import SettingsError
from magic_vdb.formats.storage import Hnsw, Ivf, Storage
from magic_vdb_milvus import compat
from magic_vdb_milvus.table import split_path
from magic_vdb_milvus.tables import indexes
from magic_vdb_milvus.tables.backend import Backend
from magic_vdb_milvus.tables.manifest import MilvusManifest
from magic_vdb_milvus.tables.schemas import Kind, facet_path, summary_column

_HAS_FLOAT16, _HAS_QUANTIZED_GRAPHS, _HAS_STRUCTS = (2, 4), (2, 5), (2, 6, 4)
"""2.3 accepts a float16 schema, and then crashes on some writes."""
_MOST_VECTORS = 4
"""The vector fields that a server allows in one collection, unless it is set up for more."""
_CODES: dict[Any, tuple[str, str]] = {"int8": ("IVF_SQ8", "HNSW_SQ"), "pq": ("IVF_PQ", "HNSW_PQ")}
_EVERY_LIST = Ivf(lists=16, probes=16)
"""Milvus has codes only inside an index. This one is scanned whole."""
_VALUES_A_CODE = 4


def settled(backend: Backend, manifest: MilvusManifest, vector_fields: int = 1) -> MilvusManifest:
    """With the precision that suits this server, and a summary only where there is a place for one.

    `vector_fields` is how many the user's schema has.
    """
    shares_a_struct = len({split_path(field)[0] for field in manifest.fields}) < len(manifest.fields)
    if shares_a_struct and (manifest.compressor.per_page or manifest.compressor.method.sizes_itself):
        raise SettingsError("the fields of one struct need as many facets as each other: use a fixed budget for them")
    kind, is_lite, version = kind_for(backend, manifest), backend.is_lite, backend.version
    has_half = kind == "packed" or (kind == "rows" and not is_lite and version >= _HAS_FLOAT16)
    storage = manifest.storage.otherwise("float16" if has_half else "float32")
    if backend.chooses_indexes and chooses_index(storage):
        raise storage.refused("Zilliz Cloud, which picks its own indexes,", "use float16 or float32")
    if storage.precision in ("4bit", "binary"):
        raise storage.refused("magic-vdb on Milvus", "use int8 or pq")
    if not (manifest.page_key or _suits_a_struct(storage)):
        raise storage.refused("a Milvus struct array", "it holds float32, with hnsw")
    if (is_lite and storage.precision == "pq") or (storage.precision == "float16" and not has_half):
        raise storage.refused("this Milvus", "use int8 or float32")
    if storage.is_quantized and isinstance(storage.index, Hnsw) and not is_lite and version < _HAS_QUANTIZED_GRAPHS:
        raise storage.refused("Milvus before 2.5", "use ivf")
    if storage.precision == "pq" and any(manifest.width(field) % _VALUES_A_CODE for field in manifest.fields):
        raise storage.refused(f"a field whose dimension {_VALUES_A_CODE} does not divide", "use int8")
    has_summary = kind != "rows" and (manifest.keep_originals or vector_fields + len(manifest.fields) <= _MOST_VECTORS)
    return manifest.but(storage=storage, summary=manifest.summary if has_summary else None)


def kind_for(backend: Backend, manifest: MilvusManifest, *, structs: bool = True) -> Kind:
    """How new facets will lie. `structs` is False once a server has turned out to have none."""
    if not manifest.page_key:
        is_crowded = manifest.keep_originals and 2 * len(manifest.fields) > _MOST_VECTORS
        return "packed" if is_crowded else "struct"
    has_structs = compat.HAS_STRUCTS and not backend.is_lite and backend.version >= _HAS_STRUCTS
    if structs and has_structs and _suits_a_struct(manifest.storage):
        return "struct"
    # Whoever keeps nothing but facets and names an index for them means the facets themselves to be searched.
    return "rows" if chooses_index(manifest.storage) and not manifest.keep_originals else "packed"


def wanted_indexes(backend: Backend, manifest: MilvusManifest, kind: Kind) -> dict[str, dict[str, Any]]:
    """For each vector field of a collection of facets."""
    wanted, storage = {}, manifest.storage
    for field in manifest.fields:
        if kind != "packed":
            path = facet_path(field, kind)
            wanted[path] = _index(path, manifest.width(field), storage, graph=kind == "struct")
        if manifest.summary:
            # Lite's search takes time for every row, with any index, and a scan misses none.
            path = summary_column(field)
            wanted[path] = _index(path, manifest.summary_size(field), storage, graph=not backend.is_lite)
    return wanted


def search_params(storage: Storage, least_ef: int) -> dict[str, int]:
    chosen = _chosen(storage)
    if isinstance(chosen, Ivf):
        return {"nprobe": min(chosen.probes, chosen.lists)}
    return {"ef": max(least_ef, chosen.search if chosen else 0)}


def chooses_index(storage: Storage) -> bool:
    return _chosen(storage) is not None


def _index(path: str, dim: int, storage: Storage, *, graph: bool) -> dict[str, Any]:
    """The one that `storage` names, or else a graph or a scan."""
    chosen = _chosen(storage) or (Hnsw() if graph else None)
    listed, linked = _CODES.get(storage.precision, ("IVF_FLAT", "HNSW"))
    codes = {"m": dim // _VALUES_A_CODE, "nbits": 8} if storage.precision == "pq" else {}
    settings: dict[str, Any] = {"index_type": "FLAT"}
    if isinstance(chosen, Hnsw):
        settings = {"index_type": linked, "params": {"M": chosen.m, "efConstruction": chosen.build, **codes}}
    elif chosen:
        settings = {"index_type": listed, "params": {"nlist": chosen.lists, **codes}}
    return {"metric_type": indexes.dot_metric(path), **settings}


def _chosen(storage: Storage) -> Hnsw | Ivf | None:
    return storage.index or (_EVERY_LIST if storage.is_quantized else None)


def _suits_a_struct(storage: Storage) -> bool:
    return storage.precision in (None, "float32") and not isinstance(storage.index, Ivf)
