"""What a page may look like, and the clean array that it becomes."""

import struct
from contextlib import suppress
from itertools import starmap
from typing import Any, TypeAlias

import numpy as np
from array_api_compat import is_torch_array
from numpy.typing import NDArray

from magic_vdb.errors import PageError

Matrix: TypeAlias = NDArray[np.float32]

MAX_ROWS = 32_768


def as_matrix(page: Any, subject: str, dim: int | tuple[int, ...] | None = None, *, blank: bool = False) -> Matrix:
    """Check a page and return all of its rows as a (rows, dim) float32 array, which may share the caller's memory.

    `subject` names the page in errors, as in "page 7". With `blank`, it may have only zeros. Of several `dim`s, the
    first is the usual one.
    """
    if _length(page) > MAX_ROWS:
        raise PageError(subject, f"has {len(page):,} rows, past the limit of {MAX_ROWS:,}; split it")
    try:
        values = np.asarray(on_host(page))
    except ValueError:
        raise PageError(subject, "is ragged: its rows differ in length") from None
    if values.dtype.kind in "OSUcMm":
        raise PageError(subject, f"must hold real numbers, got {values.dtype.name}")
    if values.size == 0:
        raise PageError(subject, "is empty")
    if values.ndim != 2:
        hint = "; remove the batch axis" if values.ndim > 2 else ""
        raise PageError(subject, f"must have the shape (rows, dimension), got {values.shape}{hint}")
    allowed = (dim,) if isinstance(dim, int) else dim
    if allowed and values.shape[1] not in allowed:
        raise PageError(subject, f"has dimension {values.shape[1]}, expected {allowed[0]}")

    with np.errstate(over="ignore", invalid="ignore"):
        matrix = np.ascontiguousarray(values, dtype=np.float32)
        lengths = row_lengths(matrix)
    if not np.isfinite(lengths).all():
        row = int(np.argmin(np.isfinite(lengths)))
        fault = "infinity" if np.isinf(values[row]).any() else "a value that overflows float32"
        raise PageError(subject, f"has {'NaN' if np.isnan(matrix[row]).any() else fault} in row {row}")
    if not (blank or lengths.any()):
        raise PageError(subject, "has only zeros")
    return matrix


def clean(page: Any, subject: str, dim: int | tuple[int, ...] | None = None) -> Matrix:
    """Check a page and drop its padding."""
    return unpadded(as_matrix(page, subject, dim))


def unpadded(matrix: Matrix) -> Matrix:
    """The rows that are not all zeros."""
    real = row_lengths(matrix) > 0
    return matrix if real.all() else matrix[real]


def row_lengths(rows: Matrix) -> Matrix:
    lengths: Matrix = np.sqrt(np.einsum("...d,...d->...", rows, rows))
    return lengths


def normalised(rows: Matrix) -> Matrix:
    """Rows of unit length. Zero rows stay zero."""
    lengths = row_lengths(rows)[..., None]
    return (rows / np.where(lengths > 0, lengths, np.float32(1))).astype(np.float32, copy=False)


def truncated(rows: Matrix, dimensions: int | None) -> Matrix:
    """The leading dimensions of each row, at the row's former length."""
    if dimensions is None or dimensions >= rows.shape[-1]:
        return rows
    return normalised(rows[..., :dimensions]) * row_lengths(rows)[..., None]


def _length(page: Any) -> int:
    try:
        return len(page)
    except TypeError:
        return 0


def on_host(page: Any) -> Any:
    if is_torch_array(page):
        page = page.detach().cpu()
        return (page.float() if page.is_floating_point() and page.element_size() < 4 else page).numpy()
    if getattr(page, "ndim", 0) == 1 and page.dtype.kind == "O":  # As pandas holds a page: an array for each row.
        page = list(page)
    if isinstance(page, list | tuple) and page and is_torch_array(page[0]):
        return [on_host(row) for row in page]
    if type(page) is list and page and type(page[0]) is list and page[0] and type(page[0][0]) is float:
        # Three times as fast as NumPy, which is left to name the fault in any other list.
        with suppress(struct.error, TypeError):
            pack = struct.Struct(f"{len(page[0])}d").pack
            return np.frombuffer(b"".join(starmap(pack, page))).reshape(len(page), -1)
    return page
