"""The demo's text: passages, and queries taken from them."""

import random
import re
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

from magic_vdb.documents.text import read_text
from magic_vdb.errors import SettingsError

_PASSAGE_WORDS = 45
_QUERY_WORDS = 10
_SUFFIXES = (".txt", ".md", ".rst")
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\s\u3040-\u30ff\u3400-\u9fff]+")
"""Chinese and Japanese have no spaces, so each of their signs counts as a word."""


def read_passages(folder: Path | None, limit: int) -> list[str]:
    """The first distinct runs of _PASSAGE_WORDS words in a folder's text files, or in Python's own help topics."""
    passages: dict[str, None] = {}
    for text in topics.values() if folder is None else _texts(folder):
        words = [word for word in _WORD.findall(text) if any(map(str.isalnum, word))]
        for start in range(0, len(words), _PASSAGE_WORDS):
            passages[" ".join(words[start : start + _PASSAGE_WORDS])] = None
            if len(passages) == limit:
                return list(passages)
    if not passages:
        raise SettingsError(f"{folder} has no text in files that end in {', '.join(_SUFFIXES)}")
    return list(passages)


def phrases(passages: list[str], count: int) -> list[str]:
    """Up to `count` distinct phrases from the passages, in random order, to stand in for queries."""
    found = {
        " ".join(words[start : start + _QUERY_WORDS])
        for words in map(str.split, passages)
        for start in range(0, len(words), _QUERY_WORDS)
    }
    return random.Random(0).sample(sorted(found), min(count, len(found)))


def _texts(folder: Path) -> Iterator[str]:
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() in _SUFFIXES and path.is_file():
            yield read_text(path)
