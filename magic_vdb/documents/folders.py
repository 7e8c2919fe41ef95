"""Find the documents among some files and folders, and account for everything else in them."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from magic_vdb.documents import files, vectors
from magic_vdb.errors import FileError


@dataclass
class Found:
    given: list[Path]
    documents: dict[Path, Path] = field(default_factory=dict)
    """Each one's real path, and where it was met. Those differ for a link in a folder."""
    skipped: dict[str, str] = field(default_factory=dict)
    """What else the folders hold, and why it was left out."""
    failed: dict[str, str] = field(default_factory=dict)
    """Documents that are too large or cannot be opened, and folders that cannot be listed, with the cause."""

    def require_documents(self) -> None:
        if not self.documents:
            where, skipped = ", ".join(map(files.shown, self.given)), f" ({self.skips})" * bool(self.skipped)
            none = f"there are no files that end in {', '.join(files.SUFFIXES)} in {where}{skipped}"
            if any(file for path in self.given for file in vectors.inside(path)):
                none += ". For files of vectors, use `magic-vdb import`"
            raise FileError("; ".join(self.failed.values()) or none)

    @property
    def skips(self) -> str:
        return "skipped: " + ", ".join(f"{count:,} {why}" for why, count in Counter(self.skipped.values()).items())


def walk(paths: Iterable[Path]) -> Found:
    """Each file that was named, which must be a document, and the documents in each folder."""
    found = Found(list(paths))
    for path in found.given:
        if not path.exists():
            raise FileError(f"there is no file or folder {files.shown(path)}")
        if path.is_dir():
            _search(path.resolve(), found)
        else:
            files.check_suffix(path.resolve())
            _add(path.resolve(), found)
    return found


def _search(folder: Path, found: Found) -> None:
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        found.failed[files.shown(folder)] = f"{files.shown(folder)} cannot be listed: {error.strerror}"
        return
    for entry in entries:
        path = Path(entry.path)
        if entry.name.startswith("."):
            found.skipped[files.shown(path)] = "hidden"
        elif entry.is_dir(follow_symlinks=False):
            _search(path, found)
        elif os.path.isdir(path):  # noqa: PTH112  Unlike Path's, it does not raise where a link cannot be followed.
            found.skipped[files.shown(path)] = "linked folder"
        elif path.suffix.lower() not in files.SUFFIXES:
            found.skipped[files.shown(path)] = "of another suffix"
        elif not os.path.isfile(path):  # noqa: PTH113
            found.skipped[files.shown(path)] = "broken link or special file"
        else:
            _add(path, found)


def _add(path: Path, found: Found) -> None:
    real = path.resolve()
    try:
        files.check(real)
    except FileError as error:
        found.failed[files.shown(real)] = str(error).replace(str(real), files.shown(real))
        return
    if path == real or real not in found.documents:
        found.documents[real] = path
