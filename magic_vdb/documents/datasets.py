"""Labelled retrieval sets: a BEIR folder, or ViDoRe's parquet files in either of their layouts."""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from magic_vdb.documents.queries import TEXT, Query
from magic_vdb.documents.text import Record, named, read_records
from magic_vdb.documents.vectors import parquet
from magic_vdb.errors import FileError

_PAGE_ID = {"id": ("_id", "corpus-id", "id", "doc-id")}
_QUERY = {"id": ("_id", "query-id", "id"), **TEXT}
_LABEL = {"query": ("query-id",), "page": ("corpus-id", "doc-id"), "score": ("score", "relevance")}
_PAIR = {"id": ("image_filename",), "text": ("query",)}


@dataclass(frozen=True)
class LabelledSet:
    titles: list[str]
    pages: Callable[[bool], Iterable[Any]]
    """Their text or, when asked for images, the bytes of those."""
    page_files: list[Path]
    queries: list[Query]
    query_files: list[Path]
    labels: Mapping[str, Mapping[int, Mapping[int, float]]]
    """For each split, each query's gain for each page, by their positions."""


def read(path: Path) -> LabelledSet:
    if (path / "corpus.jsonl").exists():
        return _beir(path)
    files = sorted(path.rglob("*.parquet")) if path.is_dir() else [path] * (path.suffix.lower() == ".parquet")
    parts = {
        part: [file for file in files if any(name.startswith(part) for name in file.relative_to(path).parts)]
        for part in ("corpus", "queries", "qrels")
    }
    if all(parts.values()):
        return _parquet_beir(**parts)
    if files and not any(parts.values()):
        return _parquet_pairs([file for file in files if file.name.startswith("test")] or files)
    raise FileError(
        f"{path} is no labelled set: it needs corpus.jsonl, queries.jsonl and qrels/test.tsv, or ViDoRe's parquet files"
    )


def _beir(folder: Path) -> LabelledSet:
    corpus, asked = folder / "corpus.jsonl", folder / "queries.jsonl"
    pages, queries = read_records(corpus, _PAGE_ID | {"text": ("text",)}), read_records(asked, _QUERY)
    splits = {file.stem: read_records(file, _LABEL) for file in sorted(folder.glob("qrels/*.tsv"))}

    def texts(visual: bool) -> list[str]:
        if visual:
            raise FileError(f"{corpus} holds text, which a visual model cannot read")
        return [f"{page.get('title') or ''} {page['text'] or ''}".strip() for page in pages]

    titles = [str(page.get("title") or str(page["text"] or "")[:80] or page["id"]) for page in pages]
    return LabelledSet(titles, texts, [corpus], _queries(queries), [asked], _labels(folder, pages, queries, splits))


def _parquet_beir(corpus: list[Path], queries: list[Path], qrels: list[Path]) -> LabelledSet:
    pages, asked = list(_rows(corpus, _PAGE_ID)), list(_rows(queries, _QUERY))
    labels = _labels(qrels[0], pages, asked, {"test": list(_rows(qrels, _LABEL))})
    contents = partial(_contents, corpus, range(len(pages)))
    return LabelledSet([f"page {page['id']}" for page in pages], contents, corpus, _queries(asked), queries, labels)


def _parquet_pairs(files: list[Path]) -> LabelledSet:
    """A row for each query with its page. Pages repeat, and some have no query."""
    first_rows: dict[str, int] = {}
    queries: dict[str, Record] = {}
    labels = []
    for at, row in enumerate(_rows(files, _PAIR)):
        first_rows.setdefault(row["id"], at)
        if row["text"] and row["text"] != "None":
            queries.setdefault(row["text"], row | {"id": row["text"]})
            labels.append({"query": row["text"], "page": row["id"], "score": 1})
    gains = _labels(files[0], [{"id": name} for name in first_rows], list(queries.values()), {"test": labels})
    contents = partial(_contents, files, set(first_rows.values()))
    return LabelledSet(list(map(str, first_rows)), contents, files, _queries(list(queries.values())), files, gains)


def _queries(records: list[Record]) -> list[Query]:
    return [
        Query(str(record["text"]), None, {k: v for k, v in {**record, **_nested(record)}.items() if k not in _QUERY})
        for record in records
    ]


def _nested(record: Record) -> Record:
    return metadata if isinstance(metadata := record.get("metadata"), dict) else {}


def _labels(
    where: Path, pages: list[Record], queries: list[Record], splits: Mapping[str, list[Record]]
) -> dict[str, dict[int, dict[int, float]]]:
    page_at, query_at = ({str(row["id"]): at for at, row in enumerate(rows)} for rows in (pages, queries))
    if len(page_at) < len(pages) or len(query_at) < len(queries):
        raise FileError(f"{where} gives two pages, or two queries, the same id")
    labels: dict[str, dict[int, dict[int, float]]] = {}
    for split, rows in splits.items():
        gains: dict[int, dict[int, float]] = defaultdict(dict)
        for row in rows:
            try:
                # As in trec_eval, a relevant page that the corpus lacks still counts, as one that was missed.
                page = page_at.setdefault(_id(row["page"], page_at), len(page_at))
                if not math.isfinite(gain := float(row["score"])):
                    raise ValueError(gain)
                if gain > 0:
                    gains[query_at[_id(row["query"], query_at)]][page] = gain
            except (KeyError, ValueError, TypeError):
                raise FileError(
                    f"{where}: this {split} label has an unknown query or no finite number: {row}"
                ) from None
        labels[split] = dict(gains)
    return labels


def _id(value: Any, known: Container[str]) -> str:
    """A table that went through floats spells the id 7 as 7.0."""
    return text if (text := str(value)) in known else text.removesuffix(".0")


def _rows(files: Sequence[Path], needed: Mapping[str, Sequence[str]], *, images: bool = False) -> Iterator[Record]:
    for path in files:
        with parquet.opened(path) as file:
            columns = [name for name in file.schema_arrow.names if images or name != "image"]
            for batch in file.iter_batches(16 if images else 4096, columns=columns):
                yield from (named(row, needed, str(path)) for row in batch.to_pylist())


def _contents(files: Sequence[Path], wanted: Any, visual: bool) -> Iterator[Any]:
    needed = {"content": ("image",) if visual else ("markdown", "text", "text_description")}
    for at, row in enumerate(_rows(files, needed, images=visual)):
        if at in wanted:
            yield (row["content"]["bytes"] if isinstance(row["content"], dict) else row["content"]) or ""
