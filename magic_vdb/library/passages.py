"""What a model is shown of a file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from magic_vdb.documents import files
from magic_vdb.documents.text import tidied
from magic_vdb.encoders.model import Model
from magic_vdb.errors import FileError, SettingsError


@dataclass(frozen=True)
class Passage:
    """A page's image or its text, or one part of that text."""

    page: int
    text: str
    content: Any
    """None for a page in which a text model finds nothing to read."""
    coverage: tuple[float, float] | None = None


def passages(path: Path, model: Model, only: int | None = None) -> Iterator[Passage]:
    encoder = model.encoder
    for sheet in files.sheets(path, encoder.resolution, only, coverage="coverage" in model.needs):
        text = tidied(sheet.text)
        if encoder.resolution:
            yield Passage(sheet.number, text, sheet.image, sheet.coverage)
        else:
            parts = [Passage(sheet.number, part, part, sheet.coverage) for part in encoder.split(text)]
            yield from parts or [Passage(sheet.number, "", None)]


def encode(path: Path, some: Sequence[Passage], model: Model) -> list[Any]:
    """As `Model.encode` does."""
    try:
        pages = model.encode([passage.content for passage in some]) if some else []
    except SettingsError:
        raise
    except ValueError as error:
        raise FileError(f"{path} has a page that the model cannot take: {error}") from error
    if "coverage" not in model.needs:
        return pages
    if any(passage.coverage is None for passage in some):
        raise FileError(f"{path} is an image, whose coverage by text and figures is unknown: name a preset, not auto")
    return [replace(page, coverage=passage.coverage) for page, passage in zip(pages, some, strict=True)]
