"""Compare a collection's facets with its originals, by content, and mend what differs."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from magic_vdb.store.collection import Collection
from magic_vdb.store.faceting import Difference, fault
from magic_vdb.store.pipeline import overlapped, patiently, scan, span_size
from magic_vdb.store.protocol import Page, PageId, Span, Store, rank
from magic_vdb.store.stamp import STAMP_KEY

_SECOND_LOOKS = (0.2, 0.5, 1.0, 2.0)
"""Seconds to wait before each. A hooked write in flight also shows as a difference."""
_MOST_IN_FLIGHT = 1000


@dataclass
class Findings:
    pages: int = 0
    differences: dict[PageId, Difference] = field(default_factory=dict)
    repaired: dict[PageId, Difference] = field(default_factory=dict)
    bad: dict[PageId, str] = field(default_factory=dict)
    """Originals that can have no facets, and why."""
    unmerged: set[str] = field(default_factory=set)
    """Columns that differ within some page, and so are not whole in its facets."""


def audit(
    collection: Collection,
    store: Store,
    *,
    repair: bool,
    seen: Callable[[Mapping[PageId, Page]], None] = lambda pages: None,
) -> Findings:
    """`seen` is given every span of originals, in order."""
    findings, size = Findings(), span_size(collection.manifest)

    def compare(ids: Sequence[PageId], reader: Store) -> tuple[dict[PageId, Page], dict[PageId, Difference]]:
        originals, facets = (patiently(reader.read, side, ids, vectors=True) for side in ("originals", "facets"))
        difference, differences = collection.faceting(store).difference, {}
        for page in ids:
            findings.bad.pop(page, None)
            if (original := originals.get(page)) and (cause := fault(original, collection.manifest)):
                findings.bad[page] = cause
                # Facets that it had before it went bad would keep it out of searches' candidates.
                found: Difference | None = "extra" if page in facets else None
            else:
                found = difference(original, facets.get(page))
            if found:
                differences[page] = found
        return originals, differences

    def check(span: Span) -> tuple[dict[PageId, Page], dict[PageId, Difference]]:
        originals, differences = compare(span.ids, store.within(span))
        if repair and differences:
            patiently(collection.mirror(store).refresh, list(differences))
            # Mending leaves a page without a stamp alone.
            extra = [page for page, kind in differences.items() if kind == "extra"]
            held = patiently(store.read, "facets", extra, vectors=False)
            foreign = {page.id for page in held.values() if STAMP_KEY not in page.payload}
            findings.repaired.update({page: kind for page, kind in differences.items() if page not in foreign})
            differences = dict.fromkeys(foreign, "extra")
        return originals, differences

    for originals, differences in overlapped(check, _both_sides(store, size)):
        findings.pages += len(originals)
        findings.differences |= differences
        findings.unmerged.update(*(page.unmerged for page in originals.values()))
        seen({page: original for page, original in originals.items() if page not in findings.bad})

    for pause in () if repair else _SECOND_LOOKS:
        if not 0 < len(suspects := list(findings.differences)) <= _MOST_IN_FLIGHT:
            break
        time.sleep(pause)
        looks = (compare(suspects[start : start + size], store)[1] for start in range(0, len(suspects), size))
        findings.differences = dict(chain.from_iterable(look.items() for look in looks))
    return findings


def _both_sides(store: Store, size: int) -> Iterator[Span]:
    """The spans of the originals, and spans of the ids that only the facets have."""
    facets = chain.from_iterable(span.ids for span in scan(store, "facets", 1000))
    ahead, strays = next(facets, None), []
    for span in chain(scan(store, "originals", size), [None]):
        while ahead is not None and (span is None or rank(ahead) <= rank(span.ids[-1])):
            if span is None or ahead not in span.ids:
                strays.append(ahead)
            if len(strays) == size:
                yield Span(strays)
                strays = []
            ahead = next(facets, None)
        if span:
            yield span
    if strays:
        yield Span(strays)
