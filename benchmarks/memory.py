"""The client's peak memory while it streams 1,030 x 128 pages through `upload_points` to a server that drops them."""

import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import typer
from qdrant_client import grpc, models

from magic_vdb import Calibration, Compressor
from magic_vdb_qdrant import QdrantClient
from tests import data
from tests.rigs.qdrant import Engine
from tests.rigs.qdrant.grpc_server import serve_grpc


def main(pages: int = 10_000, method: str = "magic", keep_originals: bool = True) -> None:
    done = grpc.PointsOperationResponse(result=grpc.UpdateResult(status=grpc.UpdateStatus.Completed))
    with tempfile.TemporaryDirectory() as folder, serve_grpc(Engine(Path(folder)), Upsert=lambda _: done) as port:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            seconds, peak = pool.apply(stream, (port, pages, method, keep_originals))
        print(f"{pages} pages in {seconds:.0f} s, peak {peak / 1e6:.0f} MB (target: under 1,000)")


def stream(port: int, count: int, method: str, keep_originals: bool) -> tuple[float, int]:
    sample = [data.page(seed, rows=1030, dim=128) for seed in range(8)]
    compressor = Compressor(Calibration.build(data.queries(sample, 400), sample), method=method)
    client = QdrantClient(
        host="127.0.0.1",
        grpc_port=port,
        prefer_grpc=True,
        check_compatibility=False,
        compressor=compressor,
        keep_originals=keep_originals,
    )
    max_sim = models.MultiVectorConfig(comparator=models.MultiVectorComparator.MAX_SIM)
    client.create_collection("pages", models.VectorParams(size=128, distance="Cosine", multivector_config=max_sim))
    points = (models.PointStruct(id=n, vector=np.roll(sample[n % 8], n, 0)) for n in range(count))
    started = time.perf_counter()
    client.upload_points("pages", points)
    return time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


if __name__ == "__main__":
    typer.run(main)
