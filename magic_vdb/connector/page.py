"""A page as it travels between the core and a database's package."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias
from uuid import NAMESPACE_OID, UUID, uuid5

from magic_vdb.formats.stamp import Stamp
from magic_vdb.pages import Matrix

PageId: TypeAlias = Any
"""An integer or a string, or a tuple of them."""

Difference: TypeAlias = Literal["missing", "extra", "stale", "payload"]
"""How what is stored beside a page can be wrong."""


def number_or_uuid(given: int | str) -> PageId:
    """For a database whose ids are those. Any other becomes a UUID that is always the same."""
    if isinstance(given, int) and 0 <= given < 2**64:
        return given
    try:
        return str(UUID(str(given)))
    except ValueError:
        return str(uuid5(NAMESPACE_OID, ascii(given)))


@dataclass(frozen=True)
class Derived:
    """What we store for one field of a page."""

    facets: Matrix
    summary: Matrix | None = None
    stamp: Stamp | None = None


@dataclass(frozen=True)
class Page:
    id: PageId
    vectors: Mapping[str, Matrix] = field(default_factory=dict)
    """The originals, for each compressed field that it has."""
    payload: Mapping[str, Any] = field(default_factory=dict)
    derived: Mapping[str, Derived] = field(default_factory=dict)

    # Only a database that keeps facets apart from their page has use for the rest.
    fault: str | None = None
    """Why its stored pieces do not make a page."""
    difference: Difference | None = None
    """What else is wrong with the copy that is kept with its facets."""
    unmerged: tuple[str, ...] = ()
    """The columns that only its original holds in full."""


@dataclass(frozen=True)
class PageHit:
    """A page that a search found, with its MaxSim."""

    id: PageId
    score: float
    payload: dict[str, Any]
