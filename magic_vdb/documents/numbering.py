"""Ids for imported pages that have none: numbers in order, after every number that is in use."""

from collections.abc import Sequence
from typing import Any

from magic_vdb.connector.collection import Collection
from magic_vdb.connector.database import Database
from magic_vdb.documents import files
from magic_vdb.documents.shelf import listed_pages
from magic_vdb.documents.vectors import Source
from magic_vdb.errors import FileError

_ORIGIN_KEY = "magic_origin"
_NUMBERED_KEY = "magic_vdb_numbered"
"""The note of a collection that may have such pages."""


def origin(source: Source, position: int) -> dict[str, Any]:
    """The part of a page's payload by which a later run knows its file's numbers."""
    if source.ids is not None:
        return {}
    return {_ORIGIN_KEY: {"file": files.shown(source.path), "position": position, "of": source.count}}


def ids(database: Database, collection: Collection, sources: Sequence[Source]) -> list[Sequence[Any]]:
    """For each source, its own or the numbers that it gets. A file keeps those that it once got."""
    if any(source.ids is None for source in sources):
        database.note(collection.name, _NUMBERED_KEY, "yes")
    elif _NUMBERED_KEY not in collection.description.notes:
        return [source.ids or () for source in sources]

    given = {_number(one): source.path for source in sources for one in source.ids or ()}
    first_unused, by_file = 1 + max(given, default=-1), dict[str, range]()
    for page in listed_pages(database, collection):
        first_unused = max(first_unused, _number(page.id) + 1)
        if isinstance(place := page.payload.get(_ORIGIN_KEY), dict):
            if path := given.get(_number(page.id)):
                raise FileError(
                    f"{path} has the id {page.id}, which is the number that a page of {place['file']} was given: "
                    "import it into another collection"
                )
            numbers = range(first := _number(page.id) - place["position"], first + place["of"])
            by_file[place["file"]] = max(by_file.get(place["file"], numbers), numbers, key=len)
            first_unused = max(first_unused, numbers.stop)

    found: list[Sequence[Any]] = []
    for source in sources:
        if source.ids is not None:
            found.append(source.ids)
            continue
        earlier = by_file.get(files.shown(source.path), range(first_unused, first_unused))
        if len(earlier) > source.count or (len(earlier) < source.count and earlier.stop != first_unused):
            raise FileError(
                f"{source.path} had {len(earlier):,} pages and now has {source.count:,}, with no ids to tell them "
                "apart: import it into a new collection"
            )
        found.append(range(earlier.start, earlier.start + source.count))
        first_unused = max(first_unused, earlier.start + source.count)
    return found


def _number(given: Any) -> int:
    return int(given) if str(given).isdecimal() else -1
