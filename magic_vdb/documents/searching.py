"""`magic-vdb search`: a question in, and files, pages and snippets out."""

import logging
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from magic_vdb.connector.collection import Collection
from magic_vdb.connector.conditions import Condition
from magic_vdb.connector.database import Database
from magic_vdb.connector.page import PageHit
from magic_vdb.documents import files
from magic_vdb.documents.indexing import TEXT_KEY
from magic_vdb.documents.payloads import ID_KEY
from magic_vdb.documents.shelf import FLAG_KEY
from magic_vdb.encoders import Encoder, Reranker
from magic_vdb.encoders.model import Model
from magic_vdb.errors import FileError, SettingsError
from magic_vdb.pages import Matrix
from magic_vdb.progress import Progress

log = logging.getLogger("magic_vdb")

_SNIPPET = 240
_GROWTH = 4
_DEEPEST = 1000
_PAGES_A_STEP = 8


@dataclass(frozen=True)
class Answer:
    id: Any
    file: str | None
    page: int | None
    score: float
    snippet: str
    heatmap: str | None = None
    rerank_score: float | None = None


def search(
    database: Database,
    collection: Collection,
    model: Model,
    text: str,
    limit: int,
    heatmaps: Path | None = None,
    reranker: Reranker | None = None,
    rerank_depth: int = 50,
    condition: Condition | None = None,
) -> list[Answer]:
    """A page that was split is named once, by its best part."""
    query = encoded(model, text)
    if heatmaps and model.encoder.resolution is None:
        raise SettingsError(f"only a visual model can show where a query matched, and {model.name} reads text")
    found = best(database, collection, query, max(limit, rerank_depth) if reranker else limit, condition, by_place=True)
    ranked = _reranked(found, text, reranker, model.progress) if reranker else [(hit, None) for hit in found]

    answers = []
    for rank, (hit, score) in enumerate(ranked[:limit], 1):
        drawn = _drawn(hit, query, model.encoder, heatmaps / f"{rank}.png") if heatmaps else None
        shown = snippet(str(hit.payload.get(TEXT_KEY, "")), text)
        named = hit.payload.get(ID_KEY, hit.id), hit.payload.get("file"), hit.payload.get("page")
        answers.append(Answer(*named, hit.score, shown, drawn, score))
    return answers


def encoded(model: Model, text: str) -> Matrix:
    if not text.strip():
        raise SettingsError("the query is empty")
    return model.encoder.encode_queries([text])[0]


def best(
    database: Database,
    collection: Collection,
    query: Matrix,
    wanted: int,
    condition: Condition | None,
    *,
    by_place: bool,
) -> list[PageHit]:
    """Without the flags of files that are changing. `by_place` keeps only the best part of each page of a file."""
    asked = wanted
    while True:
        [hits] = database.search(collection, collection.manifest.first_field, [query], asked, condition=condition)
        pages: dict[Any, PageHit] = {}
        for hit in hits:
            if hit.payload.get(FLAG_KEY) is not True:
                pages.setdefault((by_place and _place(hit)) or hit.id, hit)
        if len(pages) >= wanted or len(hits) < asked or asked >= _DEEPEST:
            break
        asked = min(asked * _GROWTH, _DEEPEST)
    if len(pages) < wanted and len(hits) == asked:
        log.warning("the best %d passages are of only %d pages, so no more are shown", asked, len(pages))
    return list(pages.values())[:wanted]


def _reranked(
    hits: list[PageHit], text: str, reranker: Reranker, progress: Progress
) -> list[tuple[PageHit, float | None]]:
    """A page that the reranker cannot be shown keeps its place, and the others are ordered around it."""
    scores: dict[int, float] = {}
    for start in range(0, len(hits), _PAGES_A_STEP):
        progress("Reranking", start, len(hits))
        shown = {
            at: page
            for at, hit in enumerate(hits[start : start + _PAGES_A_STEP], start)
            if (page := _image(hit, reranker.resolution) if reranker.resolution else hit.payload.get(TEXT_KEY))
        }
        scores.update(zip(shown, reranker.score(text, list(shown.values())) if shown else (), strict=True))
    progress("Reranking", len(hits), len(hits))
    if hits and not scores:
        lack = (
            "a PDF or an image that is unchanged and in its place" if reranker.resolution else f"a {TEXT_KEY!r} payload"
        )
        raise SettingsError(f"this reranker can read none of the pages that were found: each needs {lack}")
    order = iter(sorted(scores, key=scores.__getitem__, reverse=True))
    return [(hits[at], scores.get(at)) for at in (next(order) if at in scores else at for at in range(len(hits)))]


def _place(hit: PageHit) -> tuple[str, int] | None:
    file, page = hit.payload.get("file"), hit.payload.get("page")
    return (file, page) if isinstance(file, str) and isinstance(page, int) else None


def _image(hit: PageHit, resolution: int | None) -> Any:
    """None for a page of a text file, or of one that has gone or changed since it was indexed."""
    with suppress(FileError, OSError):
        if (place := _place(hit)) and hit.payload.get("digest") in (None, files.digest(Path(place[0]))):
            return next((sheet.image for sheet in files.sheets(Path(place[0]), resolution, place[1])), None)
    return None


def snippet(text: str, query: str) -> str:
    """The stretch of the text that holds the most of the query's words, longer ones counting for more."""
    words = set(re.findall(r"\w+", query.casefold()))

    def worth(start: int) -> int:
        return sum(map(len, words & set(re.findall(r"\w+", text[start : start + _SNIPPET].casefold()))))

    starts = [
        max(0, text.rfind(" ", 0, max(0, found.start() - 30)) + 1)
        for found in re.finditer(r"\w+", text)
        if found[0].casefold() in words
    ]
    start = max([0, *starts], key=worth)
    return "…" * (start > 0) + text[start : start + _SNIPPET] + "…" * (start + _SNIPPET < len(text))


def _drawn(hit: PageHit, query: Matrix, encoder: Encoder, path: Path) -> str | None:
    """The page, redder where a patch is close to some token of the query. One that has gone is not drawn."""
    from PIL import Image

    if (image := _image(hit, encoder.resolution)) is None:
        return None
    encoded = encoder.inspect_page(image)
    heat = (encoded.vectors @ query.T).max(1)[encoded.grid]
    heat = np.clip((heat - np.median(heat)) / max(heat.max() - np.median(heat), 1e-6), 0, 1) ** 2
    mask = Image.fromarray((170 * heat).astype(np.uint8)).resize(image.size, Image.Resampling.BICUBIC)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.composite(Image.new("RGB", mask.size, "red"), image.convert("RGB"), mask).save(path)
    return str(path)
