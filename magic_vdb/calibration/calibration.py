"""Build, save and load a calibration."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, get_args

import numpy as np

from magic_vdb.calibration import file, signatures
from magic_vdb.calibration.file import Reach
from magic_vdb.calibration.learning import FEWEST_PAGES, learn_summary
from magic_vdb.calibration.made_up import made_up_queries
from magic_vdb.calibration.tokens import PoolRule, choose_tokens
from magic_vdb.compression import Compressor, Fit
from magic_vdb.compression.compressor import DEFAULT_KEEP
from magic_vdb.compression.method import Method, QueryTokens
from magic_vdb.compression.summary import LearnedSummary, PlainSummary
from magic_vdb.errors import CalibrationError, SettingsError
from magic_vdb.pages import Matrix, clean, normalised
from magic_vdb.scoring import maxsim, ndcg, top

MIN_QUERIES = 20
_METHODS = ("fit", "magic", "ward")
_PLURALS = {"query": "queries", "page": "pages"}
_HELD_OUT = 200
_QUERY_VALUES = 2**24
PAGE_VALUES = 2**25
MAX_PAGES = 2000
"""The sample stops at either of these."""
_MADE_UP_QUERIES = 600
_MADE_UP_MARGIN = 2
"""Real queries may need so many times the depths that made-up ones do."""
_FIT_FROM_PAGES = Fit(lift=0)
"""Made-up tokens cannot tell how well a real one matches its patch, so no target is lifted."""
_MOST_LEAN = 0.65
"""The length of the mean patch, above which queries probably lie elsewhere, as in a visual model."""
_CLEAR_LEAD = 3
"""In standard errors. On a few pages or queries, a worse method often leads by chance."""
_RECALL = 0.99
_TIGHTER = 5
_MAX_FILE_BYTES = 2**28


@dataclass(frozen=True, eq=False)
class Calibration:
    """A sample of one model's query tokens, the method that did best with them, and the summary learned from them."""

    tokens: QueryTokens = field(repr=False)
    model: str | None = None
    """The encoder's name."""
    method: str = "fit"
    """The one that a compressor uses by default."""
    scores: Mapping[str, float] = field(default_factory=dict, repr=False)
    """For each method, from 0 to 1, how well it kept exact search's order on queries that were set aside."""
    query_signatures: Matrix = field(default_factory=lambda: signatures.of([]), repr=False)
    """A few numbers for each query that it was built from, by which `used` knows them."""
    summary: LearnedSummary | None = field(default=None, repr=False)
    """None if there were too few sample pages, or the file is from before summaries."""
    reach: Reach | None = field(default=None, repr=False)

    @property
    def dim(self) -> int:
        return int(self.tokens.pool.shape[1])

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the tokens and the model's name."""
        return file.fingerprint(self.tokens, self.model)

    @cached_property
    def key(self) -> str:
        """A digest of the summary too. A collection stores it under this."""
        return file.key(self.fingerprint, self.summary)

    def used(self, queries: Sequence[Matrix]) -> list[int]:
        """The positions of the queries that it was built from, even if they were encoded again on other hardware."""
        return signatures.among(signatures.of(queries), self.query_signatures)

    def chosen(self, method: str | Method | None) -> str | Method:
        """The method that a compressor is to use when it is given this one, or none."""
        method, is_from_pages = method or self.method, self.reach is not None and not len(self.query_signatures)
        return _FIT_FROM_PAGES if is_from_pages and method == "fit" else method

    def query_summary(self, query: Any) -> Matrix:
        """The one vector with which a (tokens, dim) query searches the summaries that this calibration makes."""
        return (self.summary or PlainSummary(None)).of_query(clean(query, "the query", self.dim))

    def named(self, model: str | None) -> Self:
        return replace(self, model=model)

    @classmethod
    def build(
        cls,
        queries: Iterable[Any] | None,
        pages: Iterable[Any],
        *,
        model: str | None = None,
        pool: PoolRule = "diverse",
        seed: int = 0,
    ) -> Self:
        """Choose query tokens, learn the summary, and measure each method. Large inputs are sampled.

        Args:
            queries: At least 20 encoded queries, each (tokens, dim). Keep test queries out of them. With None,
                some are made from the pages, and the method is `fit` unless all patches lean one way.
            pages: At least 2 encoded pages, each (patches, dim). The summary needs 32, and gains up to 2,000.
            model: The encoder's name. A collection refuses writes from a calibration of another model.
            pool: How `magic` picks its pool. "activation" and "random" are the paper's ablations.
            seed: For the sampling.
        """
        if pool not in get_args(PoolRule):
            raise SettingsError(f"pool must be one of {get_args(PoolRule)}, got {pool!r}")
        rng = np.random.default_rng(seed)
        real = [] if queries is None else _draw(queries, "query", MIN_QUERIES, 4096, _QUERY_VALUES, rng)
        sample = _draw(pages, "page", 2, MAX_PAGES, PAGE_VALUES, rng, real[0].shape[1] if real else None)
        asked = real or made_up_queries(sample, _MADE_UP_QUERIES, rng)

        held = min(_HELD_OUT, len(asked) // 4)
        trial = cls(choose_tokens(asked[held:], sample, pool, rng))
        summary = _learned(np.concatenate(asked[held:]), trial.tokens, sample, rng)
        methods: dict[str, str | Method] = {name: name for name in _METHODS} | (
            {} if real else {"fit": _FIT_FROM_PAGES}
        )
        facets = {name: Compressor(trial, method=method).compress(sample) for name, method in methods.items()}
        tested = [normalised(query) for query in asked[:held]]
        exact, scores = top(maxsim(tested, sample), 10), {name: maxsim(tested, made) for name, made in facets.items()}
        kept = {method: _order_kept(exact, each) for method, each in scores.items()}
        # Made-up queries always favour `fit`, and stand in for real ones only where those lie near the patches.
        best = _winner(kept) if real else "fit" if _lean(sample) < _MOST_LEAN else "ward"

        used = summary or PlainSummary(None)
        summaries = used.of_pages(sample, facets[best], fitted=best == "fit")
        tight = maxsim(tested, Compressor(trial, method=methods[best], keep=DEFAULT_KEEP / _TIGHTER).compress(sample))
        margin = 1 if real else _MADE_UP_MARGIN
        reach = Reach(
            pages=len(sample),
            summary=margin * _depth(exact, np.stack([used.of_query(query) for query in tested]) @ summaries.T),
            facets={method: margin * _depth(exact, each) for method, each in scores.items()},
            budget_slope=max(0, math.log(_depth(exact, tight) / _depth(exact, scores[best]), _TIGHTER)),
        )
        means = {method: float(each.mean()) for method, each in kept.items()}
        return cls(choose_tokens(asked, sample, pool, rng), model, best, means, signatures.of(real), summary, reach)

    def with_summary(self, pages: Iterable[Any]) -> Self:
        """For a calibration that has no summary: the same, with one that is learned from its tokens and these pages."""
        rng = np.random.default_rng(0)
        sample = _draw(pages, "page", 1, MAX_PAGES, PAGE_VALUES, rng, self.dim)
        summary = _learned(self.tokens.centres, self.tokens, sample, rng)
        return replace(self, summary=summary, reach=None) if summary else self

    def to_bytes(self) -> bytes:
        fields = {
            name: getattr(self, name) for name in ("model", "dim", "method", "scores", "fingerprint", "key", "reach")
        }
        return file.encode(file.Header(**fields), self.tokens, self.query_signatures, self.summary)

    @classmethod
    def from_bytes(cls, data: bytes, source: str = "the calibration") -> Self:
        header, tokens, used, summary = file.decode(data, source)
        return cls(tokens, header.model, header.method, header.scores, used, summary, header.reach)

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
        """Read what `save` wrote. Raises `CalibrationError` for a file that is damaged, foreign or too new."""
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


def _winner(kept: dict[str, np.ndarray]) -> str:
    """`fit`, unless another method's (queries,) scores are clearly better."""
    best = max(kept, key=lambda method: kept[method].mean())
    lead = kept[best] - kept["fit"]
    return best if lead.mean() > _CLEAR_LEAD * lead.std(ddof=1) / math.sqrt(len(lead)) else "fit"


def _lean(pages: Sequence[Matrix]) -> float:
    return float(np.linalg.norm(np.mean([normalised(page).mean(0) for page in pages], axis=0)))


def order_kept(queries: Sequence[Matrix], pages: Sequence[Matrix], compressors: Sequence[Compressor]) -> np.ndarray:
    """(compressors, queries) how well each one's facets keep exact search's order, from 0 to 1."""
    queries = [normalised(query) for query in queries]
    exact = top(maxsim(queries, pages), 10)
    return np.array([_order_kept(exact, maxsim(queries, compressor.compress(pages))) for compressor in compressors])


def _order_kept(exact: list[list[int]], scores: Matrix) -> np.ndarray:
    """(queries,) nDCG@10, where exact search's page at rank r has the gain 1 / r."""
    gains = ({page: 1 / rank for rank, page in enumerate(best, 1)} for best in exact)
    return np.array([ndcg(*pair, k=10) for pair in zip(top(scores, 10), gains, strict=True)])


def _depth(exact: list[list[int]], scores: Matrix) -> int:
    """How far down the ranking by (queries, pages) scores nearly all of exact search's hits lie."""
    ranks = np.take_along_axis(np.argsort(np.argsort(-scores, axis=1), axis=1), np.array(exact), axis=1)
    return 1 + int(np.quantile(ranks, _RECALL))


def _learned(asked: Matrix, known: QueryTokens, pages: list[Matrix], rng: np.random.Generator) -> LearnedSummary | None:
    return learn_summary(asked, known, pages, rng) if len(pages) >= FEWEST_PAGES else None
