"""`magic-vdb demo`: the same pages and queries on Qdrant's engine, searched exactly, by Qdrant's recipe and by us."""

import random
import statistics
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from rich.console import Console
from rich.table import Table

from magic_vdb.calibration import Calibration
from magic_vdb.calibration.calibration import MIN_QUERIES
from magic_vdb.cli import texts
from magic_vdb.compression import Compressor
from magic_vdb.connector.database import Database, open_database
from magic_vdb.connector.options import HookOptions
from magic_vdb.connector.page import Page
from magic_vdb.connector.sampling import as_collection
from magic_vdb.encoders.model import Model
from magic_vdb.errors import SettingsError
from magic_vdb.formats.manifest import VectorField
from magic_vdb.pages import Matrix
from magic_vdb.progress import Progress
from magic_vdb.scoring import share_as_good
from magic_vdb.search.stages import EXACT, HITS, Stages

_FIELD = "page"
_PASSAGES_A_PAGE, _PAGES_A_PASSAGE = 4, 8
"""Each page joins so many passages, and there are at most so many times as many pages as passages."""
_CALIBRATION_PAGES, _CALIBRATION_QUERIES, _TEST_QUERIES = 1000, 160, 40
_RECIPE_RUNS, _RECIPE_DEPTHS = 32, (25, 50, 100, 200, 400, 800)
_PAGES_A_WRITE = 250


@dataclass(frozen=True)
class Row:
    setup: str
    stages: str
    latency_ms: float
    """The median."""
    agreement: float
    """Its recall: the mean share of exact search's best 10 pages that it found."""
    scanned_bytes: int
    """That one search reads, in all of its stages, if it scans every summary."""
    memory_bytes: int
    """Of the vectors that every search goes through. Originals that are only rescored stay on disk."""
    stored_bytes: int


@dataclass(frozen=True)
class Report:
    model: str
    method: str
    keep: float
    passages: int
    pages: int
    queries: int
    rows: list[Row]


def run(folder: Path | None, model_name: str, keep: float, most_pages: int, progress: Progress) -> Report:
    Compressor(keep=keep)  # A bad budget, like a missing extra, is refused before the slow work.
    with TemporaryDirectory() as store, closing(open_database(f"qdrant-edge:{store}")) as database:
        passages = texts.read_passages(folder, max(4 * _PASSAGES_A_PAGE, most_pages // _PAGES_A_PASSAGE))
        phrases = texts.phrases(passages, _CALIBRATION_QUERIES + _TEST_QUERIES)
        tested = min(_TEST_QUERIES, len(phrases) // 4)
        if len(phrases) - tested < MIN_QUERIES or len(passages) <= _PASSAGES_A_PAGE:
            raise SettingsError(f"{folder} has too little text: the demo needs about 300 words, and more is better")

        progress("Loading the model", 0, None)
        model, rng = Model(model_name, batch_size=16, progress=progress), random.Random(0)
        progress("Loading the model", bool(model.encoder), 1)
        encoded, queries = list(model.pages(passages, len(passages))), model.queries(phrases)
        count = min(most_pages, _PAGES_A_PASSAGE * len(passages))
        pages = [np.concatenate(rng.sample(encoded, _PASSAGES_A_PAGE)) for _ in range(count)]

        progress("Calibrating", 0, None)
        compressor = Compressor(
            Calibration.build(queries[tested:], pages[:_CALIBRATION_PAGES], model=model.name), keep=keep
        )
        progress("Calibrating", 1, 1)
        ours = _Contender(database, "magic-vdb", HookOptions(compressor=compressor), pages, progress)
        means = HookOptions(compressor=Compressor(facets=_RECIPE_RUNS, method="runs"), storage="float32")  # type: ignore[arg-type]
        recipe = _Contender(database, "Qdrant's recipe", means, pages, progress)
        rows = _compared(ours, recipe, queries[:tested])
    return Report(model_name, compressor.method, keep, len(passages), len(pages), tested, rows)


def show(report: Report, console: Console) -> None:
    table = Table("", box=None, pad_edge=False)
    for heading in ("ms a search", f"recall@{HITS}", "MB in memory", "MB read", "MB on disk"):
        table.add_column(heading, justify="right")
    for row in report.rows:
        sizes = (f"{size / 1e6:.1f}" for size in (row.memory_bytes, row.scanned_bytes, row.stored_bytes))
        table.add_row(row.setup, f"{row.latency_ms:.1f}", f"{row.agreement:.1%}", *sizes)
    console.print(table)
    _, recipe, ours = report.rows
    notes = [
        f"{report.pages:,} pages on Qdrant's engine. To save encoding time, each joins {_PASSAGES_A_PAGE} of "
        f"{report.passages:,} real passages, from {report.model}. The {report.queries} queries are phrases from those, "
        "and none was used to calibrate.",
        f"magic-vdb ({report.method} at keep {report.keep}, default depths): {ours.stages}.",
        f"Qdrant's recipe (the means of {_RECIPE_RUNS} runs of a page, as deep as it needs for that recall, up to "
        f"{_RECIPE_DEPTHS[-1]}): {recipe.stages.replace('facets', 'means')}.",
        "Both keep the originals on disk, and rescore on them. Sizes are worked out from the vectors' settings.",
    ]
    console.print("", *notes, sep="\n", markup=False, highlight=False)


class _Contender:
    """A collection that holds all the pages."""

    def __init__(
        self, database: Database, name: str, options: HookOptions, pages: list[Matrix], progress: Progress
    ) -> None:
        database.create(name, {_FIELD: VectorField(dim=pages[0].shape[1], metric="cosine")}, {}, options)
        self.collection = as_collection(database, name, options)
        for start in range(0, len(pages), _PAGES_A_WRITE):
            some = [Page(key, {_FIELD: rows}) for key, rows in enumerate(pages[start : start + _PAGES_A_WRITE], start)]
            database.write(self.collection, some)
            progress(f"Writing for {name}", start + len(some), len(pages))
        self._database, self._progress, self._pages = database, progress, len(pages)
        self._costs = database.footprint(self.collection).costs[_FIELD]
        self._patches = sum(map(len, pages))
        self._facets = sum(options.compressor.settings.count(len(page)) for page in pages)

    def search(self, setup: str, stages: Stages, queries: list[Matrix]) -> tuple[list[list[float]], float]:
        """The scores of each query's hits, and the median milliseconds."""
        found, seconds = [], []
        for query in [queries[0], *queries]:  # The first builds the index.
            started = time.perf_counter()
            found += self._database.search(self.collection, _FIELD, [query], HITS, stages)
            seconds.append(time.perf_counter() - started)
            self._progress(f"Searching: {setup}", len(found) - 1, len(queries))
        return [[hit.score for hit in hits] for hits in found[1:]], 1000 * statistics.median(seconds[1:])

    def row(self, setup: str, stages: Stages, milliseconds: float, recall: float) -> Row:
        costs, originals = self._costs, self._patches * self._costs.patch.disk
        if stages == EXACT and setup != self.collection.name:
            return Row(setup, stages.path, milliseconds, recall, *[round(originals)] * 3)
        has_summaries = self.collection.manifest.compressor.method.name != "runs"
        facets, summaries = self._facets * costs.facet.disk, self._pages * costs.page.memory * has_summaries
        candidates = (stages.summary or self._pages) / self._pages
        rescored = stages.facets / self._pages if stages.facets else candidates
        scanned = summaries * bool(stages.summary) + facets * candidates * bool(stages.facets) + originals * rescored
        stored = originals + facets + self._pages * costs.page.disk * has_summaries
        return Row(setup, _worded(stages), milliseconds, recall, *map(round, (scanned, facets + summaries, stored)))


def _compared(ours: _Contender, recipe: _Contender, queries: list[Matrix]) -> list[Row]:
    exact, exact_ms = ours.search("exact", EXACT, queries)

    def measured(contender: _Contender, stages: Stages) -> Row:
        found, milliseconds = contender.search(contender.collection.name, stages, queries)
        recall = statistics.mean(map(share_as_good, found, exact))
        return contender.row(contender.collection.name, stages, milliseconds, recall)

    own = measured(ours, ours.collection.stages(HITS))
    for depth in _RECIPE_DEPTHS:
        if (theirs := measured(recipe, Stages(None, depth))).agreement >= own.agreement:
            break
    return [ours.row("exact search", EXACT, exact_ms, 1), theirs, own]


def _worded(stages: Stages) -> str:
    cuts = (
        f"{name} keep {depth:,}" for name, depth in (("summaries", stages.summary), ("facets", stages.facets)) if depth
    )
    return ", ".join([*cuts, "originals score"])
