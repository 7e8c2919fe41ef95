"""nDCG@5 on a BEIR folder's test queries, calibrated on its train queries: facets alone, and through the hook."""

import statistics
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import qdrant_client
import typer

from benchmarks import beir
from magic_vdb import Calibration, Compressor
from magic_vdb.assessment import report, sweep, trial
from magic_vdb.encoders.model import Model
from magic_vdb.evaluation import maxsim, ndcg, top
from magic_vdb_qdrant import QdrantClient
from tests.qdrant.shapes import multi
from tests.rigs import qdrant as rig

KEEPS = (0.1, 0.05, 0.02)


def main(folder: Path, methods: bool = True, hook: bool = True, plot: Path | None = None) -> None:
    data = beir.load(folder)
    started = time.perf_counter()
    calibration = data.calibrate()
    print(f"{folder.name}: {len(data.pages)} pages, {len(data.test.queries)} test queries")
    print(f"calibration took {time.perf_counter() - started:.0f} s and chose {calibration.method}")
    if plot:
        grid = [
            Compressor(calibration, keep=keep, method=m) for m in ("ward", "magic", "fit") for keep in (*KEEPS, 0.01)
        ]
        result = sweep.evaluate(trial.labelled(folder, Model(beir.MODEL)), grid, 5, beir.MODEL)
        plot.write_text(report.quality_plot(result))
    if methods:
        facets_alone(data, calibration)
    if hook:
        through_the_hook(data, calibration)


def score(rankings: Iterable[Sequence[int]], data: beir.Dataset) -> float:
    return 100 * statistics.mean(ndcg(*pair, k=5) for pair in zip(rankings, data.test.gains, strict=True))


def facets_alone(data: beir.Dataset, calibration: Calibration) -> None:
    full = score(top(maxsim(data.test.queries, data.pages), 5), data)
    print(f"\nfull index: {full:.1f}\n\n| keep | ward | magic | fit | default's loss / magic's (target 0.5) |")
    for keep in KEEPS:
        scores = {}
        for method in ("ward", "magic", "fit"):
            facets = Compressor(calibration, keep=keep, method=method).compress(data.pages)
            scores[method] = score(top(maxsim(data.test.queries, facets), 5), data)
        share = (full - scores[calibration.method]) / (full - scores["magic"])
        print(f"| {keep} |", *(f"{value:.1f} |" for value in scores.values()), f"{share:.2f} |", flush=True)


def through_the_hook(data: beir.Dataset, calibration: Calibration) -> None:
    """On the real engine, over gRPC. The stock client scans the originals that the hook kept."""
    print("\n| client | nDCG@5 | of stock (target 99%) | median ms |")
    with tempfile.TemporaryDirectory() as folder, rig.serve(engine := rig.Engine(folder)) as address:
        address |= {"prefer_grpc": True, "timeout": 120}
        exact = None
        for label, compressor in (
            ("hook, no calibration", Compressor()),
            ("hook, calibrated", Compressor(calibration)),
        ):
            client = QdrantClient(**address, compressor=compressor)
            client.delete_collection("pages")
            client.create_collection("pages", multi(calibration.dim))
            client.upload_collection("pages", data.pages, ids=range(len(data.pages)))
            if exact is None:
                exact, latency = search(qdrant_client.QdrantClient(**address), data)
                print(f"| stock | {exact:.2f} | | {latency:.1f} |", flush=True)
            # A server does this in the background, and would build any index that the facets asked for.
            engine.shards["pages__facets"][None].optimize()
            found, latency = search(client, data)
            print(f"| {label} | {found:.2f} | {found / exact:.1%} | {latency:.1f} |", flush=True)
        engine.close()


def search(client: qdrant_client.QdrantClient, data: beir.Dataset) -> tuple[float, float]:
    rankings, seconds = [], []
    for query in data.test.queries:
        started = time.perf_counter()
        rankings.append([int(hit.id) for hit in client.query_points("pages", query, limit=5).points])
        seconds.append(time.perf_counter() - started)
    return score(rankings, data), 1000 * statistics.median(seconds)


if __name__ == "__main__":
    typer.run(main)
