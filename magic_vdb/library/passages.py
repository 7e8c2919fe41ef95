"""What a model is shown of a file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from magic_vdb.documents import files
from magic_vdb.documents.text import tidied
from magic_vdb.encoders import Encoder
from magic_vdb.errors import FileError
from magic_vdb.pages import Matrix


@dataclass(frozen=True)
class Passage:
    """A page's image or its text, or one part of that text."""

    page: int
    text: str
    content: Any
    """None for a page in which a text model finds nothing to read."""


def passages(path: Path, encoder: Encoder, only: int | None = None) -> Iterator[Passage]:
    for sheet in files.sheets(path, encoder.resolution, only):
        text = tidied(sheet.text)
        if encoder.resolution:
            yield Passage(sheet.number, text, sheet.image)
        else:
            parts = [Passage(sheet.number, part, part) for part in encoder.split(text)]
            yield from parts or [Passage(sheet.number, "", None)]


def encode(path: Path, some: Sequence[Passage], encoder: Encoder) -> list[Matrix]:
    try:
        return encoder.encode_pages([passage.content for passage in some]) if some else []
    except ValueError as error:
        raise FileError(f"{path} has a page that the model cannot take: {error}") from error
