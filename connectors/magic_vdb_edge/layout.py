"""The vectors that we add to each point, and how a shard is made to match a manifest."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import qdrant_edge as edge

from magic_vdb.calibration import Calibration
from magic_vdb.connector.database import Cost, FieldCosts
from magic_vdb.formats import stamp
from magic_vdb.formats.job import JOB_KEY, Job
from magic_vdb.formats.manifest import MANIFEST_KEY, Manifest, VectorField
from magic_vdb.formats.storage import Hnsw
from magic_vdb_edge.folder import Shard

MAX_SIM = edge.MultiVectorConfig(edge.MultiVectorComparator.MaxSim)

_SUMMARY_LINKS, _SCANNED_SUMMARIES = 24, 12_000
_CODES: dict[Any, Any] = {
    "int8": {"scalar": {"type": "int8", "always_ram": True}},
    "pq": {"product": {"compression": "x16", "always_ram": True}},
    "binary": {"binary": {"always_ram": True}},
}
_BITS = {"float32": 32, "float16": 16, "turbo16": 16, "uint8": 8, "turbo8": 8, "turbo4": 4}


class Names(NamedTuple):
    facets: str
    summary: str
    stamp: str

    @classmethod
    def of(cls, field: str) -> "Names":
        return cls._make(f"{field}__{kind}" for kind in cls._fields)


def graph(links: int, build: int = 100, scanned_kb: int = 10_000) -> dict[str, Any]:
    return {"m": links, "ef_construct": build, "full_scan_threshold": scanned_kb}


def ours(manifest: Manifest | None) -> list[str]:
    return [name for field in (manifest.fields if manifest else ()) for name in Names.of(field)]


def stored_manifest(shard: Shard) -> Manifest | None:
    return Manifest.parse(text, shard.path.name) if (text := shard.notes.get(MANIFEST_KEY)) else None


def fields(vectors: Mapping[str, Any], manifest: Manifest | None) -> dict[str, VectorField]:
    """The user's own multivectors."""
    return {
        name: VectorField(dim=params["size"], metric=params["distance"].lower())
        for name, params in sorted(vectors.items())
        if params.get("multivector_config") and name not in ours(manifest)
    }


def added(manifest: Manifest, field: str) -> dict[str, dict[str, Any]]:
    """The settings of our vectors, as the engine's file has them."""
    storage, size = manifest.storage, manifest.summary_size(field)
    floats = "float32" if storage.precision == "float32" else "float16"
    facets = {
        "size": manifest.width(field),
        "datatype": "turbo4" if storage.precision == "4bit" else floats,
        "on_disk": storage.is_quantized,
        "quantization_config": _CODES.get(storage.precision),
        "hnsw_config": graph(storage.index.m, storage.index.build) if isinstance(storage.index, Hnsw) else graph(0),
    }
    summary = {"size": size, "datatype": floats, "on_disk": True, "quantization_config": _CODES["int8"]}
    summary["hnsw_config"] = graph(_SUMMARY_LINKS, scanned_kb=_SCANNED_SUMMARIES * size // 512)
    mark = {"size": stamp.SIZE, "datatype": "float32", "hnsw_config": graph(0)}
    return dict(zip(Names.of(field), (facets, summary, mark), strict=True))


def calibration_path(shard: Shard, key: str) -> Path:
    return shard.path / f"calibration-{key}.safetensors"


def apply(shard: Shard, manifest: Manifest | None, calibration: Calibration | None) -> None:
    """Each step can follow a kill after any other."""
    with shard.lock:
        stored, key = stored_manifest(shard), manifest and manifest.calibration_key
        if key and calibration and not calibration_path(shard, key).exists():
            calibration.save(calibration_path(shard, key))
        _park(shard, manifest)
        is_same = stored and manifest and (stored.build, stored.summary) == (manifest.build, manifest.summary)
        if not (stored and is_same and stored.state != "paused"):
            _replace_vectors(shard, stored, manifest)
        shard.note({MANIFEST_KEY: manifest.text()} if manifest else {MANIFEST_KEY: None, JOB_KEY: None})
        for path in shard.path.glob(calibration_path(shard, "[0-9a-f]" * 32).name):
            if path != calibration_path(shard, key or ""):
                path.unlink()


def costs(vectors: Mapping[str, Any], manifest: Manifest, field: str) -> FieldCosts:
    def cost(params: Mapping[str, Any], codes: float = 0) -> Cost:
        full = params["size"] * _BITS[params.get("datatype", "float32")] / 8
        return Cost(full * (not params.get("on_disk") and params.get("memory") != "cold") + codes, full + codes)

    storage, (facets, summary, mark) = manifest.storage, added(manifest, field).values()
    parked = vectors[field] | ({"on_disk": True} if _is_parked(vectors[field], manifest) else {})
    each = cost(summary, summary["size"] + 4 + 5 * _SUMMARY_LINKS), cost(mark)
    facet = cost(facets, storage.scanned_bytes(facets["size"]) * storage.is_quantized)
    return FieldCosts(cost(vectors[field]), cost(parked), facet, Cost(*map(sum, zip(*each, strict=True))))


def _replace_vectors(shard: Shard, stored: Manifest | None, manifest: Manifest | None) -> None:
    """A paused manifest says which vectors are ours, while those are going or coming."""
    if stored:
        shard.note({MANIFEST_KEY: stored.but(state="paused").text()})
    for name in ours(stored):
        shard.update(edge.UpdateOperation.delete_vector_name(name), 1)
    if manifest is None:
        return
    shard.note({MANIFEST_KEY: manifest.but(state="paused").text()})
    for field in manifest.fields:
        for name, params in (wanted := added(manifest, field)).items():
            datatype = getattr(edge.VectorStorageDatatype, params["datatype"].title())
            kind = MAX_SIM if name == Names.of(field).facets else None
            shard.update(
                edge.UpdateOperation.create_dense_vector(name, params["size"], edge.Distance.Dot, kind, datatype), 1
            )
        shard.configure(wanted)


def _is_parked(params: Mapping[str, Any], manifest: Manifest) -> bool:
    """By default, only originals that the user has not placed go to disk."""
    return manifest.parked == "unindexed" or (manifest.parked == "on_disk" and not {"on_disk", "memory"} & set(params))


def _park(shard: Shard, manifest: Manifest | None) -> None:
    """The job remembers each field's settings before they change, and forgets them once they are restored."""
    job, vectors = Job.of(shard.notes), shard.config["vectors"]
    before, changes = dict(job.placement or {}), dict(job.placement or {})
    for field in manifest.fields if manifest else ():
        own = before.get(field) or {key: vectors[field].get(key) for key in ("on_disk", "memory", "hnsw_config")}
        if manifest and _is_parked({key: value for key, value in own.items() if value is not None}, manifest):
            index = {"hnsw_config": graph(0)} if manifest.parked == "unindexed" else {}
            before[field], changes[field] = own, own | {"on_disk": True, "memory": None} | index
    if changes:
        shard.note({JOB_KEY: job.text(placement=before)})
        shard.configure(changes)
        shard.note({JOB_KEY: job.text(placement={f: own for f, own in before.items() if changes[f] != own} or None)})
