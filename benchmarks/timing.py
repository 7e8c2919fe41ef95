"""What the speed benchmarks share."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from magic_vdb.pages import Matrix


def best_times(
    runs: Mapping[str, Callable[[], Any]], rounds: int = 3, clock: Callable[[], float] = time.perf_counter
) -> dict[str, float]:
    """Seconds. The contenders take turns, so that a busy moment does not fall on one of them alone."""
    best = dict.fromkeys(runs, np.inf)
    for _ in range(rounds):
        for name, run in runs.items():
            started = clock()
            run()
            best[name] = min(best[name], clock() - started)
    return best


def joined(pages: Sequence[Matrix], size: int, count: int) -> list[Matrix]:
    """Real pages, end to end, cut to one length. Each pass over them starts a little further on."""
    rows = np.concatenate(pages)
    return [rows[(start := index * size % (len(rows) - size)) : start + size] for index in range(count)]
