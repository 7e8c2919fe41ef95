"""Queries, as text or as vectors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

from magic_vdb.documents import vectors
from magic_vdb.documents.text import read_records, read_text, tidied
from magic_vdb.errors import FileError

TEXT = {"text": ("query", "question", "queries", "text")}
_TABLES = ".csv", ".tsv", ".jsonl", ".ndjson", ".json"


@dataclass(frozen=True)
class Query:
    text: str
    vectors: Any = None
    facts: Mapping[str, Any] = field(default_factory=dict)
    """The other columns of its row."""


def read(path: Path) -> list[Query]:
    """A folder is one that a `Monitor` has saved queries in."""
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in vectors.SUFFIXES:
        found = [Query(f"query {index} of {path.name}", rows) for index, rows in enumerate(vectors.read(path))]
    elif suffix in _TABLES:
        found = [Query(tidied(str(record.pop("text") or "")), None, record) for record in read_records(path, TEXT)]
    elif suffix == ".txt":
        found = [Query(tidied(line)) for line in read_text(path).splitlines()]
    else:
        raise FileError(f"{path} must end in one of {', '.join(['.txt', *_TABLES, *vectors.SUFFIXES])}")
    if not (found := [query for query in found if query.text]):
        raise FileError(f"{path} has no queries")
    return found


def bundled() -> list[Query]:
    """Model-written questions and keywords on many subjects, for when a user has none."""
    return [Query(line) for line in files(__package__).joinpath("bundled_queries.txt").read_text("utf-8").splitlines()]


def encoded(queries: list[Query], encode: Callable[[list[str]], list[Any]]) -> list[Any]:
    """`encode` is called only if some are text."""
    texts = [query.text for query in queries if query.vectors is None]
    made = iter(encode(texts) if texts else ())
    return [next(made) if query.vectors is None else query.vectors for query in queries]
