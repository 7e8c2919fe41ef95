"""A BEIR folder, encoded once and cached."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from magic_vdb import Calibration
from magic_vdb.encoders.model import Model
from magic_vdb.evaluation import trial
from magic_vdb.pages import Matrix, normalised
from magic_vdb.scoring import maxsim, ndcg, top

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

    def first(self, pages: int | None) -> "Dataset":
        return Dataset(self.pages[:pages], self.train, self.test)

    def among(self, positions: Iterable[int]) -> "Dataset":
        """Some of the pages, with the test queries whose relevant pages are all there."""
        moved = {int(old): new for new, old in enumerate(positions)}
        kept = [at for at, gains in enumerate(self.test.gains) if gains.keys() <= moved.keys()]
        gains = [{moved[page]: gain for page, gain in self.test.gains[at].items()} for at in kept]
        return Dataset(
            [self.pages[at] for at in moved], self.train, Split([self.test.queries[at] for at in kept], gains)
        )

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


def with_gap(data: Dataset) -> Dataset:
    """As in a visual model: each side has its own offset, patches are noisy, and half of them are background."""
    rng = np.random.default_rng(1)

    def noise(rows: int) -> Matrix:
        return normalised(rng.standard_normal((rows, data.pages[0].shape[1]), np.float32))

    asking, showing, background = noise(3)

    def shown(page: Matrix) -> Matrix:
        rows = normalised(np.concatenate([page + 0.4 * noise(len(page)), background + 0.15 * noise(len(page))]))
        return rng.permutation(normalised(rows + 0.7 * showing))

    splits = (
        Split([normalised(query + 0.7 * asking) for query in split.queries], split.gains)
        for split in (data.train, data.test)
    )
    return Dataset(list(map(shown, data.pages)), *splits)


def on_one_subject(data: Dataset, pages: int) -> Dataset:
    """The pages that are nearest to the first one, by their mean vectors."""
    means = np.stack([page.mean(0) for page in data.pages])
    means = normalised(means - means.mean(0))
    return data.among(np.argsort(-means @ means[0])[:pages])


def with_long_pages(data: Dataset) -> Dataset:
    """The first third of the pages as they are, and the rest joined end to end into pages of 1,030 vectors."""
    short = data.pages[: len(data.pages) // 3]
    rows = np.concatenate(data.pages[len(short) :])
    return Dataset([*short, *rows[: len(rows) // 1030 * 1030].reshape(-1, 1030, rows.shape[1])], data.train, data.test)
