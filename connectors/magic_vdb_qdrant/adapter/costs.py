"""What a collection's vectors take in memory and on disk, from its own settings."""

from typing import Any

from qdrant_client import models

from magic_vdb.connector.collection import Collection
from magic_vdb.connector.database import Cost, FieldCosts, Footprint
from magic_vdb.search.stages import depths_in_force
from magic_vdb_qdrant import compat
from magic_vdb_qdrant.adapter import reshaping, vectors
from magic_vdb_qdrant.adapter.manifest import manifest_of, ours

_BITS: dict[Any, int] = {None: 32, "float32": 32, "float16": 16, "turbo16": 16, "uint8": 8, "turbo8": 8, "turbo4": 4}
_LINK_BYTES = 5
"""For each `m` of a graph: twice as many links on its lowest level, packed."""


def footprint(collection: Collection, pages: int) -> Footprint:
    manifest, found = manifest_of(collection), collection.description
    config, declared, added = found.schema.config, vectors.declared(found), vectors.added(manifest)
    if found.manifest and (found.manifest.build, found.manifest.storage) == (manifest.build, manifest.storage):
        added = {name: declared.get(name, params) for name, params in added.items()}  # The user may have moved them.
    parked, costs, advice = reshaping.to_park(found, manifest), {}, []
    for field in manifest.fields:
        names, own = manifest.names(field), declared[field]
        patch = _cost(own, config)
        moved = _cost(own.model_copy(update=compat.ON_DISK), config) if field in parked else patch
        graph = _LINK_BYTES * vectors.SUMMARY_LINKS * bool(names.summary)
        each = [_cost(added[name], config) for name in (names.summary, names.stamp) if name]
        page = Cost(*(graph + sum(cost[at] for cost in each) for at in (0, 1)))
        costs[field] = FieldCosts(patch, moved, _cost(added.get(names.facets, own), config), page)
        if manifest.keep_originals:
            advice += _advice(field or "the unnamed field", own, config, field, moved, manifest.parked)

    if others := sorted({*declared, *(config.params.sparse_vectors or ())} - {*manifest.fields, *ours(declared)}):
        advice.append(
            f"If your searches prefetch by {others} and give MaxSim under about "
            f"{2 * depths_in_force(manifest, pages).facets:,} candidates, they have no time to gain."
        )
    graphs = [name or "(unnamed)" for name in declared if name not in added and vectors.links(config, name)]
    graphs = [name for name in graphs if manifest.parked != "unindexed" or name.replace("(unnamed)", "") not in parked]
    outline = {
        "layout": "a point for each page",
        "target": f"{collection.name}, inside each point",
        **{name: _worded(params) for name, params in added.items()},
        "rewritten": f"all {pages:,} points, with all of their vectors, which may take twice the disk for a while",
        "indexed again": ", ".join([*graphs, *(name for name in added if name.endswith("__summary"))]),
    }
    return Footprint(pages, costs, outline, advice)


def _advice(shown: str, params: models.VectorParams, config: Any, field: str, after: Cost, parked: str) -> list[str]:
    advice = []
    if params.quantization_config or config.quantization_config:
        if after.memory:
            advice.append(f"The quantized copy of {shown} stays in memory, unused by hooked searches: turn it off.")
    elif after.memory:
        advice.append(f"The originals of {shown} stay in memory. --park-originals moves them to disk.")
    if parked != "unindexed" and vectors.links(config, field):
        advice.append(
            f"The graph of {shown} is built again whenever points are rewritten, which takes hours on long pages. "
            "Hooked searches do not use it, and --park-originals drops it."
        )
    return advice


def _cost(params: models.VectorParams, config: Any) -> Cost:
    """Of one row. Quantization adds a copy, which is kept where the vectors are unless it says otherwise."""
    full = params.size * _BITS[params.datatype and params.datatype.value] / 8
    in_memory = placed != "cold" if (placed := compat.memory(params)) else not params.on_disk
    if (quantization := params.quantization_config or config.quantization_config) is None:
        return Cost(full * in_memory, full)
    [(kind, codes)] = quantization
    bits = {"scalar": 8, "binary": 1}.get(kind) or (32 / int(codes.compression.value[1:]) if kind == "product" else 4)
    coded = params.size * bits / 8 + 4 * (kind == "scalar")
    codes_in_memory = placed != "cold" if (placed := compat.memory(codes)) else bool(codes.always_ram or in_memory)
    return Cost(full * in_memory + coded * codes_in_memory, full + coded)


def _worded(params: models.VectorParams) -> str:
    kind = "multivector" if params.multivector_config else "vector"
    codes = "" if params.quantization_config is None else ", quantized"
    return f"new {kind} of {params.size}, {(params.datatype or models.Datatype.FLOAT32).value}{codes}"
