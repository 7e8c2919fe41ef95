"""A BEIR folder, encoded once and cached."""

import csv
import hashlib
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from magic_vdb import Calibration
from magic_vdb.encoders import SentenceTransformersEncoder
from magic_vdb.pages import Matrix

MODEL = "colbert-ir/colbertv2.0"
CACHE = Path.home() / ".cache" / "magic-vdb"


@dataclass(frozen=True)
class Split:
    queries: list[Matrix]
    gains: list[dict[int, int]]
    """For each query, the labels of pages, by their position in the corpus."""


@dataclass(frozen=True)
class Dataset:
    pages: list[Matrix]
    train: Split
    test: Split

    def calibrate(self) -> Calibration:
        return Calibration.build(self.train.queries, self.pages, model=MODEL)


def load(folder: Path) -> Dataset:
    pages, queries = _encoded(folder / "corpus.jsonl"), _encoded(folder / "queries.jsonl")
    position = {page: index for index, page in enumerate(pages)}

    def split(name: str) -> Split:
        gains: dict[str, dict[int, int]] = defaultdict(dict)
        with (folder / "qrels" / f"{name}.tsv").open(encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file, delimiter="\t"):
                gains[row["query-id"]][position[row["corpus-id"]]] = int(row["score"])
        return Split([queries[query] for query in gains], list(gains.values()))

    return Dataset(list(pages.values()), split("train"), split("test"))


def cache_path(path: Path) -> Path:
    return CACHE / f"{hashlib.sha256(MODEL.encode() + path.read_bytes()).hexdigest()[:24]}.safetensors"


def _encoded(path: Path) -> dict[str, Matrix]:
    records = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    if not (cached := cache_path(path)).exists():
        encoder = SentenceTransformersEncoder(MODEL)
        encode = encoder.encode_queries if path.stem == "queries" else encoder.encode_pages
        matrices = encode([f"{record.get('title', '')} {record['text']}".strip() for record in records])
        CACHE.mkdir(parents=True, exist_ok=True)
        save_file({"rows": np.concatenate(matrices), "lengths": np.array([len(rows) for rows in matrices])}, cached)
    stored = load_file(cached)
    matrices = np.split(stored["rows"], np.cumsum(stored["lengths"])[:-1])
    return dict(zip((str(record["_id"]) for record in records), matrices, strict=True))
