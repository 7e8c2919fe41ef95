"""What a search of long pages costs at each budget, with the depths that train queries then need."""

from pathlib import Path

import numpy as np
import typer

from benchmarks import beir
from magic_vdb import Calibration, Compressor
from magic_vdb.scoring import maxsim

KEEPS = (0.2, 0.1, 0.05, 0.03, 0.02)
QUERIES, RECALL, ROWS = 200, 0.99, 1030


def main(folder: Path, pages: int = 16_000, gap: bool = False) -> None:
    data = beir.load(folder).first(pages)
    data = beir.with_gap(data) if gap else data
    rows = np.concatenate(data.pages)
    long = list(rows[: len(rows) // ROWS * ROWS].reshape(-1, ROWS, rows.shape[1]))
    asked, calibration = data.train.queries[:QUERIES], Calibration.build(data.train.queries[QUERIES:], long)
    exact, summary = np.argsort(-maxsim(asked, long), axis=1)[:, :10], calibration.summary

    def depth(scores: np.ndarray) -> int:
        ranks = np.take_along_axis(np.argsort(np.argsort(-scores, axis=1), axis=1), exact, axis=1)
        return 1 + int(np.quantile(ranks, RECALL))

    print(f"{len(long):,} pages\n| keep | summaries' depth | facets' depth | thousands of vectors scored |")
    for keep in KEEPS:
        facets = Compressor(calibration, keep=keep, method="fit").compress(long)
        first = depth(np.stack(list(map(summary.of_query, asked))) @ summary.of_pages(long, facets, fitted=True).T)
        second = min(depth(maxsim(asked, facets)), first)
        print(f"| {keep} | {first} | {second} | {(first * len(facets[0]) + second * ROWS) / 1000:.0f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
