"""`magic-vdb index`: files into a collection, skipping those that have not changed."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path

import numpy as np

from magic_vdb.documents import files
from magic_vdb.encoders.model import Model
from magic_vdb.errors import FileError, SettingsError
from magic_vdb.library.passages import encode, passages
from magic_vdb.store import Catalog, Collection, Database, HookOptions, Page, PageId

FIELD = "vectors"
TEXT_KEY = "text"
RESOLUTION_KEY = "page_resolution"

_MOST_TEXT = 8000
_PAGES_A_WRITE = 32


@dataclass
class Indexed:
    added: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    removed: list[str] = field(default_factory=list)
    blank: dict[str, list[int]] = field(default_factory=dict)
    """The pages of each file that had no text to index, as scans do not."""
    pages: int = 0
    """That were written. A long page counts once for each part."""


def opened(database: Database, name: str, model: Model) -> Collection | None:
    """None if there is no such collection yet."""
    if database.server.describe(name) is None:
        return None
    collection = Catalog(HookOptions.among({"compressor": None}), advise=False).find(
        database.server, name, writing=False
    )
    if collection is None:
        raise SettingsError(f"{name!r} has no facets: run `magic-vdb migrate`, or name another collection")
    model.adopt(collection.manifest.model, repr(name))
    model.needs = collection.manifest.compressor.method.needs
    if recorded := collection.source.notes.get(RESOLUTION_KEY):
        if model.resolution not in (None, int(recorded)):
            raise SettingsError(f"{name!r} was indexed at a resolution of {recorded}, not {model.resolution}")
        model.resolution = int(recorded)
    database.load(collection.name)
    return collection


def page_id(path: Path, position: int) -> int:
    """The same for a file's nth passage on every run. It fits both databases' integers."""
    return int.from_bytes(hashlib.blake2b(b"%d:%b" % (position, os.fsencode(path)), digest_size=8).digest()) >> 1


def index(database: Database, collection: Collection, model: Model, paths: Sequence[Path]) -> Indexed:
    if list(collection.manifest.fields) != [FIELD]:
        raise SettingsError(f"{collection.name!r} was not made by `magic-vdb index`: name another collection")
    result, indexer = Indexed(), _Indexer(database, collection, model)
    try:
        for done, path in enumerate(paths):
            model.progress("Indexing files", done, len(paths))
            try:
                indexer.add(path, result)
            except FileError as error:
                result.failed[files.shown(path)] = str(error).replace(str(path), files.shown(path))
    finally:
        indexer.flush()
    model.progress("Indexing files", len(paths), len(paths))
    return result


def prune(database: Database, collection: Collection, folders: Sequence[Path], present: Sequence[Path]) -> list[str]:
    """Remove the pages of files that were in these folders and are gone. Returns their names."""
    store, known = database.server.store(collection), set(map(files.shown, present))
    inside, gone = tuple(files.shown(folder.resolve()) + os.sep for folder in folders), dict[PageId, str]()
    for span in store.spans("facets", 1000):
        for page in store.read("facets", span.ids, vectors=False).values():
            file = str(page.payload.get("file"))
            if file.startswith(inside) and file not in known and not Path(file).exists():
                gone[page.id] = file
    if gone:
        database.delete(collection.name, list(gone))
    return sorted(set(gone.values()))


class _Indexer:
    """A file's first passage is written last and says which content it is of, so a run that stops leaves none done."""

    def __init__(self, database: Database, collection: Collection, model: Model) -> None:
        self._database, self._name, self._model = database, collection.name, model
        self._store = database.server.store(collection)
        self._waiting: list[Page] = []

    def add(self, path: Path, result: Indexed) -> None:
        digest, head = self._digest(path), page_id(path, 0)
        old = self._store.read("facets", [head], vectors=False).get(head)
        if old and old.payload.get("digest") == digest:
            result.unchanged.append(files.shown(path))
            return
        # All of it is encoded first, so that a file which breaks halfway leaves its earlier pages as they were.
        pages = list(self._encoded(path, digest, blank := list[int]()))
        if blank and not pages and path.suffix.lower() == ".pdf":
            raise FileError(f"{path} has no text. If it is a scan, it needs OCR or a visual model")
        result.blank |= {files.shown(path): blank} if blank else {}
        if old:
            self._database.delete(self._name, [head])
        self._delete_from(path, max(1, len(pages)))
        self._waiting += [*pages[1:], *pages[:1]]
        if len(self._waiting) >= _PAGES_A_WRITE or old:
            self.flush()
        if old or pages:
            (result.replaced if old else result.added).append(files.shown(path))
        result.pages += len(pages)

    def flush(self) -> None:
        while some := self._waiting[:_PAGES_A_WRITE]:
            self._database.write(self._name, some)
            del self._waiting[:_PAGES_A_WRITE]

    def _digest(self, path: Path) -> str:
        try:
            files.check(path)
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()[:32]
        except OSError as error:
            raise FileError(f"{path} cannot be read: {error.strerror}") from error

    def _encoded(self, path: Path, digest: str, blank: list[int]) -> Iterator[Page]:
        left, position = passages(path, self._model), 0
        while some := list(islice(left, _PAGES_A_WRITE)):
            blank += [passage.page for passage in some if passage.content is None]
            some = [passage for passage in some if passage.content is not None]
            for passage, page in zip(some, encode(path, some, self._model), strict=True):
                payload = {"file": files.shown(path), "page": passage.page, "digest": digest}
                payload |= {TEXT_KEY: passage.text[:_MOST_TEXT], **(page.payload() if self._model.needs else {})}
                yield Page(page_id(path, position), {FIELD: np.asarray(page)}, payload)
                position += 1
            self._model.progress("Passages of this file", position, None)

    def _delete_from(self, path: Path, start: int) -> None:
        """Passages are numbered without gaps, and go from the last, so that a stopped run leaves none out of reach."""
        runs = []
        for first in count(start, _PAGES_A_WRITE):
            ids = [page_id(path, position) for position in range(first, first + _PAGES_A_WRITE)]
            if found := self._store.read("facets", ids, vectors=False):
                runs.append(ids)
            if len(found) < _PAGES_A_WRITE:
                break
        for ids in reversed(runs):
            self._database.delete(self._name, ids)
