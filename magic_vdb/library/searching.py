"""`magic-vdb search`: a question in, and files, pages and snippets out."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from magic_vdb.documents import files
from magic_vdb.encoders import Encoder
from magic_vdb.encoders.model import Model
from magic_vdb.errors import SettingsError
from magic_vdb.library.indexing import TEXT_KEY
from magic_vdb.pages import Matrix
from magic_vdb.store import Collection, Database

_SNIPPET = 240
_GROWTH = 4
_DEEPEST = 1000


@dataclass(frozen=True)
class Answer:
    id: Any
    file: str | None
    page: int | None
    score: float
    snippet: str
    heatmap: str | None = None


def search(
    database: Database, collection: Collection, model: Model, text: str, limit: int, heatmaps: Path | None
) -> list[Answer]:
    """A page that was split is named once, by its best part."""
    if not text.strip():
        raise SettingsError("the query is empty")
    if heatmaps and model.encoder.resolution is None:
        raise SettingsError(f"only a visual model can show where a query matched, and {model.name} reads text")
    [query], field = model.encoder.encode_queries([text]), next(iter(collection.manifest.fields))
    asked = limit
    while True:
        hits, answers = database.search(collection.name, field, query, asked), dict[Any, Answer]()
        for hit in hits:
            file, page = hit.payload.get("file"), hit.payload.get("page")
            answer = Answer(hit.id, file, page, hit.score, snippet(str(hit.payload.get(TEXT_KEY, "")), text))
            answers.setdefault((file, page) if isinstance(file, str) and isinstance(page, int) else hit.id, answer)
        if len(answers) >= limit or len(hits) < asked or asked >= _DEEPEST:
            break
        asked = min(asked * _GROWTH, _DEEPEST)
    best = list(answers.values())[:limit]
    return (
        [_drawn(one, query, model.encoder, heatmaps / f"{rank}.png") for rank, one in enumerate(best, 1)]
        if heatmaps
        else best
    )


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


def _drawn(answer: Answer, query: Matrix, encoder: Encoder, path: Path) -> Answer:
    """The page, redder where a patch is close to some token of the query. One that has gone is not drawn."""
    from PIL import Image

    if not (answer.file and Path(answer.file).exists()):
        return answer
    if (sheet := next(files.sheets(Path(answer.file), encoder.resolution, answer.page), None)) is None:
        return answer
    encoded = encoder.inspect_page(sheet.image)
    heat = (encoded.vectors @ query.T).max(1)[encoded.grid]
    heat = np.clip((heat - np.median(heat)) / max(heat.max() - np.median(heat), 1e-6), 0, 1) ** 2
    mask = Image.fromarray((170 * heat).astype(np.uint8)).resize(sheet.image.size, Image.Resampling.BICUBIC)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.composite(Image.new("RGB", mask.size, "red"), sheet.image.convert("RGB"), mask).save(path)
    return replace(answer, heatmap=str(path))
