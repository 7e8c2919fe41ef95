"""`magic-vdb import`: files of vectors into a collection, going on from where an earlier run stopped."""

import hashlib
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import BaseModel

from magic_vdb.calibration.calibration import MAX_PAGES, PAGE_VALUES
from magic_vdb.connector.collection import Collection
from magic_vdb.connector.database import Database
from magic_vdb.connector.page import Page, PageId
from magic_vdb.documents import files, numbering, payloads, vectors
from magic_vdb.documents.indexing import TEXT_KEY
from magic_vdb.documents.shelf import FIELD, IDS_AT_ONCE, PAGES_A_WRITE, runs
from magic_vdb.documents.vectors import Source
from magic_vdb.errors import FileError, PageError
from magic_vdb.hints import HINTS_KEY
from magic_vdb.pages import Matrix, clean
from magic_vdb.progress import Progress

CHECKPOINT_SECONDS = 2.0
_CHECKPOINT_KEY = "magic_vdb_import"
_MOST_FAILED = 200


@dataclass
class Imported:
    pages: int = 0
    """That were written."""
    unchanged: int = 0
    """That an earlier run on the same files had written."""
    failed: dict[str, str] = field(default_factory=dict)
    """Bad pages, with the cause."""
    left_out: dict[str, Sequence[str]] = field(default_factory=dict)
    """For each file, what it holds besides pages, ids and metadata."""


class _Checkpoint(BaseModel):
    inputs: str = ""
    """A digest of the files' names, sizes and times, and of the ids."""
    done: int = 0
    """How many of their pages, in order, have been written or have failed."""
    failed: list[int] = []
    """The positions of those that failed."""

    @classmethod
    def at(cls, inputs: str, done: int, failed: Iterable[int]) -> Self:
        """It stays small by ending before the first failure that it has no room for."""
        listed = sorted(position for position in failed if position < done)
        return cls(inputs=inputs, done=min([done, *listed[_MOST_FAILED:]]), failed=listed[:_MOST_FAILED])


def check(sources: Sequence[Source]) -> None:
    """Refuse what can be known to be wrong before anything is written."""
    if not any(source.count for source in sources):
        raise FileError(f"there are no pages in {', '.join(files.shown(source.path) for source in sources)}")
    seen: set[str] = set()
    for source in sources:
        for given in source.ids or ():
            if type(given) not in (int, str) or given == "":
                raise FileError(f"{source.path} has the id {given!r:.40}, which is no integer or text: see --ids")
            if str(given) in seen:
                raise FileError(f"{source.path} repeats the id {given!r:.80}: name a column of unique ones with --ids")
            seen.add(str(given))
    dims = {rows.shape[1]: source.path for source in sources for rows in islice(_usable(source), 1)}
    if len(dims) > 1:
        raise FileError(f"these differ in dimension: {', '.join(f'{path} has {dim}' for dim, path in dims.items())}")
    if not dims:
        source = next(source for source in sources if source.count)
        clean(next(source.read([0]))[0], f"no page is usable. The first of {source.path}")


def id_type(sources: Sequence[Source]) -> type[int] | type[str]:
    """The one that holds every id."""
    are_numbers = all(type(one) is int and -(2**63) <= one < 2**63 for source in sources for one in source.ids or ())
    return int if are_numbers else str


def sample(sources: Sequence[Source]) -> list[Matrix]:
    """As many good pages as a calibration takes."""
    first = _first_usable(sources)
    drawn = []
    for title, rows in vectors.sample(sources, min(MAX_PAGES, max(2, PAGE_VALUES // first.size))):
        with suppress(PageError):  # The import itself names it.
            drawn.append(clean(rows, title, first.shape[1]))
    return drawn or [first]


def run(database: Database, collection: Collection, sources: Sequence[Source], progress: Progress) -> Imported:
    """A page replaces any that has its id. Bad pages are named, and the others go on."""
    dim, first = collection.manifest.fields[FIELD].dim, _first_usable(sources)
    if first.shape[1] != dim:
        raise FileError(f"these pages have dimension {first.shape[1]}, and {collection.name!r} has {dim}")
    return _Run(database, collection, sources).finish(progress)


class _Entry(NamedTuple):
    position: int
    """Among the pages of all the sources."""
    title: str
    page: Page


class _Run:
    def __init__(self, database: Database, collection: Collection, sources: Sequence[Source]) -> None:
        self._database, self._collection, self._sources = database, collection, sources
        self._ids = numbering.ids(database, collection, sources)
        self._inputs = _digest(sources, self._ids)
        self._last = _Checkpoint.model_validate_json(collection.description.notes.get(_CHECKPOINT_KEY) or "{}")
        self._failed: list[int] = []
        self._result = Imported(left_out={files.shown(one.path): one.left_out for one in sources if one.left_out})

    def finish(self, progress: Progress) -> Imported:
        total, saved, saved_at = sum(source.count for source in self._sources), self._last.done, time.monotonic()
        for some in runs(self._pending(), PAGES_A_WRITE):
            # A write may be cut short, so pages that are written again move the checkpoint back first.
            if some[0].position < saved or time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
                self._save(saved := some[0].position)
                saved_at = time.monotonic()
            self._write(some)
            progress("Importing", some[-1].position + 1, total)
        self._save(total)
        progress("Importing", total, total)
        return self._result

    def _pending(self) -> Iterator[_Entry]:
        """The pages that an earlier run on the same inputs did not write, or that have been deleted since."""
        done, again = self._last.done * (self._last.inputs == self._inputs), set(self._last.failed)
        start, dim = 0, self._collection.manifest.fields[FIELD].dim
        for source, ids in zip(self._sources, self._ids, strict=True):
            keys = [payloads.stored_id(self._database, self._collection, given) for given in ids]
            stored = _stored(self._database, self._collection, keys[: max(0, done - start)])
            positions = [at for at, key in enumerate(keys) if key not in stored or start + at in again]
            self._result.unchanged += source.count - len(positions)
            for at, (rows, metadata) in zip(positions, source.read(positions) if positions else (), strict=True):
                title = f"page {ids[at]!r} of {files.shown(source.path)}"
                payload = payloads.from_metadata(metadata, (TEXT_KEY, HINTS_KEY)) | numbering.origin(source, at)
                payload |= {} if keys[at] == ids[at] else {payloads.ID_KEY: ids[at]}
                try:
                    yield _Entry(start + at, title, Page(keys[at], {FIELD: clean(rows, title, dim)}, payload))
                except PageError as error:
                    self._fail(start + at, title, error)
            start += source.count

    def _write(self, some: list[_Entry]) -> None:
        try:
            self._database.write(self._collection, [entry.page for entry in some])
            self._result.pages += len(some)
        except PageError as error:
            if len(some) == 1:
                return self._fail(some[0].position, some[0].title, error)
            for entry in some:
                self._write([entry])

    def _fail(self, position: int, title: str, error: PageError) -> None:
        self._failed.append(position)
        self._result.failed[title] = error.cause

    def _save(self, done: int) -> None:
        checkpoint = _Checkpoint.at(self._inputs, done, self._failed)
        self._database.note(self._collection.name, _CHECKPOINT_KEY, checkpoint.model_dump_json())


def _first_usable(sources: Sequence[Source]) -> Matrix:
    return next(rows for source in sources for rows in _usable(source))


def _usable(source: Source) -> Iterator[Matrix]:
    for rows, _ in source.read(range(source.count)):
        with suppress(PageError):
            yield clean(rows, "")


def _stored(database: Database, collection: Collection, keys: Sequence[PageId]) -> set[PageId]:
    found = (page for some in runs(keys, IDS_AT_ONCE) for page in database.read(collection, some, vectors=False))
    return {page.id for page in found if not page.difference}


def _digest(sources: Sequence[Source], all_ids: Sequence[Sequence[Any]]) -> str:
    digest = hashlib.sha256()
    for source, ids in zip(sources, all_ids, strict=True):
        paths: list[Path] = sorted(source.path.rglob("*")) if source.path.is_dir() else [source.path]
        digest.update(ascii([ids, *((path, path.stat().st_size, path.stat().st_mtime_ns) for path in paths)]).encode())
    return digest.hexdigest()[:32]
