"""A BEIR folder, encoded once and cached."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from magic_vdb import Calibration
from magic_vdb.assessment import trial
from magic_vdb.encoders.model import Model
from magic_vdb.evaluation import maxsim, ndcg, top
from magic_vdb.pages import Matrix

MODEL = "colbert-ir/colbertv2.0"


@dataclass(frozen=True)
class Split:
    queries: list[Matrix]
    gains: list[dict[int, float]]
    """For each query, the labels of pages, by their position in the corpus."""


@dataclass(frozen=True)
class Dataset:
    pages: list[Matrix]
    train: Split
    test: Split

    @cached_property
    def calibration(self) -> Calibration:
        return Calibration.build(self.train.queries, self.pages, model=MODEL)

    def ndcg(self, rankings: Iterable[Sequence[int]]) -> float:
        """nDCG@5 on the test queries, from 0 to 100."""
        return 100 * statistics.mean(ndcg(*pair, k=5) for pair in zip(rankings, self.test.gains, strict=True))

    def score(self, pages: Sequence[Matrix]) -> float:
        """By exhaustive MaxSim over these, in place of the pages."""
        return self.ndcg(top(maxsim(self.test.queries, pages), 5))


@cache
def load(folder: Path) -> Dataset:
    trials = [trial.labelled(folder, Model(MODEL), split) for split in ("train", "test")]
    return Dataset(trials[0].pages, *(Split([query.vectors for query in one.queries], one.gains) for one in trials))
