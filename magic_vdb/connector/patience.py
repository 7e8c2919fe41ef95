"""A `Database` that outlasts passing faults, for work that takes hours."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast

from tenacity import Retrying, before_sleep_log, retry_if_exception, stop_after_attempt, wait_exponential

from magic_vdb.connector.collection import Collection
from magic_vdb.connector.database import Database
from magic_vdb.connector.page import PageId

log = logging.getLogger("magic_vdb")

TRIES = 9
FIRST_PAUSE = 0.25
"""Seconds. It doubles, so the tries span a minute: enough for a server to restart."""
_LASTING = ValueError, TypeError, LookupError, AttributeError, ImportError, PermissionError
"""Bad data, bad settings, a missing package and a refused credential. Anything else may pass."""


def patient(database: Database) -> Database:
    return cast(Database, _Patient(database))


class _Patient:
    def __init__(self, database: Database) -> None:
        self._database = database

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(_retrying(), getattr(self._database, method))

    def spans(self, collection: Collection, size: int, after: PageId | None = None) -> Iterator[list[PageId]]:
        """A scan that breaks is begun again, after the last span that it gave."""
        unbroken: list[Iterator[list[PageId]]] = []

        def step() -> list[PageId] | None:
            scan = unbroken.pop() if unbroken else self._database.spans(collection, size, after)
            span = next(scan, None)
            unbroken.append(scan)
            return span

        while span := _retrying()(step):
            after = span[-1]
            yield span


def _retrying() -> Retrying:
    return Retrying(
        retry=retry_if_exception(lambda error: isinstance(error, Exception) and not isinstance(error, _LASTING)),
        stop=stop_after_attempt(TRIES),
        wait=wait_exponential(FIRST_PAUSE),
        before_sleep=before_sleep_log(log, logging.WARNING),
        reraise=True,
    )
