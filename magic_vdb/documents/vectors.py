"""Read encoded queries or pages from a file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import safetensors
import safetensors.numpy

from magic_vdb.errors import FileError

SUFFIXES = ".npz", ".npy", ".safetensors"


def read(path: Path) -> list[Any]:
    """Each (rows, dim) array in the file is one item, and each padded (items, rows, dim) array is many.

    A (rows, dim) array beside one named `lengths` is cut into items of those lengths.
    """
    arrays = dict(_arrays(path))
    if (lengths := arrays.pop("lengths", None)) is not None:
        rows = next(iter(arrays.values()), np.empty(0))
        if len(arrays) != 1 or lengths.dtype.kind not in "iu" or lengths.sum() != len(rows):
            raise FileError(f"{path} has `lengths`, which must add up to the rows of its one other array")
        return list(np.split(rows, np.cumsum(lengths)[:-1]))
    return [item for array in arrays.values() for item in (array if array.ndim == 3 else [array])]


def _arrays(path: Path) -> Mapping[str, np.ndarray]:
    if path.suffix.lower() not in SUFFIXES:
        raise FileError(f"{path} must end in one of {', '.join(SUFFIXES)}")
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.numpy.load_file(path)
        loaded = np.load(path, allow_pickle=False)
        return {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, TypeError, EOFError, BadZipFile, safetensors.SafetensorError) as error:
        raise FileError(f"{path} does not hold plain arrays of numbers: {error}") from error
