"""Milliseconds a page through `Compressor.compress`, beside the peers' poolers, on real pages joined end to end."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import typer
from sentence_transformers.multi_vector_encoder.modules import HierarchicalTokenPooling
from threadpoolctl import threadpool_limits

from benchmarks import beir
from benchmarks.timing import best_times, joined
from magic_vdb import Calibration, Compressor, EncodedPage
from magic_vdb.pages import Matrix

SIZES = {256: 64, 768: 40, 1030: 32, 4096: 4}
"""Vectors a page, and how many such pages."""
SETUPS = {"fit, keep 0.02": ("fit", 0.02), "fit, keep 0.1": ("fit", 0.1)}
OTHERS = {"ward": 0.1, "kmeans": 0.1, "magic": 0.1, "fit:thorough": 0.02}
HINTED = ("chunk", "rows", "prune", "prune-merge", "prune-merge:text", "prune-merge:charts")


def main(folder: Path) -> None:
    data = beir.load(folder)
    torch.set_num_threads(1)
    calibration, columns = data.calibration, {}
    with threadpool_limits(1):
        for size, count in SIZES.items():
            seconds = best_times(contenders(joined(data.pages, size, count), calibration))
            columns[size] = {name: 1000 * each / count for name, each in seconds.items()}

    def row(name: str, value: Callable[[int, dict[str, float]], str]) -> None:
        print(f"| {name} |", *(f"{value(size, ms)} |" for size, ms in columns.items()))

    row("vectors a page", lambda size, _: f"{size:,}")
    for name in columns[1030]:
        row(name, lambda _, ms, name=name: f"{ms[name]:.1f}" if name in ms else "")
    print("\nTargets from 768 up: 2x at keep 0.02, 1x at keep 0.1, and 1.85x on two cores.")
    for name in SETUPS:
        for way in ("", ", singly"):
            row(f"{name}{way}, against the pooler", lambda _, ms, n=name, w=way: f"{ms['pooler' + w] / ms[n + w]:.2f}x")
        row(f"{name}, two cores against one", lambda _, ms, n=name: f"{ms[n] / ms[n + ', two cores']:.2f}x")


def contenders(pages: list[Matrix], calibration: Calibration) -> dict[str, Callable[[], Any]]:
    tensors, pooler = [torch.from_numpy(page) for page in pages], HierarchicalTokenPooling(pool_factor=10)
    runs: dict[str, Callable[[], Any]] = {
        "pooler": partial(pooler.pool, tensors),
        "pooler, singly": lambda: [pooler.pool([page]) for page in tensors],
    }
    for name, (method, keep) in SETUPS.items():
        one, two = (Compressor(calibration, method=method, keep=keep, workers=workers) for workers in (1, 2))
        runs[name] = partial(one.compress, pages)
        runs[f"{name}, singly"] = lambda one=one: [one.compress([page]) for page in pages]
        runs[f"{name}, two cores"] = partial(two.compress, pages)
    for method, keep in OTHERS.items():
        runs[f"{method}, keep {keep}"] = partial(
            Compressor(calibration, method=method, keep=keep, workers=1).compress, pages
        )
    if len(pages[0]) == 1030:
        # Flat, random attention prunes little, which is the slow case.
        hinted = [EncodedPage(page, (32, 32), np.random.default_rng(0).random(len(page))) for page in pages]
        runs |= {method: partial(Compressor(method=method, workers=1).compress, hinted) for method in HINTED}
        with suppress(ImportError):
            from colpali_engine.compression.token_pooling import HierarchicalTokenPooler

            runs["colpali-engine's pooler"] = partial(
                HierarchicalTokenPooler().pool_embeddings, tensors, pool_factor=10
            )
    return runs


if __name__ == "__main__":
    typer.run(main)
