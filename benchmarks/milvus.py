"""`search_pages` and ingestion in Milvus Lite, beside the method of Milvus's ColPali tutorial on the stock client."""

import random
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pymilvus
import typer
from pymilvus import DataType

from benchmarks import beir
from magic_vdb import Compressor
from magic_vdb.evaluation import maxsim, ndcg, top
from magic_vdb.pages import Matrix
from magic_vdb_milvus import MilvusClient


def main(folder: Path, queries: int = 100, tutorial_queries: int = 2, search: bool = True) -> None:
    data = beir.load(folder)
    calibration = data.calibration
    with tempfile.TemporaryDirectory() as scratch:
        path = f"{scratch}/pages.db"
        stock = pymilvus.MilvusClient(path)
        print("| ingestion, seconds | a page a call | 32 pages a call |")
        for label, client in (
            ("stock", stock),
            (
                "keep_originals=False, fit at 0.05",
                hooked(path, Compressor(calibration, keep=0.05), keep_originals=False),
            ),
            ("keep_originals=False, ward at 0.05", hooked(path, Compressor(keep=0.05), keep_originals=False)),
        ):
            seconds = []
            for batch in (1, 32):
                seconds.append(ingest(client, "trial", data.pages, batch))
                client.drop_collection("trial")
            print(f"| {label} |", *(f"{taken:.1f} |" for taken in seconds), flush=True)
        if not search:
            return

        chosen = random.Random(0).sample(range(len(data.test.queries)), queries)
        asked, gains = [data.test.queries[at] for at in chosen], [data.test.gains[at] for at in chosen]
        exact = statistics.mean(map(ndcg, top(maxsim(asked, data.pages), 5), gains, [5] * queries))
        print(f"\nexhaustive MaxSim: {100 * exact:.1f}\n\n| search | nDCG@5 | of exhaustive | seconds | speed-up |")
        slowest = None
        for label, compressor in (("fit", Compressor(calibration)), ("ward", Compressor())):
            taken = ingest(client := hooked(path, compressor), label, data.pages, 32)
            print(f"ingestion with originals kept, {label}, 32 pages a call: {taken:.1f} s")
            client.flush(label)
            if slowest is None:
                _, slowest = timed(lambda query, name=label: tutorial(stock, name, query), asked[:tutorial_queries])
                print(f"| tutorial | | | {slowest:.2f} | |", flush=True)
            for rerank in (True, False):
                client = hooked(path, compressor, rerank=rerank)
                found, seconds = timed(lambda q, c=client, n=label: [h.id for h in c.search_pages(n, q, 5)], asked)
                score = statistics.mean(map(ndcg, found, gains, [5] * queries))
                row = f"{100 * score:.1f} | {score / exact:.1%} | {seconds:.2f} | {slowest / seconds:.0f}x"
                print(f"| {label}, rerank={rerank} | {row} |", flush=True)


def hooked(path: str, compressor: Compressor, **options: Any) -> Any:
    return MilvusClient(path, compressor=compressor, page_key="doc_id", **options)


def ingest(client: Any, name: str, pages: Sequence[Matrix], batch: int) -> float:
    schema = client.create_schema(auto_id=True)
    schema.add_field("pk", DataType.INT64, is_primary=True)
    schema.add_field("vector", DataType.FLOAT_VECTOR, dim=pages[0].shape[1])
    schema.add_field("seq_id", DataType.INT16)
    schema.add_field("doc_id", DataType.INT64)
    schema.add_field("doc", DataType.VARCHAR, max_length=65535)
    index = client.prepare_index_params("vector", index_type="FLAT", metric_type="IP")
    client.create_collection(name, schema=schema, index_params=index)
    started = time.perf_counter()
    for first in range(0, len(pages), batch):
        rows = [
            {"vector": vector, "seq_id": at, "doc_id": key, "doc": "" if at else f"page-{key}.png"}
            for key, page in enumerate(pages[first : first + batch], first)
            for at, vector in enumerate(page)
        ]
        client.insert(name, rows)
    return time.perf_counter() - started


def tutorial(client: Any, name: str, query: Matrix) -> list[int]:
    """50 hits for each token, and then one query for each page that they name."""
    replies = client.search(name, query, limit=50, output_fields=["doc_id"], search_params={"metric_type": "IP"})
    scores = {}
    for page in {hit["entity"]["doc_id"] for hits in replies for hit in hits}:
        rows = client.query(name, f"doc_id in [{page}]", ["seq_id", "vector", "doc"], limit=1000)
        scores[page] = maxsim([query], [np.array([row["vector"] for row in rows], np.float32)])[0, 0]
    return sorted(scores, key=scores.__getitem__, reverse=True)[:5]


def timed(search: Callable[[Matrix], list[Any]], queries: Sequence[Matrix]) -> tuple[list[list[Any]], float]:
    found, seconds = [], []
    for query in queries:
        started = time.perf_counter()
        found.append(search(query))
        seconds.append(time.perf_counter() - started)
    return found, statistics.median(seconds)


if __name__ == "__main__":
    typer.run(main)
