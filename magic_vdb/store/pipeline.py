"""Work through a whole collection: a few spans at a time, outlasting passing faults."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from tenacity import Retrying, before_sleep_log, retry_if_exception, stop_after_attempt, wait_exponential

from magic_vdb.compression.cores import blas
from magic_vdb.store.manifest import Manifest
from magic_vdb.store.protocol import PageId, Side, Span, Store

log = logging.getLogger("magic_vdb")

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")
Result = TypeVar("Result")

TRIES = 9
FIRST_PAUSE = 0.25
"""Seconds. It doubles, so the tries span a minute: enough for a server to restart."""
_IN_FLIGHT = 3
"""One span can be read and one written while a third is compressed."""


def span_size(manifest: Manifest) -> int:
    """32 pages at 128 dimensions, and as many bytes at any other."""
    return max(1, min(64, 4096 // sum(field.dim for field in manifest.fields.values())))


def scan(store: Store, side: Side, size: int, after: PageId | None = None) -> Iterator[Span]:
    """`store.spans`, taken up again after a fault."""
    spans: Iterator[Span] | None = None

    def step() -> Span | None:
        nonlocal spans
        current, spans = spans or store.spans(side, size, after), None
        span = next(current, None)
        spans = current
        return span

    while span := patiently(step):
        after = span.ids[-1]
        yield span


def overlapped(work: Callable[[Item], Result], items: Iterable[Item], in_flight: int = _IN_FLIGHT) -> Iterator[Result]:
    """`map` on threads, in order. Unlike an executor's own, it reads `items` no further ahead than it works."""
    # BLAS's own threads would only spin beside these.
    with blas.single_threaded(), ThreadPoolExecutor(in_flight, thread_name_prefix="magic-vdb-span") as pool:
        started: deque[Future[Result]] = deque()
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) == in_flight:
                yield started.popleft().result()
        yield from (future.result() for future in started)


def patiently(call: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
    """Bad data, bad settings and a refused credential are lasting. Anything else may pass."""
    return Retrying(
        retry=retry_if_exception(lambda error: isinstance(error, Exception) and not isinstance(error, _LASTING)),
        stop=stop_after_attempt(TRIES),
        wait=wait_exponential(FIRST_PAUSE),
        before_sleep=before_sleep_log(log, logging.WARNING),
        reraise=True,
    )(call, *args, **kwargs)


_LASTING = ValueError, TypeError, LookupError, AttributeError, PermissionError
