"""A collection's vector settings: reading the user's, and choosing those of the vectors that we add."""

from collections.abc import Mapping
from typing import Any

from qdrant_client import models

from magic_vdb import SettingsError
from magic_vdb.connector.description import Description
from magic_vdb.connector.options import HookOptions
from magic_vdb.formats import stamp
from magic_vdb.formats.manifest import VectorField
from magic_vdb.formats.storage import Hnsw, Ivf, Storage
from magic_vdb_qdrant import compat
from magic_vdb_qdrant.adapter.manifest import QdrantManifest, ours

NO_GRAPH = models.HnswConfigDiff(m=0)
"""MaxSim is no metric, so a graph on multivectors is slow to build and misses pages."""
MAX_SIM = models.MultiVectorConfig(comparator=models.MultiVectorComparator.MAX_SIM)
SUMMARY_LINKS = 24
_SCANNED_SUMMARIES = 12_000
"""Up to this many summaries of a segment are scanned: under a selective filter, a graph would fall apart."""

_QUANTIZATION: dict[Any, Any] = {
    "int8": models.ScalarQuantization(
        scalar=models.ScalarQuantizationConfig(type=models.ScalarType.INT8, **compat.CODES_IN_MEMORY)
    ),
    "pq": models.ProductQuantization(
        product=models.ProductQuantizationConfig(compression=models.CompressionRatio.X16, **compat.CODES_IN_MEMORY)
    ),
    "binary": models.BinaryQuantization(binary=models.BinaryQuantizationConfig(**compat.CODES_IN_MEMORY)),
}
_OVERSAMPLING: dict[Any, float] = {"pq": 4, "binary": 8}


def by_name(vectors: Any) -> dict[str, models.VectorParams]:
    """A collection's vector fields. The unnamed one is ""."""
    return {"": vectors} if isinstance(vectors, models.VectorParams) else dict(vectors or {})


def bare_if_unnamed(named: dict[str, Any]) -> Any:
    return named[""] if named.keys() == {""} else named


def declared(description: Description) -> dict[str, models.VectorParams]:
    """Of a description whose `schema` is a `CollectionInfo`."""
    return by_name(description.schema.config.params.vectors)


def multivectors(vectors: Mapping[str, models.VectorParams]) -> dict[str, VectorField]:
    """The user's fields that can hold pages, in an order that does not depend on the transport."""
    added = ours(vectors)
    return {
        name: VectorField(dim=params.size, metric=params.distance.value.lower())
        for name, params in sorted(vectors.items())
        if params.multivector_config is not None and name not in added
    }


def links(config: models.CollectionConfig, field: str) -> int:
    """The `m` of a field's graph, which is 0 for none."""
    own = by_name(config.params.vectors)[field].hnsw_config
    return config.hnsw_config.m if own is None or own.m is None else own.m


def plan(
    name: str, vectors: Mapping[str, models.VectorParams], options: HookOptions, *, is_local: bool
) -> QdrantManifest | None:
    """The manifest for a collection with these vectors, or None if it is to pass through."""
    if unknown := options.own.keys() - {"skip_payload"}:  # No payload is copied, so none needs skipping.
        raise SettingsError(f"{' and '.join(sorted(unknown))} is only for Milvus: on Qdrant, a point is a page")
    fields = multivectors(vectors)
    cast = {field for field in fields if vectors[field].datatype == models.Datatype.UINT8}
    if cast and cast & set(options.fields or (fields if cast == fields.keys() else ())):
        raise SettingsError(f"{name!r} declares uint8 multivectors, a plain cast that destroys unit vectors")
    if (general := options.manifest(name, {field: fields[field] for field in fields if field not in cast})) is None:
        return None
    storage = general.storage.otherwise("float16")
    if isinstance(storage.index, Ivf):
        raise storage.refused("Qdrant", "its only index is hnsw")
    if is_local and (storage.index or storage.precision not in ("float32", "float16")):
        raise storage.refused("Qdrant's local mode", "use a server, or float16")
    manifest = QdrantManifest.model_construct(**dict(general)).but(
        storage=storage, in_place=not options.keep_originals, home=name
    )
    if taken := (added(manifest).keys() & vectors.keys()) - set(ours(vectors)):
        raise SettingsError(f"{name!r} has a vector of its own named {min(taken)!r}, and we need that name")
    return manifest.tagged()


def added(manifest: QdrantManifest) -> dict[str, models.VectorParams]:
    """The vectors that we add to each point. A stamp comes before the others of its field."""
    vectors: dict[str, models.VectorParams] = {}
    for field in manifest.fields:
        names, size = manifest.names(field), manifest.summary_size(field)
        summary = models.VectorParams(
            size=size,
            distance=models.Distance.DOT,
            datatype=models.Datatype.FLOAT16 if manifest.storage.precision != "float32" else None,
            on_disk=True,
            quantization_config=_QUANTIZATION["int8"],
            # The threshold is in kB of float16.
            hnsw_config=models.HnswConfigDiff(m=SUMMARY_LINKS, full_scan_threshold=_SCANNED_SUMMARIES * size // 512),
        )
        kinds = {
            names.stamp: models.VectorParams(size=stamp.SIZE, distance=models.Distance.DOT, hnsw_config=NO_GRAPH),
            names.summary: summary,
            names.facets: models.VectorParams(**{"hnsw_config": NO_GRAPH, **facet_settings(manifest, field)}),
        }
        vectors |= {name: kinds[name] for name in names.added}
    return vectors


def facet_settings(manifest: QdrantManifest, field: str) -> dict[str, Any]:
    """Those of `VectorParams` that a field of facets must have."""
    storage = manifest.storage
    floats = models.Datatype.FLOAT16 if storage.is_half else None
    settings = {
        "size": manifest.width(field),
        "distance": models.Distance.DOT,
        "multivector_config": MAX_SIM,
        "datatype": compat.four_bits() if storage.precision == "4bit" else floats,
        "quantization_config": _QUANTIZATION.get(storage.precision),
    }
    if storage.is_quantized:
        settings |= compat.ON_DISK
    if isinstance(graph := storage.index, Hnsw):
        settings |= {"hnsw_config": models.HnswConfigDiff(m=graph.m, ef_construct=graph.build)}
    return settings


def facet_search(storage: Storage) -> models.SearchParams:
    """A vector cannot opt out of its collection's quantization, so a search of facets that have none ignores it."""
    codes = models.QuantizationSearchParams(rescore=True, oversampling=_OVERSAMPLING.get(storage.precision))
    return models.SearchParams(
        hnsw_ef=storage.index.search if isinstance(storage.index, Hnsw) else None,
        quantization=codes if storage.is_quantized else models.QuantizationSearchParams(ignore=True),
    )
