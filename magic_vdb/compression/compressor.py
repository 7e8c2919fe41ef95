"""The entry class: pages in, facets out."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from magic_vdb.compression import cores
from magic_vdb.compression.batch import Batch, to_host
from magic_vdb.compression.budget import Budget
from magic_vdb.compression.fit import Fit
from magic_vdb.compression.magic import Magic
from magic_vdb.compression.method import Method, QueryTokens
from magic_vdb.compression.ward import Ward
from magic_vdb.errors import SettingsError, needs_extra
from magic_vdb.pages import Matrix, clean
from magic_vdb.settings import Settings

if TYPE_CHECKING:
    from magic_vdb.calibration import Calibration

DEFAULT_KEEP = 0.1
PART_ROWS = 4096
"""A longer page is compressed in parts, which keeps memory flat and time linear."""

_ROW_STEP = 16
_CPU_BATCH_VALUES = 2**19
_GPU_BATCH_VALUES = 2**24
_NO_TOKENS = QueryTokens._make(np.empty((0, 0), np.float32) for _ in QueryTokens._fields)


class CompressorSettings(Budget):
    """Everything but the calibration that decides a page's facets."""

    method: Annotated[Fit | Magic | Ward, Field(discriminator="name")]


class _Hardware(Settings):
    device: str | None
    workers: int | None = Field(ge=1)


class _Part(NamedTuple):
    rows: Matrix
    facets: int


class Compressor:
    """Turns each page of N patches into K facets. It holds no state, so threads can share it and it pickles.

    Args:
        calibration: What queries look like. `fit` and `magic` need one.
        keep: The share of a page's patches to keep, so that K = ceil(keep * N). The default is 0.1.
        facets: A fixed K, in place of `keep`. A page with no more patches than that is kept whole.
        method: "fit", "magic" or "ward", or one with settings, such as `Magic(readout=False)`. The default is the
            method that the calibration measured as best, and "ward" without a calibration.
        device: A torch device, such as "cuda". The default is NumPy.
        workers: Threads to use with NumPy. The default is one for each core.
    """

    def __init__(
        self,
        calibration: "Calibration | None" = None,
        *,
        keep: float | None = None,
        facets: int | None = None,
        method: str | Method | None = None,
        device: str | None = None,
        workers: int | None = None,
    ) -> None:
        if calibration is not None and not isinstance(getattr(calibration, "tokens", None), QueryTokens):
            raise SettingsError(f"calibration must come from Calibration.build or .load, got {calibration!r:.80}")
        method = method or (calibration.method if calibration else "ward")
        self.calibration = calibration
        self.settings = CompressorSettings(
            keep=DEFAULT_KEEP if keep is None and facets is None else keep,
            facets=facets,
            method={"name": method} if isinstance(method, str) else method,  # type: ignore[arg-type]
        )
        if self.settings.method.calibrated and calibration is None:
            raise SettingsError(f"method {self.method!r} needs a calibration: see Calibration.build, or use 'ward'")
        hardware = _Hardware(device=None if device is None else str(device), workers=workers)
        self.device, self.workers = hardware.device, hardware.workers
        if self.device is not None:
            _check_device(self.device)

    @property
    def method(self) -> str:
        return self.settings.method.name

    def __repr__(self) -> str:
        budget = f"facets={self.settings.facets}" if self.settings.facets else f"keep={self.settings.keep}"
        return f"Compressor({self.calibration!r}, {budget}, method={self.method!r})"

    def compress(self, pages: Iterable[Any]) -> list[Matrix]:
        """One (K, dim) float32 array for each (N, dim) page. All-zero rows are padding and do not count.

        Raises:
            PageError: A page is unusable. It is named by its position.
        """
        dim = self.calibration.dim if self.calibration else None
        cleaned = []
        for index, page in enumerate(pages):
            cleaned.append(clean(page, f"page {index}", dim))
            dim = cleaned[0].shape[1]
        return self._compress([_Part(page, self.settings.count(len(page))) for page in cleaned])

    def _compress(self, pages: list[_Part]) -> list[Matrix]:
        split = [_split(page) for page in pages]
        done = iter(self._compress_parts([part for parts in split for part in parts]))
        joined = [np.concatenate([next(done) for _ in parts]) for parts in split]
        return [
            rows if len(rows) == page.facets else self._compress([_Part(rows, page.facets)])[0]
            for rows, page in zip(joined, pages, strict=True)
        ]

    def _compress_parts(self, parts: list[_Part]) -> list[Matrix]:
        # A part's padded shape depends on that part alone, so its neighbours cannot change even its rounding.
        by_shape: dict[tuple[int, int], list[int]] = defaultdict(list)
        for index, part in enumerate(parts):
            if part.facets < len(part.rows):
                rows = -(-len(part.rows) // _ROW_STEP) * _ROW_STEP
                by_shape[rows, max(part.facets, self.settings.count(rows))].append(index)

        workers = 1 if self.device else self.workers or cores.available()
        values = _CPU_BATCH_VALUES if self.device in (None, "cpu") else _GPU_BATCH_VALUES
        jobs = []
        for (rows, slots), indices in sorted(by_shape.items(), reverse=True):
            # A short page costs as much memory as the calibration's tokens do.
            cost = max(rows, 1024) * max(slots, parts[0].rows.shape[1])
            size = max(1, min(values // cost, -(-len(indices) // workers)))
            jobs += [(indices[start : start + size], rows, slots) for start in range(0, len(indices), size)]

        results = [part.rows for part in parts]
        tokens = self.calibration.tokens if self.calibration else _NO_TOKENS

        def run(job: tuple[list[int], int, int]) -> None:
            indices, rows, slots = job
            counts = [parts[index].facets for index in indices]
            batch = Batch.pad([parts[index].rows for index in indices], counts, rows, slots, self.device)
            padded = to_host(self.settings.method.compress(batch, tokens))
            for index, facets, count in zip(indices, padded, counts, strict=True):
                results[index] = facets[:count]

        cores.spread(run, jobs, workers)
        return results


def _split(page: _Part) -> list[_Part]:
    """Equal runs of at most PART_ROWS patches that share the page's budget.

    With fewer facets than runs, each run gets the whole budget, and the caller merges what comes out.
    """
    runs = -(-len(page.rows) // PART_ROWS)
    return [
        _Part(rows, page.facets if page.facets < runs else len(range(run, page.facets, runs)))
        for run, rows in enumerate(np.array_split(page.rows, runs))
    ]


def _check_device(device: str) -> None:
    with needs_extra("torch"):
        import torch
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise SettingsError(f"device {device!r} is not usable: {error}") from error
