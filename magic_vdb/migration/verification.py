"""What `verify` finds: differences by content and, given queries, agreement with exact search."""

import heapq
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from magic_vdb.errors import SettingsError
from magic_vdb.evaluation import agreement, maxsim
from magic_vdb.migration.target import Target
from magic_vdb.pages import Matrix, clean, unpadded
from magic_vdb.store import Collection, Page, PageId, Store
from magic_vdb.store.audit import audit
from magic_vdb.store.pipeline import patiently
from magic_vdb.store.shortlist import default_depth

HITS = 10
_Z = 1.96


@dataclass(frozen=True)
class Agreement:
    """The share of exact search's best 10 pages that a search returns, with its 95% interval."""

    mean: float
    low: float
    high: float
    queries: int

    @classmethod
    def of(cls, shares: Sequence[float]) -> "Agreement":
        """Wilson's interval with each query as one trial, which is cautious and does not collapse at 100%."""
        mean, count = statistics.fmean(shares), len(shares)
        centre, scale = mean + _Z**2 / (2 * count), 1 + _Z**2 / count
        spread = _Z * math.sqrt(mean * (1 - mean) / count + _Z**2 / (4 * count**2))
        return cls(mean, max(0, (centre - spread) / scale), min(1, (centre + spread) / scale), count)


@dataclass(frozen=True)
class Verification:
    pages: int
    missing: list[PageId]
    """Originals without facets."""
    extra: list[PageId]
    """Facets without an original."""
    stale: list[PageId]
    """Facets that were not made from what the page holds now, or with the present settings."""
    payload: list[PageId]
    """Pages whose copied payload differs."""
    repaired: list[PageId]
    bad: list[tuple[PageId, str]]
    """Originals that can have no facets, and why."""
    unmerged: list[str]
    """Columns that differ from patch to patch, and so are whole only in the originals."""
    agreement: Agreement | None = None
    """With default settings, where the originals rescore."""
    agreement_alone: Agreement | None = None
    """On the facets alone, as with `rerank=False` or after `finalize`."""
    problems: list[str] = field(default_factory=list)
    """What stands in the way of a cut-over."""

    @property
    def ok(self) -> bool:
        return not self.problems


@dataclass(frozen=True)
class Checks:
    repair: bool = False
    skip_bad: bool = False
    queries: Sequence[Any] | None = None
    min_agreement: float | None = None

    def __post_init__(self) -> None:
        if self.queries is not None and not len(self.queries):
            raise SettingsError("there are no queries")
        if self.min_agreement is not None and (self.queries is None or not 0 <= self.min_agreement <= 1):
            raise SettingsError(f"min_agreement needs queries, and a value from 0 to 1; got {self.min_agreement}")


def verify(target: Target, checks: Checks) -> Verification:
    collection = target.with_originals()
    store = patiently(target.server.store, collection)
    exact = ExactSearch(collection, () if checks.queries is None else checks.queries)
    total, done = patiently(store.count, "originals"), 0

    def seen(pages: Mapping[PageId, Page]) -> None:
        nonlocal done
        done += sum(page.rows for page in pages.values())
        exact.add(pages.values())
        target.progress("Verifying", min(done, total), total)

    target.progress("Verifying", 0, total)
    found = audit(collection, store, repair=checks.repair, seen=seen)
    target.progress("Verifying", total, total)
    kinds = ("missing", "extra", "stale", "payload")
    by_kind = {kind: [page for page, its in found.differences.items() if its == kind] for kind in kinds}
    problems = [f"{len(ids):,} {kind}: {_some(ids)}" for kind, ids in by_kind.items() if ids]
    if problems:
        cure = f"they are not ours, so delete them from {collection.holder.name!r}" if checks.repair else "use --repair"
        problems = [f"pages differ ({'; '.join(problems)}): {cure}"]
    if found.bad and not checks.skip_bad:
        first, cause = next(iter(found.bad.items()))
        problems.append(
            f"{len(found.bad):,} bad, {_some(list(found.bad))} (page {first!r} {cause}): mend or delete them, or pass "
            "--skip-bad"
        )
    rescored, alone = exact.agreements(store, target)
    if rescored and checks.min_agreement and rescored.mean < checks.min_agreement:
        problems.append(f"agreement is {rescored.mean:.3f}, under {checks.min_agreement}: rebuild with a larger budget")
    return Verification(
        found.pages,
        by_kind["missing"],
        by_kind["extra"],
        by_kind["stale"],
        by_kind["payload"],
        list(found.repaired),
        list(found.bad.items()),
        sorted(found.unmerged),
        rescored,
        alone,
        problems,
    )


class ExactSearch:
    """Each query's best pages, kept up as the originals stream past. With several fields, it searches the first."""

    def __init__(self, collection: Collection, queries: Iterable[Any]) -> None:
        self._collection = collection
        self._field, self._declared = next(iter(collection.manifest.fields.items()))
        self._queries = [
            self._declared.as_scored(clean(query, f"query {at}", self._declared.dim))
            for at, query in enumerate(queries)
        ]
        self._best: list[list[tuple[float, PageId]]] = [[] for _ in self._queries]

    def add(self, pages: Iterable[Page]) -> None:
        having = [page for page in pages if self._field in page.vectors] if self._queries else []
        if having:
            rows: list[Matrix] = [self._declared.as_scored(unpadded(page.vectors[self._field])) for page in having]
            for best, scores in zip(self._best, maxsim(self._queries, rows).tolist(), strict=True):
                scored = zip(scores, (page.id for page in having), strict=True)
                best[:] = heapq.nlargest(HITS, [*best, *scored], key=lambda hit: hit[0])

    def agreements(self, store: Store, target: Target) -> tuple[Agreement, Agreement] | tuple[None, None]:
        """Rescoring is exact, so a search returns every one of these pages that is among its candidates."""
        if not self._queries:
            return None, None
        depth = default_depth(self._collection.manifest.compressor, HITS)
        rescored, alone = [], []
        for query, best in zip(self._queries, self._best, strict=True):
            found, exact = patiently(store.nearest, self._field, query, depth), [page for _, page in best]
            rescored.append(agreement(found, exact))
            alone.append(agreement(found[:HITS], exact))
            target.progress("Searching", len(alone), len(self._queries))
        return Agreement.of(rescored), Agreement.of(alone)


def _some(ids: Sequence[PageId]) -> str:
    return ", ".join(map(repr, ids[:5])) + ", ..." * (len(ids) > 5)
