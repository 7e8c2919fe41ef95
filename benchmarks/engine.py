"""Qdrant's engine behind the stand-in server, in this process or in another."""

import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from benchmarks import beir
from magic_vdb.pages import Matrix
from tests.rigs import qdrant as rig

_GRPC = {"prefer_grpc": True, "timeout": 600}


@contextmanager
def here() -> Iterator[tuple[rig.Engine, dict[str, Any]]]:
    """The engine, and the arguments that connect a client."""
    with tempfile.TemporaryDirectory() as folder, closing(rig.Engine(folder)) as engine, rig.serve(engine) as address:
        yield engine, address | _GRPC


@contextmanager
def apart(serve: Callable[..., None], *args: Any) -> Iterator[Any]:
    """Run `serve(folder, *args, pipe)` in another process, so that its CPU is not ours. Yields what it sends first."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    with tempfile.TemporaryDirectory() as folder:
        server = context.Process(target=serve, args=(folder, *args, theirs))
        server.start()
        try:
            yield ours.recv()
        finally:
            server.kill()
            server.join()


def empty(folder: str, pipe: Any) -> None:
    with rig.serve(rig.Engine(folder)) as address:
        pipe.send(address | _GRPC)
        pipe.recv()


def searched(search: Callable[[Matrix], Sequence[Any]], data: beir.Dataset) -> tuple[float, float]:
    """nDCG@5 on the test queries, and the median milliseconds."""
    rankings, seconds = [], []
    for query in data.test.queries:
        started = time.perf_counter()
        rankings.append([int(hit.id) for hit in search(query)])
        seconds.append(time.perf_counter() - started)
    return data.ndcg(rankings), 1000 * statistics.median(seconds)
