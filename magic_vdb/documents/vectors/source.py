"""A file of encoded pages or queries, which is read a few at a time."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from magic_vdb.documents.text import Record, plain
from magic_vdb.errors import FileError

VECTORS = "vectors", "embeddings", "embedding", "multivector", "multivectors", "pages", "emb", "rows"
IDS = "id", "ids", "_id", "corpus_id"
LENGTHS = "lengths", "doclens"
MASKS = "attention_mask", "mask"


@dataclass(frozen=True)
class Columns:
    """The names of the array or column that holds the vectors, and of the one with the ids, if the user gave them."""

    vectors: str | None = None
    ids: str | None = None


@dataclass(frozen=True)
class Source:
    path: Path
    count: int
    read: Callable[[Iterable[int]], Iterator[tuple[Any, Record]]]
    """The rows and the metadata of the pages at some ascending positions. The rows are unchecked."""
    ids: Sequence[Any] | None = None
    model: str | None = None
    """The one that encoded it, if it says."""
    left_out: Sequence[str] = ()
    """What else it holds, which can be neither a page nor metadata."""


def find_name(path: Path, names: Collection[str], usual: Sequence[str], given: str | None = None) -> str | None:
    """The `given` one among some names, or else the first usual one. Letter case does not matter."""
    by_plain = {plain(name): name for name in names}
    if given is not None and plain(given) not in by_plain:
        raise FileError(f"{path} has no {given!r} that will do: choose among {sorted(names)!r:.300}")
    return next((by_plain[name] for name in ([plain(given)] if given else usual) if name in by_plain), None)


def without_padding(rows: Any, length: int) -> Any:
    """The real rows of a padded page. Zeros may stand at either end, and any other padding at the end."""
    is_real = rows.any(1)
    return rows[is_real] if is_real.sum() <= length else rows[:length]
