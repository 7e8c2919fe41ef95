"""`magic-vdb import`: files of vectors into a collection, going on from where an earlier run stopped."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from magic_vdb.calibration.calibration import MAX_PAGES, PAGE_VALUES
from magic_vdb.connector.collection import Collection
from magic_vdb.connector.database import Database
from magic_vdb.connector.page import Page, PageId
from magic_vdb.documents import files, vectors
from magic_vdb.documents.shelf import FIELD, ID_KEY, IDS_AT_ONCE, PAGES_A_WRITE, listed_pages
from magic_vdb.documents.vectors import Source
from magic_vdb.errors import FileError, PageError
from magic_vdb.pages import Matrix, clean
from magic_vdb.progress import Progress

ORIGIN_KEY = "magic_origin"
"""In the payload of a page that came without an id: its file, its position there, and how many pages that has."""
CHECKPOINT_SECONDS = 2.0
_CHECKPOINT_KEY = "magic_vdb_import"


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
    """So many of their pages have been through, in order."""


def checked(sources: Sequence[Source]) -> type[int] | type[str]:
    """Refuse what can be known to be wrong before anything is written. Returns the type that holds every id."""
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
    dims = {rows.shape[1]: source.path for source in sources for rows in islice(_good(source), 1)}
    if len(dims) > 1:
        raise FileError(f"these differ in dimension: {', '.join(f'{path} has {dim}' for dim, path in dims.items())}")
    if not dims:
        source = next(source for source in sources if source.count)
        clean(next(source.read([0]))[0], f"no page is usable. The first of {source.path}")
    are_numbers = all(type(one) is int and -(2**63) <= one < 2**63 for source in sources for one in source.ids or ())
    return int if are_numbers else str


def sample(sources: Sequence[Source]) -> list[Matrix]:
    """As many good pages as a calibration takes."""
    first = next(rows for source in sources for rows in _good(source))
    drawn = []
    for title, rows in vectors.sample(sources, min(MAX_PAGES, max(2, PAGE_VALUES // first.size))):
        with suppress(PageError):  # The import itself names it.
            drawn.append(clean(rows, title, first.shape[1]))
    return drawn or [first]


def run(database: Database, collection: Collection, sources: Sequence[Source], progress: Progress) -> Imported:
    """A page replaces any that has its id. Bad pages are named, and the others go on."""
    result = Imported(left_out={files.shown(source.path): source.left_out for source in sources if source.left_out})
    dim = collection.manifest.fields[FIELD].dim
    if (first := next(rows for source in sources for rows in _good(source))).shape[1] != dim:
        raise FileError(f"these pages have dimension {first.shape[1]}, and {collection.name!r} has {dim}")
    all_ids, total = _ids(database, collection, sources), sum(source.count for source in sources)
    inputs = _digest(sources, all_ids)
    last = _Checkpoint.model_validate_json(collection.description.notes.get(_CHECKPOINT_KEY) or "{}")
    resumed, saved_at, start = last.done * (last.inputs == inputs), time.monotonic(), 0

    def save(done: int) -> None:
        database.note(collection.name, _CHECKPOINT_KEY, _Checkpoint(inputs=inputs, done=done).model_dump_json())

    def pending() -> Iterator[tuple[int, Page]]:
        """Each with how many pages come before it."""
        nonlocal start
        for source, ids in zip(sources, all_ids, strict=True):
            keys = [database.key(collection, given) for given in ids]
            stored = _stored(database, collection, keys[: max(0, resumed - start)])
            positions = [at for at, key in enumerate(keys) if key not in stored]
            result.unchanged += source.count - len(positions)
            for at, (rows, metadata) in zip(positions, source.read(positions) if positions else (), strict=True):
                try:
                    page = _page(source, at, ids[at], keys[at], clean(rows, "", dim), metadata)
                except PageError as error:
                    result.failed[f"page {ids[at]!r} of {files.shown(source.path)}"] = error.cause
                else:
                    yield start + at, page
            start += source.count

    # A write that is cut short must not lie behind a checkpoint, so pages that are written again move it back.
    left, saved = pending(), last.done
    while some := list(islice(left, PAGES_A_WRITE)):
        if some[0][0] < saved or time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
            save(saved := some[0][0])
            saved_at = time.monotonic()
        _write(database, collection, [page for _, page in some], result)
        progress("Importing", some[-1][0] + 1, total)
    save(total)
    progress("Importing", total, total)
    return result


def _good(source: Source) -> Iterator[Matrix]:
    for rows, _ in source.read(range(source.count)):
        with suppress(PageError):
            yield clean(rows, "")


def _page(source: Source, at: int, given: Any, key: PageId, rows: Matrix, metadata: dict[str, Any]) -> Page:
    payload = from_json(to_json(metadata, inf_nan_mode="null", fallback=str))
    if source.ids is None:
        payload[ORIGIN_KEY] = {"file": files.shown(source.path), "position": at, "of": source.count}
    return Page(key, {FIELD: rows}, payload | ({} if key == given else {ID_KEY: given}))


def _write(database: Database, collection: Collection, pages: list[Page], result: Imported) -> None:
    try:
        database.write(collection, pages)
        result.pages += len(pages)
    except PageError as error:
        if len(pages) == 1:
            result.failed[f"page {pages[0].payload.get(ID_KEY, pages[0].id)!r}"] = error.cause
        for page in pages if len(pages) > 1 else ():
            _write(database, collection, [page], result)


def _stored(database: Database, collection: Collection, keys: Sequence[PageId]) -> set[PageId]:
    runs = (keys[start : start + IDS_AT_ONCE] for start in range(0, len(keys), IDS_AT_ONCE))
    return {page.id for some in runs for page in database.read(collection, some, vectors=False) if not page.difference}


def _ids(database: Database, collection: Collection, sources: Sequence[Source]) -> list[Sequence[Any]]:
    """Pages without any are numbered in order, after every number in use. A file keeps the numbers that it once got."""
    if all(source.ids is not None for source in sources):
        return [source.ids or () for source in sources]
    free = 1 + max((_number(given) for source in sources for given in source.ids or ()), default=-1)
    known: dict[str, range] = {}
    for page in listed_pages(database, collection):
        free = max(free, _number(page.id) + 1)
        if isinstance(origin := page.payload.get(ORIGIN_KEY), dict):
            first = _number(page.id) - origin["position"]
            known[origin["file"]] = max(
                known.get(origin["file"], range(0)), range(first, first + origin["of"]), key=len
            )
            free = max(free, first + origin["of"])
    numbered: list[Sequence[Any]] = []
    for source in sources:
        had = known.get(files.shown(source.path), range(free, free))
        if source.ids is None and len(had) != source.count and (len(had) > source.count or had.stop != free):
            raise FileError(
                f"{source.path} had {len(had):,} pages and now has {source.count:,}, with no ids to tell them apart: "
                "import it into a new collection"
            )
        numbered.append(range(had.start, had.start + source.count) if source.ids is None else source.ids)
        free = max(free, had.start + source.count) if source.ids is None else free
    return numbered


def _number(given: Any) -> int:
    return int(given) if str(given).isdecimal() else -1


def _digest(sources: Sequence[Source], all_ids: Sequence[Sequence[Any]]) -> str:
    digest = hashlib.sha256()
    for source, ids in zip(sources, all_ids, strict=True):
        paths: list[Path] = sorted(source.path.rglob("*")) if source.path.is_dir() else [source.path]
        digest.update(ascii([ids, *((path, path.stat().st_size, path.stat().st_mtime_ns) for path in paths)]).encode())
    return digest.hexdigest()[:32]
