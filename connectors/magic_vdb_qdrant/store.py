"""The `Store` for Qdrant."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

from qdrant_client import models

from magic_vdb.pages import Matrix
from magic_vdb.store import Collection, Page, PageId, Side, Span
from magic_vdb_qdrant import calibrations, filters, storage, wire
from magic_vdb_qdrant.backend import Backend
from magic_vdb_qdrant.points import Point, point_id

_IDS_A_SCROLL = 1000


@dataclass(frozen=True)
class QdrantStore:
    """A collection and its facets, within the shard keys that the user's call selected."""

    backend: Backend
    collection: Collection
    shard: Any = None
    ordering: models.WriteOrdering | None = None
    timeout: int | None = None

    def name(self, side: Side) -> str:
        return self.collection.holder.name if side == "facets" else self.collection.name

    def read(self, side: Side, ids: Sequence[PageId], *, vectors: bool) -> dict[PageId, Page]:
        if not ids:
            return {}
        manifest = self.collection.manifest
        skipped = [f'"{key}"' for key in manifest.skip_payload]
        payload = models.PayloadSelectorExclude(exclude=skipped) if skipped else True
        fields = list(manifest.fields) if vectors else []
        return {page.id: page for page in wire.read(self.backend, self.name(side), ids, fields, payload, self.shard)}

    def spans(self, side: Side, size: int, after: PageId | None = None) -> Iterator[Span]:
        ids = (page for run in self.matching(side, None, after) for page in run if page != after)
        while some := list(islice(ids, size)):
            yield Span(some)

    def sample(self, size: int) -> list[PageId]:
        return next((span.ids for span in self.spans("originals", size)), [])

    def within(self, span: Span) -> Self:
        return self

    def nearest(self, field: str, query: Matrix, limit: int) -> list[PageId]:
        manifest = self.collection.manifest
        ask = models.NearestQuery.model_construct(nearest=manifest.for_facets(field, query).tolist())
        params = storage.search_params(manifest.storage)
        reply = self.backend.query_points(
            self.name("facets"), ask, using=field, limit=limit, search_params=params, with_payload=False
        )
        return [point_id(hit.id) for hit in reply.points]

    def matching(
        self, side: Side, condition: models.Filter | None, offset: PageId | None = None
    ) -> Iterator[list[PageId]]:
        """The ids that pass a filter, in ascending runs, of which there is at least one."""
        allowed = self._strict("max_query_limit")
        while True:
            records, offset = self.backend.scroll(
                self.name(side),
                scroll_filter=condition,
                limit=min(allowed or _IDS_A_SCROLL, _IDS_A_SCROLL),
                offset=offset,
                with_payload=False,
                shard_key_selector=self.shard,
            )
            yield [point_id(record.id) for record in records]
            if offset is None:
                return

    def count(self, side: Side) -> int:
        """Strict mode may forbid an exact count. Without a filter, the other is off only while segments merge."""
        exact = self._strict("search_allow_exact") is not False
        return int(self.backend.count(self.name(side), exact=exact, shard_key_selector=self.shard).count)

    def write_facets(self, pages: Sequence[Page]) -> None:
        by_shard: dict[Hashable, list[Point]] = defaultdict(list)
        for page in pages:
            by_shard[page.partition].append(Point(page, {}))
        for shard, points in by_shard.items():
            for run in wire.split(self.backend, points):
                self._write("upsert", shard, points=wire.structs(self.backend, run))

    def patch_facets(self, ids: Sequence[PageId], put: Mapping[str, Any], drop: Sequence[str]) -> None:
        # Unlike a list of ids, a filter lets a page be missing.
        present = filters.among(None, ids)
        if put:
            self._write("set_payload", payload=put, points=present)
        # A path cannot spell a key with a quote in it. The mirror sees it left over, and rewrites the page.
        if paths := [f'"{key}"' for key in drop if '"' not in key]:
            self._write("delete_payload", keys=paths, points=present)

    def delete_facets(self, ids: Sequence[PageId]) -> None:
        self._write("delete", points_selector=list(ids))

    def read_calibration(self, fingerprint: str) -> bytes | None:
        return calibrations.read(self.backend, self.collection.first_name, fingerprint)

    def _strict(self, rule: str) -> Any:
        strict = self.collection.source.schema.config.strict_mode_config
        return getattr(strict, rule) if strict and strict.enabled else None

    def _write(self, method: str, shard: Any = None, **arguments: Any) -> None:
        getattr(self.backend, method)(
            self.name("facets"),
            **arguments,
            wait=True,
            shard_key_selector=shard if self.shard is None else self.shard,
            ordering=self.ordering,
            timeout=self.timeout,
        )
