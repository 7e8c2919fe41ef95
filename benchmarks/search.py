"""Hooked search on Qdrant's engine over gRPC, beside exact MaxSim and Qdrant's recipe of pooled prefetching."""

from pathlib import Path

import numpy as np
import qdrant_client
import typer
from qdrant_client import models

from benchmarks import beir, engine
from magic_vdb import Compressor
from magic_vdb.store import Catalog, HookOptions, Page
from magic_vdb.store.database import database_around
from magic_vdb_qdrant import QdrantClient
from tests.qdrant.shapes import multi

RUNS, RECIPE_DEPTH = 32, 200
SHALLOW = 50
"""It kept over 99% on train queries."""


def main(folder: Path) -> None:
    data = beir.load(folder)
    setups = {
        "fit, keep 0.02": Compressor(data.calibration, keep=0.02),
        "fit, keep 0.1": Compressor(data.calibration),
        "ward, keep 0.1 (no calibration)": Compressor(),
    }
    with engine.here() as (server, address):
        stock, field = qdrant_client.QdrantClient(**address), multi(data.calibration.dim)

        def load(name: str, vectors: list[dict[str, np.ndarray]]) -> None:
            """Straight into the engine, as the stand-in's gRPC would take minutes over it."""
            for key, named in enumerate(vectors):
                point = models.PointStruct.model_construct(id=key, vector={n: v.tolist() for n, v in named.items()})
                server.upsert(name, models.PointsList.model_construct(points=[point]))
            server.shards[name][None].optimize()

        flat = models.HnswConfigDiff(m=0)
        stock.create_collection("stock", {"page": field, "means": field}, hnsw_config=flat)
        means = [np.stack([run.mean(0) for run in np.array_split(page, min(RUNS, len(page)))]) for page in data.pages]
        load("stock", [{"page": page, "means": rows} for page, rows in zip(data.pages, means, strict=True)])
        exact = engine.searched(lambda query: stock.query_points("stock", query, "page", limit=5).points, data)

        def pooled(query: np.ndarray) -> list[models.ScoredPoint]:
            first = models.Prefetch(query=query.tolist(), using="means", limit=RECIPE_DEPTH)
            return stock.query_points("stock", query, "page", first, limit=5).points

        recipe = engine.searched(pooled, data)
        stock.delete_collection("stock")

        def row(label: str, score: float, ms: float) -> None:
            print(
                f"| {label} | {score / exact[0]:.1%} | {ms:.1f} | {exact[1] / ms:.1f}x | {recipe[1] / ms:.1f}x |",
                flush=True,
            )

        print(
            f"| {len(data.pages):,} pages | of {exact[0]:.1f} nDCG@5 | ms | exact (target 15x) | recipe (target 2x) |"
        )
        row("exact MaxSim", *exact)
        row("Qdrant's recipe", *recipe)
        for label, compressor in setups.items():
            client = QdrantClient(**address, compressor=compressor)
            client.create_collection("pages", {"page": field}, hnsw_config=flat)
            load("pages", [{"page": page} for page in data.pages])
            database = database_around(stock).server
            collection = Catalog(HookOptions(compressor=compressor)).find(database, "pages", writing=False)
            store = database.store(collection)
            pages = (Page(key, {"page": page}) for key, page in enumerate(data.pages))
            store.write_facets(list(collection.faceting(store).derive(pages, {}).values()))
            server.shards["pages__facets"][None].optimize()
            row(label, *engine.searched(lambda q, c=client: c.query_points("pages", q, "page", limit=5).points, data))
            if compressor.settings.keep == 0.02:
                quick = QdrantClient(**address, rerank=SHALLOW)
                found = engine.searched(lambda q, c=quick: c.query_points("pages", q, "page", limit=5).points, data)
                row(f"{label}, rerank={SHALLOW}", *found)
            assert not client.counters.searches_fell_back
            client.delete_collection("pages")


if __name__ == "__main__":
    typer.run(main)
