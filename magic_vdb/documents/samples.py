"""Sample pages and queries, and a calibration from them."""

import logging
import random
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from itertools import count as counting
from pathlib import Path
from typing import Any

from magic_vdb.calibration import Calibration
from magic_vdb.connector.database import Database
from magic_vdb.connector.deriving import fault
from magic_vdb.connector.options import HookOptions
from magic_vdb.connector.sampling import as_collection, sample_pages
from magic_vdb.documents import files, folders, queries, vectors
from magic_vdb.documents.passages import encode, passages
from magic_vdb.documents.queries import Query
from magic_vdb.encoders.model import Model
from magic_vdb.errors import FileError, SettingsError
from magic_vdb.hints import EncodedPage
from magic_vdb.pages import clean, unpadded

log = logging.getLogger("magic_vdb")

_FILES_A_PAGE = 8
_STRATIFIED_QUERIES = 1024
"""About as many as a calibration takes tokens from."""


def calibrate(strata: Sequence[list[Query]] | None, pages: Sequence[Any], model: Model) -> Calibration:
    """Each stratum gets an equal share of the queries, or all that it has.

    With no strata, the bundled ones are used. With None, or no model to encode them, the pages' own patches are.
    """
    rng, chosen, room = random.Random(0), list[Query](), _STRATIFIED_QUERIES * (1 if len(strata or ()) > 1 else 4)
    ordered = sorted(strata or [queries.bundled()], key=len)
    for index, stratum in enumerate(ordered):
        chosen += rng.sample(stratum, min(len(stratum), (room - len(chosen)) // (len(ordered) - index)))
    encoded = queries.encoded(chosen, model.queries) if strata or (model.name and strata is not None) else None
    model.progress("Calibrating", 0, None)
    calibration = Calibration.build(encoded, list(pages) * (2 if len(pages) == 1 else 1), model=model.name)
    model.progress("Calibrating", 1, 1)
    return calibration


def holds_vectors(path: Path) -> bool:
    """Whether it is a file of vectors, or a folder that has those and no documents."""
    return any(vectors.inside(path)) and not (path.is_dir() and folders.walk([path]).documents)


def from_files(paths: Sequence[Path], model: Model, count: int) -> dict[str, Any]:
    """Encoded pages, drawn at random, by their titles. A file that cannot be read is left out, unless all are."""
    rng, faults = random.Random(0), list[Exception]()
    arrays, pages = list(filter(holds_vectors, paths)), dict[str, Any]()
    for title, rows in vectors.sample(vectors.sources(arrays), count) if arrays else ():
        pages[_free(title, pages)] = clean(rows, title)
    walked = folders.walk(path for path in paths if path not in arrays)
    if walked.given:
        walked.require_documents()
    if walked.skipped:
        log.warning("%s", walked.skips)
    found = list(walked.documents)
    faults += map(FileError, walked.failed.values())

    @contextmanager
    def leaving_out() -> Iterator[None]:
        try:
            yield
        except (FileError, OSError) as error:
            faults.append(error)

    places: list[tuple[Path, int | None]] = []
    for path in rng.sample(found, min(len(found), _FILES_A_PAGE * count)):
        with leaving_out():
            total = files.count(path)
            places += [(path, number if total > 1 else None) for number in range(1, total + 1)]
    for path, number in rng.sample(places, len(places)):
        if len(pages) >= count:
            break
        with leaving_out():
            parts = [part for part in passages(path, model, number) if part.content is not None]
            parts = rng.sample(parts, min(len(parts), count - len(pages)))
            for part, rows in zip(parts, encode(path, parts, model), strict=True):
                pages[_free(f"{files.shown(path)}, page {part.page}", pages)] = rows
        model.progress("Encoding pages", len(pages), None)
    if faults and not pages:
        raise faults[0]
    for cause in dict.fromkeys(map(str, faults)):
        log.warning("left out of the sample: %s", cause)
    return pages


def _free(title: str, taken: Container[str]) -> str:
    return next(name for at in counting(1) if (name := f"{title} ({at})" if at > 1 else title) not in taken)


def from_collection(database: Database, name: str, options: HookOptions, model: Model, count: int) -> dict[str, Any]:
    """Original pages from all over a collection, compressed or not, by title, as its metric scores them."""
    collection = as_collection(database, name, options)
    if not collection.manifest.keep_originals:
        raise SettingsError(f"{name!r} holds facets alone, so there are no original pages to sample")
    model.adopt(collection.manifest.model, repr(name))
    fields, pages = collection.manifest.fields, dict[str, Any]()
    field = next((path for path in fields if path in (options.fields or ())), collection.manifest.first_field)
    for page in sample_pages(database, collection, count):
        if field in page.vectors and not fault(page, collection.manifest):
            file, number = page.payload.get("file"), page.payload.get("page")
            title = f"{file}, page {number}" if file and number else f"page {page.id}"
            rows = fields[field].as_scored(page.vectors[field])
            pages[_free(title, pages)] = EncodedPage.of(rows, page.payload, title) if model.needs else unpadded(rows)
        model.progress("Reading pages", len(pages), count)
    return pages
