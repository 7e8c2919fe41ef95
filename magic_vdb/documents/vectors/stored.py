"""The arrays in npy, npz and safetensors files, as streams. Mapping a file would make all of it count as memory."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
import safetensors

_SAFETENSORS = {"F": "f", "I": "i", "U": "u", "BF": "u"}


@dataclass(frozen=True)
class StoredArray:
    open: Callable[[], IO[bytes]]
    start: int
    """Where its values begin in that stream."""
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_bfloat16: bool = False
    is_by_columns: bool = False

    @property
    def is_float(self) -> bool:
        return self.is_bfloat16 or self.dtype.kind == "f"

    def whole(self) -> np.ndarray:
        with self.open() as stream:
            return (
                self._read(stream, 0, self.shape[::-1]).T if self.is_by_columns else self._read(stream, 0, self.shape)
            )

    @contextmanager
    def slices(self) -> Iterator[Callable[[int, int], np.ndarray]]:
        """Yields a function that gives array[start:stop]."""
        if self.is_by_columns:
            whole = self.whole()
            yield lambda start, stop: whole[start:stop]
            return
        with self.open() as stream:
            yield lambda start, stop: self._read(stream, start, (stop - start, *self.shape[1:]))

    def _read(self, stream: IO[bytes], first: int, shape: tuple[int, ...]) -> np.ndarray:
        stream.seek(self.start + first * math.prod(shape[1:]) * self.dtype.itemsize)
        if len(data := stream.read(size := math.prod(shape) * self.dtype.itemsize)) < size:
            raise ValueError("it ends too soon")
        values = np.frombuffer(data, self.dtype).reshape(shape)
        return (values.astype(np.uint32) << 16).view(np.float32) if self.is_bfloat16 else values


def arrays(path: Path, opened: ExitStack) -> dict[str, StoredArray]:
    """By name, with none of their values read. They can be used until `opened` closes."""
    if path.suffix.lower() == ".safetensors":
        return _safetensors(path)
    if path.suffix.lower() == ".npy":
        array = _npy(partial(path.open, "rb"))
        if path.stat().st_size < array.start + math.prod(array.shape) * array.dtype.itemsize:
            raise ValueError("it ends too soon")
        return {"": array}
    archive = opened.enter_context(ZipFile(path))
    return {name.removesuffix(".npy"): _npy(partial(archive.open, name)) for name in archive.namelist()}


def _npy(open_stream: Callable[[], Any]) -> StoredArray:
    with open_stream() as stream:
        is_first_version = np.lib.format.read_magic(stream) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, is_by_columns, dtype = read_header(stream)
        if dtype.hasobject:
            raise ValueError("it has pickled objects. Save the rows in one array beside `lengths`, and text as str")
        return StoredArray(open_stream, stream.tell(), shape, dtype, is_by_columns=is_by_columns)


def _safetensors(path: Path) -> dict[str, StoredArray]:
    with safetensors.safe_open(path, "np"), path.open("rb") as stream:  # The first checks the header.
        header, start = json.loads(stream.read(int.from_bytes(stream.read(8), "little"))), stream.tell()
    header.pop("__metadata__", None)

    def array(tensor: Any) -> StoredArray:
        kind = tensor["dtype"].rstrip("0123456789")
        dtype = np.dtype("?" if kind == "BOOL" else f"<{_SAFETENSORS[kind]}{int(tensor['dtype'][len(kind) :]) // 8}")
        first = start + tensor["data_offsets"][0]
        return StoredArray(lambda: path.open("rb"), first, tuple(tensor["shape"]), dtype, is_bfloat16=kind == "BF")

    return {name: array(header[name]) for name in sorted(header, key=lambda name: (len(name), name))}
