"""Build and inspect Qdrant filters."""

from collections.abc import Collection, Iterable
from typing import Any

from qdrant_client import grpc, models
from qdrant_client.conversions.conversion import GrpcToRest

from magic_vdb.hints import HINTS_KEY
from magic_vdb.store import STAMP_KEY, Manifest, PageId


def parse(given: Any) -> models.Filter | None:
    if isinstance(given, grpc.Filter):
        return GrpcToRest.convert_filter(given)
    return None if given is None else models.Filter.model_validate(given)


def listed(given: Any) -> list[Any]:
    """Qdrant takes one item, or none, wherever it takes a list."""
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def narrowed(base: models.Filter | None, condition: Any) -> models.Filter:
    """The filter that needs the condition too."""
    base = base or models.Filter()
    return base.model_copy(update={"must": [*listed(base.must), condition]})


def among(base: models.Filter | None, ids: Iterable[PageId]) -> models.Filter:
    return narrowed(base, models.HasIdCondition.model_construct(has_id=list(ids)))


def facets_can_answer(condition: Any, manifest: Manifest) -> bool:
    """Whether a filter or condition reads only what the facet collection has a copy of."""
    match condition:
        case models.Filter():
            clauses = (condition.must, condition.should, condition.must_not)
            some = condition.min_should.conditions if condition.min_should else []
            return all(facets_can_answer(part, manifest) for clause in (*clauses, some) for part in listed(clause))
        case models.HasVectorCondition():
            return condition.has_vector in manifest.fields
        case (
            models.FieldCondition(key=key)
            | models.IsEmptyCondition(is_empty=models.PayloadField(key=key))
            | models.IsNullCondition(is_null=models.PayloadField(key=key))
            | models.NestedCondition(nested=models.Nested(key=key))
        ):
            return is_copied(key, manifest.skip_payload)
    return True


def is_copied(path: str, skipped: Collection[str]) -> bool:
    """Whether a payload path, such as `a.b[0]` or `"a.b".c`, lies outside the skipped top-level keys."""
    key = path[1:].partition('"')[0] if path.startswith('"') else path.partition(".")[0].partition("[")[0]
    return key not in skipped and key not in (STAMP_KEY, HINTS_KEY)
