"""Add samples of the formats that this code writes: `python -m tests.formats.freeze`. Those that exist are kept."""

import json
from pathlib import Path

from qdrant_client import models as m

from magic_vdb import Calibration, Compressor
from magic_vdb.calibration import file
from magic_vdb.store import manifest
from magic_vdb_qdrant import QdrantClient
from tests import data

HERE = Path(__file__).parent
PAGES = [data.page(seed, rows=20, dim=32) for seed in range(3)]


def main():
    if not (path := HERE / f"calibration-{file.VERSION}.safetensors").exists():
        Calibration.build([query[:2] for query in data.queries(PAGES, 20)], PAGES, model="made-up").save(path)
    client = QdrantClient(":memory:", compressor=Compressor(Calibration.load(path), method="fit"))
    max_sim = m.MultiVectorConfig(comparator="max_sim")
    client.create_collection("c", m.VectorParams(size=32, distance="Cosine", multivector_config=max_sim))
    client.upload_collection("c", PAGES, ids=range(3))
    config = client.get_collection("c__facets").config
    points = client.scroll("c__facets", with_vectors=True)[0]
    sample = {
        "calibration": path.name,
        "metadata": config.metadata,
        "vectors": config.params.vectors.model_dump(mode="json", exclude_none=True),
        "points": [point.model_dump(include={"id", "vector", "payload"}) for point in points],
    }
    if not (path := HERE / f"facets-{manifest.VERSION}.json").exists():
        path.write_text(json.dumps(sample) + "\n")


if __name__ == "__main__":
    main()
