"""Put our stages into a query request, which is a tree of stages: the request itself and its prefetches.

A stage that would scan the originals gets two prefetches, and then only scores what they find:

    summary ──► facets ─────┐
    pages that have no facets ──► the user's own stage
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar
from uuid import UUID

import numpy as np
from pydantic import BaseModel
from qdrant_client import models

from magic_vdb.compression.summary import Summary
from magic_vdb.connector.collection import Collection
from magic_vdb.pages import Matrix
from magic_vdb.search.stages import EXACT, Stages
from magic_vdb_qdrant import compat
from magic_vdb_qdrant.adapter import vectors
from magic_vdb_qdrant.adapter.backend import Backend
from magic_vdb_qdrant.adapter.filters import all_of, among, having, listed, without
from magic_vdb_qdrant.adapter.manifest import manifest_of
from magic_vdb_qdrant.adapter.points import multivector
from magic_vdb_qdrant.adapter.strict import StrictMode

Stage = TypeVar("Stage", models.QueryRequest, models.Prefetch)

DEFAULT_LIMIT = 10
_WIDE = 1.5
"""A user's own prefetch is narrowed if it is this many times as long as the list that the facets would keep."""
_NEW_PAGES = 1000
"""Allowed for on top of a count that is up to a second old."""
_ON_CODES = models.SearchParams(quantization=models.QuantizationSearchParams(rescore=False))
_EITHER_SCORE = models.FormulaQuery(
    formula=models.SumExpression(sum=["$score[0]", "$score[1]"]), defaults={"$score[0]": 0.0, "$score[1]": 0.0}
)
"""Of two prefetches that have no page in common."""
_BY_EXAMPLES = models.RecommendQuery, models.DiscoverQuery, models.ContextQuery, models.RelevanceFeedbackQuery


@dataclass
class Stager:
    backend: Backend
    collection: Collection
    plan: Callable[[int], Stages]
    """From how many hits a stage must give."""
    summary: Callable[[], Summary | None]
    """None if this client cannot have it."""
    taken: list[Stages] = field(default_factory=list)
    """For each stage on a compressed field, so far."""
    queries: list[tuple[str, Matrix]] = field(default_factory=list)
    """The field and the tokens of those that were given vectors."""
    fallback: str | None = None
    """Why one of those could not take the stages that it should have."""

    def __post_init__(self) -> None:
        self._manifest, self._strict = manifest_of(self.collection), StrictMode(self.collection)

    def request(self, given: models.QueryRequest, wanted: int, groups: Sequence[Any] = ()) -> models.QueryRequest:
        """A copy with our stages in it. Each of `groups` is a filter that gets candidates of its own."""
        staged = self._staged(given, wanted, given.shard_key, groups)
        if compat.is_early_local(self.backend.stock):
            compat.fill_lacking_multivectors(self.backend.stock, self.collection.name)
            staged = _filtered_throughout(staged)
        # Local mode always scans, and warns of any search parameters.
        return staged.model_copy(update={"params": given.params}) if self.backend.transport == "local" else staged

    def guarded(self, selector: Any) -> Any:
        """The vectors to ask for with the hits of the request that was staged.

        A summary means nothing to another collection, as behind an alias that has moved. Asking for our stamp, which
        that one lacks, makes the server refuse the request.
        """
        manifest = self._manifest
        if (
            manifest.summary
            and manifest.summary.learned
            and selector is not True
            and any(p.summary for p in self.taken)
        ):
            return [*(selector or ()), manifest.names(manifest.first_field).stamp]
        return selector

    def _staged(self, stage: Stage, wanted: int, shard_key: Any = None, groups: Sequence[Any] = ()) -> Stage:
        below = [self._staged(part, part.limit or DEFAULT_LIMIT, shard_key) for part in listed(stage.prefetch)]
        # A lone prefetch stays alone, as replies with prefetch scores take the request's shape.
        stage = stage.model_copy(
            update={"prefetch": below[0] if isinstance(stage.prefetch, models.Prefetch) else below or None}
        )
        if (name := stage.using or "") not in self._manifest.fields or not _has_vectors(stage.query):
            return stage
        mmr = getattr(stage.query, "mmr", None)
        wanted = max(wanted, (mmr and mmr.candidates_limit) or 0)
        tokens, example = self._tokens(stage, name, shard_key)
        if tokens is None:
            self.taken.append(EXACT if self._manifest.keep_originals else Stages(None, wanted, originals=False))
            return stage if self._manifest.keep_originals else self._on_facets(stage, name)

        plan = self._allowed(self._planned(stage, wanted, below), name, wanted, is_leaf=not below)
        self.taken.append(plan)
        self.queries += [(name, tokens)] * (example is None)
        if example is None:  # Local mode refuses the flat query that a server takes as one row.
            rows: Any = stage.query.nearest if isinstance(stage.query, models.NearestQuery) else stage.query
            stage = stage.model_copy(update={"query": _nearest(rows if isinstance(rows[0], list) else [rows], mmr)})
        if plan == EXACT:
            return (
                stage
                if below or self.fallback
                else stage.model_copy(update={"params": self._strict.exact(stage.params)})
            )
        return self._with_prefetches(stage, name, tokens, example, plan, wanted, [None, *groups])

    def _planned(self, stage: Any, wanted: int, below: list[models.Prefetch]) -> Stages:
        plan, keeps = self.plan(wanted), self._manifest.keep_originals
        if getattr(stage.params, "exact", False) and not below:
            return EXACT if keeps else plan._replace(summary=None)
        # Only a whole, plain request gets the facets' own scores where there are originals.
        if keeps and (below or isinstance(stage, models.Prefetch) or getattr(stage.query, "mmr", None)):
            plan = plan._replace(originals=True)
        if not below:
            return plan
        kept = plan.facets or plan.summary
        is_wide = kept and sum(part.limit or DEFAULT_LIMIT for part in below) > _WIDE * kept
        return Stages(None, kept, plan.originals) if is_wide or not keeps else EXACT

    def _allowed(self, plan: Stages, name: str, wanted: int, *, is_leaf: bool) -> Stages:
        """What is left of a plan under strict mode, and without the summary if this client cannot have it."""
        plan = self._strict.from_a_graph(plan, wanted) if is_leaf else plan
        if plan.summary and self.summary() is None:
            self.fallback = "calibration out of reach"
            plan = plan._replace(summary=None, facets=plan.facets or plan.summary)
        plan, fallback = self._strict.within_limits(plan, name)
        self.fallback = fallback or self.fallback
        return plan

    def _with_prefetches(
        self, stage: Stage, name: str, tokens: Matrix, example: Any, plan: Stages, wanted: int, groups: list[Any]
    ) -> Stage:
        manifest, names, below = self._manifest, self._manifest.names(name), listed(stage.prefetch)
        own = tokens.tolist() if example is not None else stage.query.nearest  # type: ignore[union-attr]
        scored = manifest.for_facets(name, tokens)
        # Most queries have unit rows already, and are quicker sent as they came.
        for_facets = own if scored.shape == tokens.shape and np.abs(scored - tokens).max() < 1e-6 else scored.tolist()
        others = None if example in (None, ()) else without(among(example))
        # A stock client may have deleted an original and left our vectors, which must not take a candidate's place.
        eligible = _where(others, having(name)) if manifest.keep_originals else others
        on_facets = {
            "query": _nearest(for_facets),
            "using": names.facets,
            "params": vectors.facet_search(manifest.storage),
        }

        first: list[models.Prefetch] = below
        if plan.summary and (summary := self.summary()):
            asked = _nearest(summary.of_query(manifest.fields[name].as_scored(tokens)).tolist())
            first = [
                _prefetch(
                    plan.summary, query=asked, using=names.summary, params=_ON_CODES, filter=_where(eligible, group)
                )
                for group in groups
            ]
            if not (plan.facets or plan.originals):
                return stage.model_copy(update={"query": asked, "using": names.summary, "params": _ON_CODES})

        def unseen(condition: Any, query: Any) -> models.Prefetch:
            """The pages that a stock client wrote, which are scored as they are."""
            if not (self._strict.may_scan or below):
                room = self.collection.pages + _NEW_PAGES
                return _prefetch(min(room, self._strict.most or room), filter=_where(condition, others))
            scoring = {"query": _nearest(query), "using": name, "params": self._strict.exact(None)}
            return _prefetch(wanted, **scoring, filter=_where(condition, others), prefetch=below or None)

        lacking = without(having(names.done))
        if plan.originals:
            if plan.facets:
                sources = [[one] for one in first] if plan.summary else [below or None] * len(groups)
                first = [
                    _prefetch(
                        plan.facets,
                        **on_facets,
                        prefetch=source,
                        filter=None if plan.summary else _where(eligible, group),
                    )
                    for source, group in zip(sources, groups, strict=True)
                ]
            return stage.model_copy(
                update={"prefetch": [*first, unseen(lacking, own)], "params": self._strict.exact(stage.params)}
            )

        mmr = getattr(stage.query, "mmr", None)
        if manifest.in_place or mmr:
            query = _nearest(for_facets, mmr) if example is None else stage.query
            prefetch = [*first, unseen(lacking, for_facets)] if plan.summary and manifest.in_place else first or None
            params = stage.params or on_facets["params"]
            return stage.model_copy(
                update={"query": query, "using": names.facets, "prefetch": prefetch, "params": params}
            )
        # Beside finalized facets, an original is newer than they are.
        is_faceted, rest = (having(name), lacking) if manifest.keep_originals else (without(having(name)), having(name))
        by_facets = _prefetch(
            wanted * len(groups), **on_facets, prefetch=first or None, filter=_where(is_faceted, others)
        )
        by_originals = unseen(rest, own)
        if by_originals.query is None:
            by_originals = _prefetch(wanted, query=_nearest(own), using=name, prefetch=[by_originals])
        changes = {"query": _EITHER_SCORE, "using": None, "params": None, "lookup_from": None}
        return stage.model_copy(update=changes | {"prefetch": [by_facets, by_originals]})

    def _on_facets(self, stage: Stage, name: str) -> Stage:
        """A query by examples, where there are facets alone. We normalise and truncate what Qdrant would have."""
        lookup, facets = stage.lookup_from, self._manifest.names(name).facets
        if lookup and lookup.vector in (None, name):
            lookup = lookup.model_copy(update={"vector": facets if lookup.collection == self.collection.name else name})
        query = _each_vector(stage.query, lambda rows: self._manifest.for_facets(name, rows))
        params = stage.params or vectors.facet_search(self._manifest.storage)
        return stage.model_copy(update={"query": query, "using": facets, "lookup_from": lookup, "params": params})

    def _tokens(self, stage: Any, name: str, shard_key: Any) -> tuple[Matrix | None, Any]:
        """Those of a nearest-neighbour query. For one by id, also the ids that it leaves out of its results."""
        nearest = stage.query.nearest if isinstance(stage.query, models.NearestQuery) else stage.query
        dims, example = self._manifest.dims(name), None
        if isinstance(nearest, int | str | UUID) and self._manifest.keep_originals:
            lookup = stage.lookup_from or models.LookupLocation(collection=self.collection.name, shard_key=shard_key)
            source, example = (
                name if lookup.vector is None else lookup.vector,
                (nearest,) * (lookup.collection == self.collection.name),
            )
            found = self.backend.retrieve(
                lookup.collection,
                [nearest],
                with_payload=False,
                with_vectors=[source],
                shard_key_selector=lookup.shard_key,
            )
            nearest = found and (found[0].vector.get(source) if isinstance(found[0].vector, dict) else found[0].vector)
        # Programs send zeros when they want a filter's matches and no ranking.
        if not (isinstance(nearest, list) and any(any(listed(row)) for row in nearest)):
            return None, None
        return multivector(nearest, "the query", dims), example


def _prefetch(limit: int, **rest: Any) -> models.Prefetch:
    return models.Prefetch.model_construct(limit=limit, **rest)


def _nearest(vector: Any, mmr: Any = None) -> models.NearestQuery:
    return models.NearestQuery.model_construct(nearest=vector, mmr=mmr)


def _where(*conditions: Any) -> models.Filter | None:
    return all_of(*conditions) if any(condition is not None for condition in conditions) else None


def _filtered_throughout(stage: Stage, above: models.Filter | None = None) -> Stage:
    """With each stage's filter on its prefetches too, where a server applies it."""
    condition = _where(above, stage.filter)
    below = [_filtered_throughout(part, condition) for part in listed(stage.prefetch)]
    return stage.model_copy(update={"filter": condition, "prefetch": below or None})


def _has_vectors(query: Any) -> bool:
    return isinstance(query, (list, int, str, UUID, models.NearestQuery, *_BY_EXAMPLES))


def _each_vector(value: Any, change: Callable[[Matrix], Matrix]) -> Any:
    """A query of any kind, with each vector in it changed."""
    if isinstance(value, BaseModel):
        return value.model_copy(update={name: _each_vector(part, change) for name, part in value})
    if isinstance(value, list) and value and isinstance(value[0], float):
        return change(np.asarray(value, np.float32)).tolist()
    return [_each_vector(part, change) for part in value] if isinstance(value, list) else value
