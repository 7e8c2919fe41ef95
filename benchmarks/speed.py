"""Milliseconds a page at keep 0.1, beside sentence-transformers' pooler, on a BEIR folder's pages joined end to end."""

import runpy
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
from sentence_transformers.multi_vector_encoder.modules import HierarchicalTokenPooling
from threadpoolctl import threadpool_limits

from benchmarks import beir
from magic_vdb import Calibration, Compressor
from magic_vdb.compression import cores
from magic_vdb.pages import Matrix

SIZES = (256, 1030, 4096)
METHODS = ("magic", "fit", "ward")
PATCHES = 32 * 1030
ROUNDS = 3


def main(
    folder: Path,
    sketch: Annotated[Path | None, typer.Option(help="A Python file with reference `magic` and `fit`.")] = None,
    device: Annotated[str | None, typer.Option(help="Also time this torch device.")] = None,
) -> None:
    data = beir.load(folder)
    calibration, patches = data.calibrate(), np.concatenate(data.pages)[:PATCHES]
    reference = runpy.run_path(str(sketch)) if sketch else None
    tokens = np.random.default_rng(0).permutation(np.concatenate(data.train.queries))[:4000]
    torch.set_num_threads(1)

    columns = {}
    for size in SIZES:
        pages = list(patches[: len(patches) // size * size].reshape(-1, size, calibration.dim))
        runs = contenders(pages, calibration, device)
        if reference:
            runs["reference magic"] = partial(each, reference["magic"], pages, calibration.tokens.pool)
            runs["reference fit"] = partial(each, reference["fit"], pages, tokens)
        with threadpool_limits(1):
            columns[size] = {name: 1000 * seconds / len(pages) for name, seconds in best_times(runs).items()}
    print("| ms a page |", *(f"{size} |" for size in SIZES))
    for name in columns[SIZES[0]]:
        print(f"| {name} |", *(f"{columns[size][name]:.1f} |" for size in SIZES))

    ms = columns[1030]
    print(f"\nmagic against the pooler (target 1.5): {ms['pooler'] / ms['magic']:.2f}")
    if reference:
        print(f"fit against the reference (target 2): {ms['reference fit'] / ms['fit']:.2f}")
        ours = Compressor(calibration, method="magic").compress(data.pages[:500])
        theirs = each(reference["magic"], data.pages[:500], calibration.tokens.pool)
        gaps = np.array([np.abs(left - right).max() for left, right in zip(ours, theirs, strict=True)])
        print(f"magic's largest difference from the reference on a page: median {np.median(gaps):.0e},", end=" ")
        print(f"over 1e-5 on {(gaps > 1e-5).sum()} of {len(gaps)} pages")


def contenders(pages: list[Matrix], calibration: Calibration, device: str | None) -> dict[str, Callable[[], Any]]:
    tensors = [torch.from_numpy(page) for page in pages]
    runs: dict[str, Callable[[], Any]] = {"pooler": partial(HierarchicalTokenPooling(pool_factor=10).pool, tensors)}
    for method in METHODS:
        one_core = Compressor(calibration, method=method, workers=1)
        runs[method] = partial(one_core.compress, pages)
        runs[f"{method}, a page a call"] = lambda one=one_core: [one.compress([page]) for page in pages]
        runs[f"{method}, {cores.available()} cores"] = partial(Compressor(calibration, method=method).compress, pages)
        if device:
            runs[f"{method}, {device}"] = partial(Compressor(calibration, method=method, device=device).compress, pages)
    return runs


def each(method: Callable[..., Matrix], pages: list[Matrix], tokens: Matrix) -> list[Matrix]:
    return [method(page, -(-len(page) // 10), tokens) for page in pages]


def best_times(runs: dict[str, Callable[[], Any]]) -> dict[str, float]:
    """The contenders take turns, so that a busy moment does not fall on one of them alone."""
    best = dict.fromkeys(runs, np.inf)
    for _ in range(ROUNDS):
        for name, run in runs.items():
            started = time.perf_counter()
            run()
            best[name] = min(best[name], time.perf_counter() - started)
    return best


if __name__ == "__main__":
    typer.run(main)
