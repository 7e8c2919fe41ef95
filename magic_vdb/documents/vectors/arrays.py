"""Pages in arrays: one array each, padded into one, or end to end beside `lengths` or `offsets`."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile
from zlib import error as zlib_error

import numpy as np
from safetensors import SafetensorError

from magic_vdb.documents.text import Record
from magic_vdb.documents.vectors import stored
from magic_vdb.documents.vectors.source import IDS, LENGTHS, MASKS, VECTORS, Columns, Source, find_name, without_padding
from magic_vdb.documents.vectors.stored import StoredArray
from magic_vdb.errors import FileError

SUFFIXES = ".npz", ".npy", ".safetensors"
BESIDE = "lengths", "offsets", "ids"
"""An npy file holds one array, so these may stand in files of their own."""


class _Place(NamedTuple):
    array: str
    start: int
    stop: int
    kept: Any = None
    """For a padded page: how many of its rows are real, or which."""


def source(path: Path, beside: Mapping[str, Path], columns: Columns) -> Source:
    @contextmanager
    def opened() -> Iterator[dict[str, StoredArray]]:
        try:
            with ExitStack() as stack:
                yield stored.arrays(path, stack) | {name: stored.arrays(at, stack)[""] for name, at in beside.items()}
        except FileError:
            raise
        except (ValueError, TypeError, KeyError, EOFError, BadZipFile, zlib_error, SafetensorError) as error:
            raise FileError(f"{path} does not hold plain arrays of numbers: {error}") from error

    with opened() as arrays:
        places = _places(path, arrays, columns)
        holding = dict.fromkeys(place.array for place in places)
        rest = {name: array for name, array in arrays.items() if name not in holding}
        metadata = {
            name: array.whole().astype(str) if array.dtype.kind in "SM" else array.whole()
            for name, array in rest.items()
            if array.shape[:1] == (len(places),) and len(array.shape) <= 2
        }
    if (id_name := find_name(path, rest, IDS, columns.ids)) and id_name not in metadata:
        raise FileError(f"{path} has {len(places):,} pages, but {id_name!r} has the shape {rest[id_name].shape}")
    ids = metadata.pop(id_name).tolist() if id_name else _names_as_ids([place.array for place in places])

    def read(positions: Iterable[int]) -> Iterator[tuple[Any, Record]]:
        with opened() as arrays:
            for name, some in groupby(positions, lambda at: places[at].array):
                with arrays[name].slices() as sliced:
                    for at in some:
                        rows = _unpadded(sliced(places[at].start, places[at].stop), places[at].kept)
                        yield rows, {key: values[at].tolist() for key, values in metadata.items()}

    shaping = {find_name(path, rest, names) for names in (LENGTHS, ["offsets"], MASKS)}
    metadata = {name: values for name, values in metadata.items() if name not in shaping}
    return Source(path, len(places), read, ids, left_out=sorted(rest.keys() - {*metadata, *shaping, id_name}))


def _places(path: Path, arrays: Mapping[str, StoredArray], columns: Columns) -> list[_Place]:
    lengths, offsets, mask = (find_name(path, arrays, names) for names in (LENGTHS, ["offsets"], MASKS))
    matrices = [name for name, array in arrays.items() if len(array.shape) in (2, 3) and name != mask]
    matrices = [name for name in matrices if arrays[name].is_float] or [
        name for name in matrices if arrays[name].dtype.kind in "iu"
    ]
    if chosen := find_name(path, matrices, VECTORS, columns.vectors):
        matrices = [chosen]
    if not matrices:
        raise FileError(f"{path} has no array of numbers with the shape (rows, dim) or (pages, rows, dim)")
    if not (lengths or offsets or mask):
        return [place for name in matrices for place in _each(name, arrays[name].shape)]
    if len(matrices) > 1:
        raise FileError(
            f"{path} has several arrays that `{lengths or offsets or mask}` could be for: {matrices!r:.200}"
        )

    [name], counts = matrices, arrays[str(mask or lengths or offsets)].whole()
    total, *row_shape = arrays[name].shape
    if mask:
        if counts.shape != arrays[name].shape[:2] or len(row_shape) < 2:
            raise FileError(f"{path} has `{mask}`, which must have the shape (pages, rows) of a padded array")
        return [_Place(name, at, at + 1, kept) for at, kept in enumerate(counts.astype(bool))]
    if counts.ndim != 1 or counts.dtype.kind not in "iuf" or (counts % 1).any():
        raise FileError(f"{path} has `{lengths or offsets}`, which must be a list of whole numbers")
    counts = counts.astype(np.int64)
    if not lengths:  # Offsets may lack their first 0, or their last end.
        is_open = len(row_shape) == 1 and total not in counts[-1:]
        counts = np.diff([*[0] * (0 not in counts[:1]), *counts, *[total] * is_open])
    if len(row_shape) == 2 and len(counts) == total and (counts >= 0).all() and (counts <= row_shape[0]).all():
        return [_Place(name, at, at + 1, count) for at, count in enumerate(counts.tolist())]
    if len(row_shape) == 2 or (counts < 0).any() or counts.sum() != total:
        raise FileError(
            f"{path} has `{lengths or offsets}` that do not fit its array of the shape {arrays[name].shape}"
        )
    return [
        _Place(name, end - count, end) for count, end in zip(counts.tolist(), counts.cumsum().tolist(), strict=True)
    ]


def _each(name: str, shape: tuple[int, ...]) -> list[_Place]:
    return [_Place(name, 0, shape[0])] if len(shape) == 2 else [_Place(name, at, at + 1) for at in range(shape[0])]


def _unpadded(values: np.ndarray, kept: Any) -> Any:
    rows = values[0] if values.ndim == 3 else values
    return rows if kept is None else without_padding(rows, kept) if isinstance(kept, int) else rows[kept]


def _names_as_ids(names: list[str]) -> list[Any] | None:
    """Where each of several pages is an array of its own, and the user has named them."""
    is_distinct = 1 < len(names) == len(set(names))
    if not is_distinct or any(re.fullmatch(r"(arr_\d+)?", name) or name in VECTORS for name in names):
        return None
    return list(map(int, names)) if all(re.fullmatch(r"0|[1-9][0-9]{0,17}", name) for name in names) else list(names)
