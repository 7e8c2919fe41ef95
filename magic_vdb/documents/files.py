"""PDFs, images, Word documents, HTML and text files, as pages of text or of pixels."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from magic_vdb.documents import pdf, vectors
from magic_vdb.documents.text import read_text
from magic_vdb.errors import FileError, needs_extra

IMAGES = ".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp", ".gif"
TEXTS = ".txt", ".md", ".rst"
MARKED_UP = ".html", ".htm", ".docx"
SUFFIXES = ".pdf", *IMAGES, *TEXTS, *MARKED_UP

MAX_BYTES = 2**30
MAX_TEXT_BYTES = 2**26
MAX_PAGES = 10_000
MAX_PIXELS = 80_000_000


@dataclass(frozen=True)
class Sheet:
    """One page of a file."""

    number: int
    text: str
    image: Any = None
    coverage: tuple[float, float] | None = None
    """The shares of it that text and figures cover, if that was asked for and the file can tell."""


def check_suffix(path: Path) -> None:
    if path.suffix.lower() in vectors.SUFFIXES:
        raise FileError(f"{shown(path)} is no document. For a file of vectors, use `magic-vdb import`")
    if path.suffix.lower() not in SUFFIXES:
        raise FileError(f"{shown(path)} must end in one of {', '.join(SUFFIXES)}")


def check(path: Path) -> None:
    """Refuse a file for whatever can be known without reading it."""
    check_suffix(path)
    with _opened(path) as file:
        size = os.fstat(file.fileno()).st_size
    if size > (limit := MAX_TEXT_BYTES if path.suffix.lower() in (*TEXTS, ".html", ".htm") else MAX_BYTES):
        raise FileError(f"{path} has {size:,} bytes, past the limit of {limit:,}: split it")


def digest(path: Path) -> str:
    """It changes when the file's content does."""
    with _opened(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def sheets(path: Path, resolution: int | None, only: int | None = None, *, coverage: bool = False) -> Iterator[Sheet]:
    """With a `resolution` they have images, for a visual model. `only` picks one page, from 1."""
    check(path)
    suffix = path.suffix.lower()
    if suffix == ".pdf":
        yield from _pdf(path, resolution, only, coverage)
    elif suffix in TEXTS + MARKED_UP:
        yield from _text(path, resolution, only)
    elif resolution is None:
        raise FileError(f"{path} is an image, which a text model cannot read")
    else:
        yield from _images(path, resolution, only)


def count(path: Path) -> int:
    """A PDF's pages, without reading them. Any other file counts as one."""
    check(path)
    if path.suffix.lower() in TEXTS:
        read_text(path)  # So that one which is not text is refused before a model is loaded for it.
    if path.suffix.lower() != ".pdf":
        return 1
    with _opened_pdf(path) as document:
        return len(_numbers(path, len(document), None))


def shown(path: Path) -> str:
    """A file's name need not be valid Unicode, but a payload must."""
    return os.fsencode(path).decode(errors="backslashreplace")


def open_image(source: Any, resolution: int) -> Any:
    """The first frame of a file or a stream."""
    return next(_images(source, resolution, 1)).image


def _numbers(path: Path, count: int, only: int | None) -> range:
    if count > MAX_PAGES:
        raise FileError(f"{path} has {count:,} pages, past the limit of {MAX_PAGES:,}: split it")
    return range(1, count + 1) if only is None else range(only, min(only, count) + 1)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise FileError(f"{path} cannot be read: {error.strerror}") from error


@contextmanager
def _opened_pdf(path: Path) -> Iterator[Any]:
    with needs_extra("encoders"):
        import pypdfium2
    with _unreadable(path), closing(pypdfium2.PdfDocument(path)) as document:
        if document.get_formtype() == pypdfium2.raw.FORMTYPE_XFA_FULL:
            raise FileError(f"{path} is a dynamic XFA form, whose pages only Adobe's viewers draw: print it to a PDF")
        document.init_forms()
        yield document


def _pdf(path: Path, resolution: int | None, only: int | None, coverage: bool) -> Iterator[Sheet]:
    with _opened_pdf(path) as document:
        for number in _numbers(path, len(document), only):
            with closing(document[number - 1]) as page:
                image = pdf.image(page, resolution) if resolution else None
                shares = pdf.coverage(page) if coverage else None
            yield Sheet(number, pdf.text(document, number - 1), image, shares)


def _images(path: Any, resolution: int, only: int | None) -> Iterator[Sheet]:
    with needs_extra("encoders"):
        from PIL import Image, ImageOps
    with _unreadable(path), Image.open(path) as file:
        # Only a TIFF's frames are pages.
        for number in _numbers(path, getattr(file, "n_frames", 1) if file.format == "TIFF" else 1, only):
            file.seek(number - 1)
            if file.width * file.height > MAX_PIXELS:
                raise FileError(f"{path} is {file.width:,} by {file.height:,}, past the limit of {MAX_PIXELS:,} pixels")
            frame = ImageOps.exif_transpose(file)
            # Converting would clip 16-bit grey to white, and turn what is transparent black.
            if frame.mode.startswith("I;16"):
                frame = Image.fromarray((np.asarray(frame) >> 8).astype(np.uint8))
            frame = frame.convert("RGBA")
            frame.thumbnail((resolution, resolution))
            yield Sheet(number, "", Image.alpha_composite(Image.new("RGBA", frame.size, "white"), frame).convert("RGB"))


def _text(path: Path, resolution: int | None, only: int | None) -> Iterator[Sheet]:
    if resolution is not None:
        raise FileError(f"{path} is text, and a visual model reads pages: print it to a PDF")
    pages = read_text(path).split("\f") if path.suffix.lower() in TEXTS else [_without_markup(path)]
    yield from (Sheet(number, pages[number - 1], coverage=(1, 0)) for number in _numbers(path, len(pages), only))


def _without_markup(path: Path) -> str:
    with needs_extra("encoders"):
        from bs4 import BeautifulSoup
        from docx2python import docx2python
    with _unreadable(path):
        if path.suffix.lower() != ".docx":
            return BeautifulSoup(path.read_bytes(), "html.parser").get_text(" ")
        with ZipFile(path) as archive:
            size = sum(part.file_size for part in archive.infolist() if part.filename.endswith((".xml", ".rels")))
        if size > MAX_TEXT_BYTES:
            raise FileError(f"{path} unpacks to {size:,} bytes of text, past the limit of {MAX_TEXT_BYTES:,}: split it")
        with docx2python(path, duplicate_merged_cells=False) as document:
            return document.text


@contextmanager
def _unreadable(path: Path) -> Iterator[None]:
    """Decoders raise errors of every type on a damaged file."""
    try:
        yield
    except FileError:
        raise
    except Exception as error:
        cause = "is encrypted" if "password" in str(error).lower() else f"is broken: {error}"
        raise FileError(f"{path} {cause}") from error
