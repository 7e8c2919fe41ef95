"""Files of encoded pages or queries: a byaldi index, parquet, npz, npy and safetensors."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from magic_vdb.documents.vectors import arrays, byaldi, parquet
from magic_vdb.documents.vectors.source import Columns, Source
from magic_vdb.errors import FileError

__all__ = ["SUFFIXES", "Columns", "Source", "inside", "read", "sample", "sources"]

SUFFIXES = ".parquet", *arrays.SUFFIXES


def sources(paths: Sequence[Path], columns: Columns | None = None) -> list[Source]:
    """Each file that was named, and those in each folder. Their structure is checked, and no page is read."""
    found: dict[Path, None] = {}
    for path in paths:
        if not path.exists():
            raise FileError(f"there is no file or folder {path}")
        if not (named := list(inside(path))):
            kinds = f"{', '.join(SUFFIXES)} or a byaldi index"
            raise FileError(f"{path} {'has no' if path.is_dir() else 'must be'} {kinds}. For documents, use `index`")
        found |= dict.fromkeys(one.resolve() for one in named)
    beside = {path: _beside(path, found) for path in found if path.suffix.lower() == ".npy"}
    taken = {other for others in beside.values() for other in others.values()}
    return [_source(path, beside.get(path, {}), columns or Columns()) for path in found if path not in taken]


def inside(path: Path) -> Iterator[Path]:
    """The files of vectors and the byaldi indexes at a path, with 2.npy before 10.npy."""
    if byaldi.is_index(path) or (path.suffix.lower() in SUFFIXES and not path.is_dir()):
        yield path
    elif path.is_dir():
        for entry in sorted(path.iterdir(), key=lambda entry: (len(entry.name), entry.name)):
            if not (entry.name.startswith(".") or (entry.is_symlink() and entry.is_dir())):
                yield from inside(entry)


def read(path: Path) -> list[Any]:
    """The rows of every item at a path."""
    return [rows for source in sources([path]) for rows, _ in source.read(range(source.count))]


def sample(among: Sequence[Source], count: int) -> Iterator[tuple[str, Any]]:
    """The titles and the rows of some pages from all over these."""
    ends = list(accumulate(source.count for source in among))
    drawn = set(random.Random(0).sample(range(ends[-1]), min(count, ends[-1])))
    for source, end in zip(among, ends, strict=True):
        positions = [at for at in range(source.count) if end - source.count + at in drawn]
        for at, (rows, _) in zip(positions, source.read(positions) if positions else (), strict=True):
            yield f"{source.path.name}, page {at}", rows


def _source(path: Path, beside: dict[str, Path], columns: Columns) -> Source:
    if path.is_dir():
        return byaldi.source(path)
    return parquet.source(path, columns) if path.suffix.lower() == ".parquet" else arrays.source(path, beside, columns)


def _beside(path: Path, named: dict[Path, None]) -> dict[str, Path]:
    """For pages.npy: pages_lengths.npy or, if that was named too or is plainly for this file, lengths.npy."""
    bare = {name: other for name in arrays.BESIDE if (other := path.with_name(f"{name}.npy")).exists()}
    if path in bare.values():
        return {}
    are_its = bare and (
        set(path.parent.glob("*.npy")) <= {path, *bare.values()}
        or any(_add_up(bare.get(n), path) for n in ("lengths", "offsets"))
    )
    own = {name: other for name in arrays.BESIDE if (other := path.with_name(f"{path.stem}_{name}.npy")).exists()}
    return {name: other for name, other in bare.items() if are_its or other in named} | own


def _add_up(counts: Path | None, path: Path) -> bool:
    """Whether these lengths, or the last of these offsets, come to the rows of an npy file."""
    with suppress(ValueError, TypeError, EOFError, IndexError):
        if counts is not None:
            values = np.load(counts)
            return len(np.load(path, "r")) in (values.sum(), values.max())
    return False
