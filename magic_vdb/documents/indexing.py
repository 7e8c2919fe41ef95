"""`magic-vdb index`: files into a collection, skipping those that have not changed."""

import os
import pickle
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np

from magic_vdb.connector.collection import Collection
from magic_vdb.connector.database import Database
from magic_vdb.connector.description import Description
from magic_vdb.connector.page import Page, PageId
from magic_vdb.documents import files
from magic_vdb.documents.folders import Found
from magic_vdb.documents.passages import encode, passages
from magic_vdb.documents.shelf import FIELD, PAGES_A_WRITE, Change, Held, Shelf, page_id
from magic_vdb.encoders.model import Model
from magic_vdb.errors import FileError, SettingsError
from magic_vdb.hints import EncodedPage

TEXT_KEY = "text"
RESOLUTION_KEY = "page_resolution"

_PAGES_A_FLUSH = 4 * PAGES_A_WRITE
_MOST_IN_MEMORY = 2**25
"""Bytes of a file's encoded pages. With more, they wait in a temporary file."""


@dataclass
class Indexed:
    added: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    removed: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """What else the folders hold, and why it was left out."""
    blank: dict[str, list[int]] = field(default_factory=dict)
    """The pages of each file that had no text to index, as scans do not."""
    pages: int = 0
    """That were written. A long page counts once for each part."""


def opened(database: Database, name: str, model: Model) -> Collection | None:
    """None if there is no such collection yet."""
    return adopted(found, model) if (found := database.describe(name)) else None


def adopted(found: Description, model: Model) -> Collection:
    """A compressed collection. The model takes on the settings that it records."""
    name = found.name
    if found.manifest is None:
        raise SettingsError(f"{name!r} has no facets: run `magic-vdb migrate`, or name another collection")
    collection = Collection(found, found.manifest)
    model.adopt(collection.manifest.model, repr(name))
    model.needs = collection.manifest.compressor.method.needs
    if recorded := found.notes.get(RESOLUTION_KEY):
        if model.resolution not in (None, int(recorded)):
            raise SettingsError(f"{name!r} was indexed at a resolution of {recorded}, not {model.resolution}")
        model.resolution = int(recorded)
    return collection


def check_ours(collection: Collection) -> None:
    """In any other collection, a page may have vectors that a write of ours would lose."""
    found = collection.description
    if {*collection.manifest.fields, *found.fields} != {FIELD} or found.has_other_vectors:
        raise SettingsError(
            f"{collection.name!r} was not made by `magic-vdb index` or `import`: name another collection"
        )


def as_page(key: PageId, encoded: Any, payload: dict[str, Any]) -> Page:
    """From what `Model.encode` gave, whose hints go into the payload."""
    hints = encoded.payload() if isinstance(encoded, EncodedPage) else {}
    return Page(key, {FIELD: np.asarray(encoded)}, payload | hints)


def index(database: Database, collection: Collection, model: Model, found: Found, *, prune: bool = False) -> Indexed:
    """Write each document whose pages are not all there as it now reads. `prune` removes those that are gone."""
    check_ours(collection)
    shelf, result = Shelf(database, collection), Indexed(failed=dict(found.failed), skipped=found.skipped)
    indexer, named = _Indexer(shelf, model, result), {path.resolve() for path in found.given}
    try:
        for done, (path, met) in enumerate(found.documents.items()):
            model.progress("Indexing files", done, len(found.documents))
            if model.resolution and path.suffix.lower() in files.MARKED_UP and met not in named:
                result.skipped[files.shown(met)] = "for text models"
            else:
                indexer.add(path, met)
    finally:
        indexer.flush()
    model.progress("Indexing files", len(found.documents), len(found.documents))
    if prune:
        result.removed = _gone(shelf, found)
        shelf.apply([Change(file) for file in result.removed])
    return result


def _gone(shelf: Shelf, found: Found) -> list[str]:
    """The files that were in these folders, or linked from them, and no longer are."""
    inside = tuple(files.shown(path.resolve()).rstrip(os.sep) + os.sep for path in found.given)
    present, unlisted = {*map(files.shown, found.documents), *found.failed}, tuple(f + os.sep for f in found.failed)

    def is_gone(file: str, held: Held) -> bool:
        places = [place for place in (file, *held.links) if place.startswith(inside)]
        return bool(places) and not any(
            place.startswith(unlisted) or (Path(place).is_file() and Path(place).resolve() == Path(file))
            for place in places
        )

    return sorted(file for file, held in shelf.held.items() if file not in present and is_gone(file, held))


class _Indexer:
    """It gathers small files, so that one write holds several."""

    def __init__(self, shelf: Shelf, model: Model, result: Indexed) -> None:
        self._shelf, self._model, self._result = shelf, model, result
        self._waiting: list[Change] = []
        self._waiting_pages = 0

    def add(self, path: Path, met: Path) -> None:
        name, result = files.shown(path), self._result
        old = self._shelf.held.get(name)
        # All of it is encoded first, so that a file which breaks halfway leaves its earlier pages as they were.
        with SpooledTemporaryFile(_MOST_IN_MEMORY) as spool:
            try:
                digest = files.digest(path)
                if old and old.digest(path) == digest:
                    result.unchanged.append(name)
                    return
                count = self._encode(path, spool)
            except FileError as error:
                result.failed[name] = str(error).replace(str(path), name)
                if old and old.is_torn:
                    self._waiting.append(Change(name))
                return
            if not (old or count):
                return
            shared = {"file": name, "digest": digest, "passages": count}
            shared |= {"link": files.shown(met)} if met != path else {}
            spool.seek(0)
            pages = (pickle.load(spool) for _ in range(count))
            pages = (replace(page, payload={**page.payload, **shared}) for page in pages)
            # Only a small file's pages outlive their spool: any other is flushed here.
            self._waiting.append(Change(name, list(pages) if count < _PAGES_A_FLUSH else pages))
            self._waiting_pages += count
            if self._waiting_pages >= _PAGES_A_FLUSH:
                self.flush()
        (result.replaced if old else result.added).append(name)
        result.pages += count

    def flush(self) -> None:
        changes, self._waiting, self._waiting_pages = self._waiting, [], 0
        self._shelf.apply(changes)

    def _encode(self, path: Path, spool: IO[bytes]) -> int:
        """Returns how many pages it put in the spool."""
        left, count, blank = passages(path, self._model), 0, list[int]()
        while some := list(islice(left, PAGES_A_WRITE)):
            blank += [passage.page for passage in some if passage.content is None]
            some = [passage for passage in some if passage.content is not None]
            for passage, page in zip(some, encode(path, some, self._model), strict=True):
                payload = {"page": passage.page, TEXT_KEY: passage.text}
                pickle.dump(as_page(page_id(path, count), page, payload), spool)
                count += 1
            self._model.progress("Passages of this file", count, None)
        if blank and not count and path.suffix.lower() == ".pdf":
            raise FileError(f"{path} has no text. If it is a scan, it needs OCR or a visual model")
        self._result.blank |= {files.shown(path): blank} if blank else {}
        return count
