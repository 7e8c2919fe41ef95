"""A BEIR folder, encoded once and cached."""

from dataclasses import dataclass
from pathlib import Path

from magic_vdb import Calibration
from magic_vdb.assessment import trial
from magic_vdb.encoders.model import Model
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

    def calibrate(self) -> Calibration:
        return Calibration.build(self.train.queries, self.pages, model=MODEL)


def load(folder: Path) -> Dataset:
    trials = [trial.labelled(folder, Model(MODEL), split) for split in ("train", "test")]
    return Dataset(trials[0].pages, *(Split([query.vectors for query in one.queries], one.gains) for one in trials))
