"""Group pages into batches, and run a method on them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from pydantic import Field

from magic_vdb.compression import cores
from magic_vdb.compression.batch import Batch, Part, padded_shape, placed, to_host
from magic_vdb.compression.method import Method
from magic_vdb.errors import SettingsError, needs_extra
from magic_vdb.pages import Matrix
from magic_vdb.settings import Settings

_CPU_BATCH_VALUES = 2**19
_GPU_BATCH_VALUES = 2**24
_GPU_FEEDERS = 2


class Hardware(Settings):
    device: str | None
    workers: int | None = Field(ge=1)

    @property
    def threads(self) -> int:
        return self.workers or cores.available()

    def checked(self) -> Self:
        if self.device is not None:
            with needs_extra("torch"):
                import torch
            try:
                torch.empty(0, device=self.device)
            except (RuntimeError, AssertionError) as error:
                raise SettingsError(f"device {self.device!r} is not usable: {error}") from error
        return self

    def sent(self, studied: Any) -> Any:
        """A named tuple of arrays, on this device."""
        return studied._make(placed(array, self.device) for array in studied)

    def compress(self, method: Method, studied: Any, pages: Sequence[Part]) -> list[Matrix]:
        split = [page.runs() for page in pages]
        done = iter(self._compress_runs(method, studied, [run for runs in split for run in runs]))
        joined = [np.concatenate([next(done) for _ in runs]) for runs in split]
        return [
            rows if len(rows) == page.facets else self.compress(method, studied, [Part(rows, page.facets)])[0]
            for rows, page in zip(joined, pages, strict=True)
        ]

    def _compress_runs(self, method: Method, studied: Any, parts: Sequence[Part]) -> list[Matrix]:
        by_shape: dict[tuple[int, int], list[int]] = defaultdict(list)
        for index, part in enumerate(parts):
            if part.facets < len(part.rows):
                by_shape[padded_shape(part)].append(index)

        # On a GPU, one thread fills a batch while another's is being compressed.
        workers = {None: self.threads, "cpu": 1}.get(self.device, self.workers or _GPU_FEEDERS)
        values = _CPU_BATCH_VALUES if self.device in (None, "cpu") else _GPU_BATCH_VALUES
        jobs = []
        for (rows, slots), indices in sorted(by_shape.items(), reverse=True):
            # Beside a short page, the calibration's tokens take most of the memory.
            cost = max(rows, 512) * max(slots, parts[0].rows.shape[1])
            size = max(1, min(values // cost, -(-len(indices) // workers)))
            jobs += [indices[start : start + size] for start in range(0, len(indices), size)]

        results = [part.rows for part in parts]

        def run(indices: list[int]) -> None:
            padded = to_host(method.compress(Batch.pad([parts[index] for index in indices], self.device), studied))
            for index, facets in zip(indices, padded, strict=True):
                results[index] = facets[: parts[index].facets]

        cores.spread(run, jobs, workers)
        return results
