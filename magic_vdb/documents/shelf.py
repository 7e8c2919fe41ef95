"""The pages that `magic-vdb index` keeps in a collection: which files they are of, and how they are replaced.

A database can be stopped between any two rows of a write or a delete, and a page may be many rows. So a file has a
flag for as long as its pages are changing: a page of one vector, which is written before them and deleted after them.
A file is whole when it has no flag, and has exactly the pages that those pages say it should.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np

from magic_vdb.connector.collection import Collection
from magic_vdb.connector.database import Database
from magic_vdb.connector.page import Page, PageId
from magic_vdb.hints import EncodedPage

Item = TypeVar("Item")

FIELD = "vectors"
FLAG_KEY = "unfinished"
PAGES_A_WRITE = 32
IDS_AT_ONCE = 250


def page_id(path: Path, position: int) -> int:
    """The same for a file's nth passage on every run. It fits both databases' integers."""
    return int.from_bytes(hashlib.blake2b(b"%d:%b" % (position, os.fsencode(path)), digest_size=8).digest()) >> 1


def listed_pages(database: Database, collection: Collection) -> Iterator[Page]:
    """All of them, without their vectors."""
    for span in database.spans(collection, IDS_AT_ONCE):
        yield from database.read(collection, span, vectors=False)


@dataclass
class Held:
    """What a collection has of one file."""

    ids: set[PageId] = field(default_factory=set)
    versions: set[tuple[str, int | None]] = field(default_factory=set)
    """The digest of the file and its number of passages, as each page gives them. Older pages lack the number."""
    links: set[str] = field(default_factory=set)
    """The links by which it was found."""
    is_torn: bool = False
    """Whether it has a flag, or a page whose original and facets do not match."""

    def digest(self, path: Path) -> str | None:
        """Of the content that these pages are all of. None unless they are whole."""
        if self.is_torn or len(self.versions) != 1:
            return None
        [(digest, count)] = self.versions
        return digest if self.ids == {page_id(path, position) for position in range(count or 0)} else None


@dataclass(frozen=True)
class Change:
    file: str
    pages: Iterable[Page] = ()
    """All that it is to have. With none, it is removed."""


class Shelf:
    """All that `index` reads from a collection, and writes to it."""

    def __init__(self, database: Database, collection: Collection) -> None:
        self._database, self._collection = database, collection
        self.held: dict[str, Held] = defaultdict(Held)
        """By file, as it was at the start."""
        for page in listed_pages(database, collection):
            payload = page.payload
            # Any other page is someone else's.
            if isinstance(file := payload.get("file"), str) and isinstance(digest := payload.get("digest"), str):
                held = self.held[file]
                held.ids.add(page.id)
                held.versions.add((digest, payload.get("passages")))
                held.links.update(filter(None, [payload.get("link")]))
                held.is_torn |= FLAG_KEY in payload or page.difference is not None

    def apply(self, changes: Sequence[Change]) -> None:
        flags = {page_id(Path(change.file), -1): change.file for change in changes}
        surplus = {page: change.file for change in changes for page in self.held.get(change.file, Held()).ids}
        self._write(map(self._flag, flags, flags.values()), IDS_AT_ONCE)
        written = self._write((page for change in changes for page in change.pages), PAGES_A_WRITE)
        surplus = {page: file for page, file in surplus.items() if page not in written and page not in flags}
        self._delete(surplus)
        self._delete(flags)

    def _flag(self, page: PageId, file: str) -> Page:
        manifest = self._collection.manifest
        vector = np.ones((1, manifest.fields[FIELD].dim), np.float32)
        hints = EncodedPage(vector, (1, 1), [1], None, (1, 0)).payload() if manifest.compressor.method.needs else {}
        return Page(page, {FIELD: vector}, {"file": file, "digest": "", FLAG_KEY: True, **hints})

    def _write(self, pages: Iterable[Page], size: int) -> set[PageId]:
        written = set()
        for some in runs(pages, size):
            self._database.write(self._collection, some)
            written |= {page.id for page in some}
        return written

    def _delete(self, ids: Iterable[PageId]) -> None:
        for some in runs(ids, IDS_AT_ONCE):
            self._database.delete(self._collection, some)


def runs(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    left = iter(items)
    while some := list(islice(left, size)):
        yield some
