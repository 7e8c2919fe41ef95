"""A page together with what its model knows of it, and how that travels in a payload."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from magic_vdb.errors import PageError
from magic_vdb.pages import as_matrix, on_host, row_lengths

HINTS_KEY = "magic_hints"


@dataclass(frozen=True, eq=False)
class EncodedPage:
    """A page's vectors with the hints that some methods need. A compressor takes it in place of the bare vectors."""

    vectors: Any
    grid: Any = None
    """Which row each patch of the image has: a (height, width) array of row numbers.

    For patches that come row by row, give `(height, width)`, or `(height, width, first)` after `first` other tokens.
    """
    attention: Any = None
    """(rows,) the last layer's attention from the final token to each row, averaged over heads."""
    protected: Any = None
    """Boxes that are never pruned, each `(left, top, right, bottom)` as shares of the page."""
    coverage: Any = None
    """`(text, figures)`: the share of the page that each covers."""

    def __len__(self) -> int:
        return len(self.vectors)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(on_host(self.vectors), dtype, copy=copy)

    def payload(self) -> dict[str, Any]:
        """The hints as JSON. Add them to the page's payload, or to its first Milvus row, and a hook finds them."""
        hints = {name: np.asarray(on_host(hint)) for name in _HINTS if (hint := getattr(self, name)) is not None}
        if (grid := hints.get("grid")) is not None and grid.ndim == 2 and (np.diff(grid.ravel()) == 1).all():
            skipped = int((row_lengths(as_matrix(self.vectors, "the page"))[: grid.flat[0]] > 0).sum())
            hints["grid"] = np.array([*grid.shape, skipped])
        listed = {name: hint.tolist() for name, hint in hints.items()}
        if "attention" in listed:  # Milvus holds 64 kB of JSON in a row.
            listed["attention"] = [float(f"{value:.6g}") for value in hints["attention"].flat]
        return {HINTS_KEY: listed} if listed else {}

    @classmethod
    def of(cls, vectors: Any, payload: Mapping[str, Any], subject: str = "the page") -> Self:
        hints = payload.get(HINTS_KEY) or {}
        if not isinstance(hints, Mapping) or not set(hints) <= set(_HINTS):
            raise PageError(subject, f"has {hints!r:.60} under {HINTS_KEY!r}, which takes the keys {_HINTS}")
        return cls(vectors, **hints)

    def cleaned(self, subject: str, dim: int | None, needs: Iterable[str]) -> Self:
        """With every part checked and made an array, and the padding dropped from each."""
        rows = as_matrix(self.vectors, subject, dim)
        if missing := [name for name in needs if getattr(self, name) is None]:
            raise PageError(
                subject,
                f"has no {' or '.join(missing)}, which this method needs. Give a compressor EncodedPage(vectors, "
                f"{missing[0]}=...), and a hook that page's .payload() in the payload",
            )
        real = row_lengths(rows) > 0
        hints = {}
        for name, read in zip(_HINTS, (_grid, _attention, _protected, _coverage), strict=True):
            try:
                given = getattr(self, name)
                hints[name] = None if given is None else read(np.asarray(on_host(given), np.float64), real)
            except (ValueError, TypeError) as error:
                raise PageError(subject, f"has an unusable {name}: {error}") from None
        if hints["grid"] is None and hints["protected"] is not None and len(hints["protected"]):
            raise PageError(subject, "has protected boxes, but no grid to find their patches by")
        return replace(self, vectors=rows[real], **hints)


_HINTS = [field.name for field in fields(EncodedPage)][1:]


def _grid(grid: np.ndarray, real: np.ndarray) -> np.ndarray:
    _require(grid.size > 0 and ((grid >= 0) & (grid == grid.round()) & (grid <= len(real))).all(), "its numbers", real)
    grid = grid.astype(np.int64)
    if grid.shape in ((2,), (3,)):
        height, width, first = [*grid.tolist(), 0][:3]
        _require(0 < height * width <= real.sum() - first, f"{height} x {width} patches after {first} tokens", real)
        return np.arange(first, first + height * width).reshape(height, width)
    if grid.ndim != 2:
        raise ValueError(f"it must be (height, width), (height, width, first) or 2-D row numbers, got {grid.shape}")
    _require(grid.max() < len(real) and real[grid].all() and len(np.unique(grid)) == grid.size, "its numbers", real)
    return np.asarray((np.cumsum(real) - 1)[grid])


def _attention(attention: np.ndarray, real: np.ndarray) -> np.ndarray:
    _require(attention.shape in (real.shape, (real.sum(),)), f"values of the shape {attention.shape}", real)
    if not np.isfinite(attention).all():
        raise ValueError("it holds NaN or infinity")
    return attention[real] if attention.shape == real.shape else attention


def _protected(boxes: np.ndarray, _: np.ndarray) -> np.ndarray:
    boxes = boxes if boxes.size else boxes.reshape(0, 4)
    if boxes.shape[1:] != (4,) or not (_are_shares(boxes) and (boxes[:, :2] < boxes[:, 2:]).all()):
        raise ValueError("it must be a list of (left, top, right, bottom), each from 0 to 1")
    return boxes


def _coverage(shares: np.ndarray, _: np.ndarray) -> np.ndarray:
    if shares.shape != (2,) or not _are_shares(shares):
        raise ValueError("it must be (text, figures), each from 0 to 1")
    return shares


def _are_shares(values: np.ndarray) -> bool:
    return bool(((values >= 0) & (values <= 1)).all())


def _require(fits: Any, what: str, real: Sequence[bool] | np.ndarray) -> None:
    if not fits:
        raise ValueError(f"{what} do not fit the page's {np.sum(real):,} rows")
