"""Build, save and load a calibration."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, get_args

import numpy as np

from magic_vdb.calibration import file, signatures
from magic_vdb.calibration.tokens import PoolRule, choose_tokens
from magic_vdb.compression import Compressor
from magic_vdb.compression.method import QueryTokens
from magic_vdb.errors import CalibrationError, SettingsError
from magic_vdb.evaluation import maxsim, ndcg, top
from magic_vdb.pages import Matrix, clean, normalised

MIN_QUERIES = 20
_METHODS = ("fit", "magic", "ward")
_PLURALS = {"query": "queries", "page": "pages"}
_HELD_OUT = 200
_QUERY_VALUES = 2**24
_PAGE_VALUES = 2**23
_MAX_PAGES = 200
_MAX_FILE_BYTES = 2**28


@dataclass(frozen=True, eq=False)
class Calibration:
    """A sample of one model's query tokens, and the method that did best with them."""

    tokens: QueryTokens = field(repr=False)
    model: str | None = None
    method: str = "fit"
    scores: Mapping[str, float] = field(default_factory=dict, repr=False)
    """For each method, from 0 to 1, how well it kept exact search's order on queries that were set aside."""
    query_signatures: Matrix = field(default_factory=lambda: signatures.of([]), repr=False)
    """Of the queries that it was built from."""

    @property
    def dim(self) -> int:
        return int(self.tokens.pool.shape[1])

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the tokens and the model's name."""
        return file.fingerprint(self.tokens, self.model)

    def used(self, queries: Sequence[Matrix]) -> list[int]:
        """The positions of the queries that it was built from, even if they were encoded again on other hardware."""
        return signatures.among(signatures.of(queries), self.query_signatures)

    def named(self, model: str | None) -> Self:
        return replace(self, model=model)

    @classmethod
    def build(
        cls,
        queries: Iterable[Any],
        pages: Iterable[Any],
        *,
        model: str | None = None,
        pool: PoolRule = "diverse",
        seed: int = 0,
    ) -> Self:
        """Choose query tokens, and measure each method with them. Large inputs are sampled.

        Args:
            queries: At least 20 encoded queries, each (tokens, dim). Keep test queries out of them.
            pages: At least 2 encoded pages, each (patches, dim). A hundred or more make the measurement steadier.
            model: The encoder's name. A collection refuses writes from a calibration of another model.
            pool: How `magic` picks its pool. "activation" and "random" are the paper's ablations.
            seed: For the sampling.
        """
        if pool not in get_args(PoolRule):
            raise SettingsError(f"pool must be one of {get_args(PoolRule)}, got {pool!r}")
        rng = np.random.default_rng(seed)
        asked = _draw(queries, "query", MIN_QUERIES, 4096, _QUERY_VALUES, rng)
        dim = asked[0].shape[1]
        sample = _draw(pages, "page", 2, _MAX_PAGES, _PAGE_VALUES, rng, dim)

        held = min(_HELD_OUT, len(asked) // 4)
        trial = cls(choose_tokens(asked[held:], sample, pool, rng))
        kept = order_kept(asked[:held], sample, [Compressor(trial, method=method) for method in _METHODS])
        scores = {method: float(each.mean()) for method, each in zip(_METHODS, kept, strict=True)}
        best = max(scores, key=scores.__getitem__)
        return cls(choose_tokens(asked, sample, pool, rng), model, best, scores, signatures.of(asked))

    def to_bytes(self) -> bytes:
        fields = {name: getattr(self, name) for name in ("model", "dim", "method", "scores", "fingerprint")}
        return file.encode(file.Header(**fields), self.tokens, self.query_signatures)

    @classmethod
    def from_bytes(cls, data: bytes, source: str = "the calibration") -> Self:
        header, tokens, used = file.decode(data, source)
        return cls(tokens, header.model, header.method, header.scores, used)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file. A failed write leaves an earlier file whole."""
        draft = Path(f"{os.fspath(path)}.{os.getpid()}.part")
        try:
            draft.write_bytes(self.to_bytes())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Raises `CalibrationError` for a file that is truncated, damaged, foreign or from a newer release."""
        if (size := Path(path).stat().st_size) > _MAX_FILE_BYTES:
            raise CalibrationError(f"{path} is not a magic-vdb calibration: at {size:,} bytes it is too large")
        return cls.from_bytes(Path(path).read_bytes(), os.fspath(path))


def _draw(
    items: Iterable[Any],
    kind: str,
    least: int,
    most: int,
    values: int,
    rng: np.random.Generator,
    dim: int | None = None,
) -> list[Matrix]:
    """A random sample of clean matrices, which stops at `most` of them or at `values` numbers."""
    listed = items if isinstance(items, Sequence) else list(items)
    if len(listed) < least:
        raise CalibrationError(f"a calibration needs at least {least} {_PLURALS[kind]}, got {len(listed)}")
    drawn: list[Matrix] = []
    for index in rng.permutation(len(listed))[:most].tolist():
        drawn.append(clean(listed[index], f"{kind} {index}", dim))
        dim = drawn[0].shape[1]
        values -= drawn[-1].size
        if values <= 0 and len(drawn) >= least:
            break
    return drawn


def order_kept(queries: Sequence[Matrix], pages: Sequence[Matrix], compressors: Sequence[Compressor]) -> np.ndarray:
    """(compressors, queries) nDCG@10 on the facets, where exact search's page at rank r has the gain 1 / r."""
    queries = [normalised(query) for query in queries]
    gains = [{page: 1 / rank for rank, page in enumerate(best, 1)} for best in top(maxsim(queries, pages), 10)]
    rankings = (top(maxsim(queries, compressor.compress(pages)), 10) for compressor in compressors)
    return np.array([[ndcg(*pair, k=10) for pair in zip(ranked, gains, strict=True)] for ranked in rankings])
