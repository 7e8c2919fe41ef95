"""Build and change Qdrant filters."""

from collections.abc import Callable, Iterable
from typing import Any

from pydantic import BaseModel, ValidationError
from qdrant_client import grpc, models
from qdrant_client.conversions.conversion import GrpcToRest

from magic_vdb.connector.conditions import Compares, Condition, Equals, Joined
from magic_vdb.connector.page import PageId
from magic_vdb.errors import SettingsError


def parse(given: Any) -> models.Filter | None:
    if isinstance(given, grpc.Filter):
        return GrpcToRest.convert_filter(given)
    return None if given is None else models.Filter.model_validate(given)


def read(given: Any) -> models.Filter | None:
    """A filter that was given to a command, where it may be JSON or a `Condition`."""
    if isinstance(given, Condition):
        return all_of(_translated(given))
    try:
        return models.Filter.model_validate_json(given) if isinstance(given, str) else parse(given)
    except ValidationError as error:
        raise SettingsError(f"that is not a Qdrant filter: {error.errors()[0]['msg']}, in {given!r:.200}") from None


def _translated(condition: Condition) -> Any:
    match condition:
        case Joined("any", ()):  # To Qdrant, an empty `should` is no condition at all.
            return among([])
        case Joined(needs, parts):
            clause = {"all": "must", "any": "should", "none": "must_not"}[needs]
            return models.Filter(**{clause: list(map(_translated, parts))})  # type: ignore[arg-type]
        case Equals(key, str() | int() as value):
            return models.FieldCondition(key=f'"{key}"', match=models.MatchValue(value=value))
        case Equals(key, value):
            return models.FieldCondition(key=f'"{key}"', range=models.Range(gte=float(value), lte=float(value)))
        case Compares(key, relation, value):
            return models.FieldCondition(key=f'"{key}"', range=models.Range(**{relation: value}))


def listed(given: Any) -> list[Any]:
    """Qdrant takes one item, or none, wherever it takes a list."""
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def all_of(*conditions: Any) -> models.Filter:
    """The engine tests the rarest of these first, which it does not do between `must` and `must_not`."""
    return models.Filter.model_construct(must=[condition for condition in conditions if condition is not None])


def having(vector: str) -> models.HasVectorCondition:
    return models.HasVectorCondition.model_construct(has_vector=vector)


def having_any(vectors: Iterable[str]) -> models.Filter:
    return models.Filter.model_construct(should=list(map(having, vectors)))


def without(condition: Any) -> models.Filter:
    return models.Filter.model_construct(must_not=[condition])


def among(ids: Iterable[PageId]) -> models.HasIdCondition:
    return models.HasIdCondition.model_construct(has_id=list(ids))


def each_has_vector(value: Any, change: Callable[[models.HasVectorCondition], Any]) -> Any:
    """An argument of any call, with those conditions changed wherever they stand in it."""
    if isinstance(value, grpc.Filter | grpc.PointsSelector):
        value = parse(value) if isinstance(value, grpc.Filter) else GrpcToRest.convert_points_selector(value)
    if isinstance(value, models.HasVectorCondition):
        return change(value)
    if isinstance(value, BaseModel) and not isinstance(value, models.PointStruct | models.PointVectors):
        parts = {name: each_has_vector(part, change) for name, part in vars(value).items() if part is not None}
        return (
            value
            if all(part is getattr(value, name) for name, part in parts.items())
            else value.model_copy(update=parts)
        )
    if isinstance(value, list) and value and isinstance(value[0], BaseModel):
        return [each_has_vector(part, change) for part in value]
    return value
