"""Pages in the folder of a byaldi index."""

import gzip
import json
import pickle
import zlib
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from magic_vdb.documents.text import Record
from magic_vdb.documents.vectors.source import Source
from magic_vdb.errors import FileError, needs_extra

_PAGES_A_FILE = 500


def is_index(folder: Path) -> bool:
    return (folder / "index_config.json.gz").is_file()


def source(folder: Path) -> Source:
    """A page's metadata is its document's, with `doc_id`, `page` and `file`. The embeddings' numbers are not ids."""
    with needs_extra("torch"):
        import torch

    config, pages = _json(folder, "index_config"), _json(folder, "embed_id_to_doc_id")
    names, metadata = (_json(folder, name, optional=True) for name in ("doc_ids_to_file_names", "metadata"))

    def chunk(number: int) -> Path:
        return folder / "embeddings" / f"embeddings_{number * _PAGES_A_FILE}.pt"

    def load(number: int) -> Any:
        try:
            tensors = torch.load(chunk(number), map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise FileError(f"{chunk(number)} holds more than tensors, so it was not loaded") from None
        except (RuntimeError, EOFError, OSError) as error:
            raise FileError(f"{chunk(number)} is broken: {error}") from error
        if len(tensors) < min(_PAGES_A_FILE, len(pages) - number * _PAGES_A_FILE):
            raise FileError(f"{chunk(number)} has only {len(tensors)} pages, fewer than the index lists")
        return tensors

    def read(positions: Iterable[int]) -> Iterator[tuple[Any, Record]]:
        for number, some in groupby(positions, lambda at: at // _PAGES_A_FILE):
            tensors = load(number)
            for at in some:
                document, page = pages[str(at)]["doc_id"], pages[str(at)]["page_id"]
                place = {"page": page} | ({"file": names[str(document)]} if str(document) in names else {})
                yield tensors[at % _PAGES_A_FILE], place | metadata.get(str(document), {}) | {"doc_id": document}
            del tensors

    if pages.keys() != set(map(str, range(len(pages)))):
        raise FileError(f"{folder} does not number its pages from 0, as byaldi does")
    for number in range(-(-len(pages) // _PAGES_A_FILE)):
        if not chunk(number).is_file():
            raise FileError(f"{chunk(number)} is missing")
    images = ["the images in collection/"] * bool(config.get("full_document_collection"))
    return Source(folder, len(pages), read, None, config.get("model_name"), images)


def _json(folder: Path, name: str, *, optional: bool = False) -> Any:
    if not (path := folder / f"{name}.json.gz").exists() and optional:
        return {}
    try:
        return json.loads(gzip.decompress(path.read_bytes()))
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise FileError(f"{path} cannot be read: {error}") from error
