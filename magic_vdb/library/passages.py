"""What a model is shown of a file."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from magic_vdb.documents import files
from magic_vdb.encoders import Encoder
from magic_vdb.errors import FileError


@dataclass(frozen=True)
class Passage:
    """A page's image or its text, or one part of that text."""

    page: int
    text: str
    content: Any


def passages(path: Path, encoder: Encoder) -> Iterator[Passage]:
    any_text = False
    for sheet in files.sheets(path, encoder.resolution):
        text = " ".join(sheet.text.replace("\0", " ").split())
        if encoder.resolution:
            yield Passage(sheet.number, text, sheet.image)
        for part in () if encoder.resolution else encoder.split(text):
            any_text = True
            yield Passage(sheet.number, part, part)
    if not (any_text or encoder.resolution) and path.suffix.lower() == ".pdf":
        raise FileError(f"{path} has no text. If it is a scan, it needs OCR or a visual model")
