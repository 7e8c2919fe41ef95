"""Read a collection's vector configuration."""

from typing import Any

from qdrant_client import models

from magic_vdb import SettingsError
from magic_vdb.store import Manifest, VectorField


def by_name(vectors: Any) -> dict[str, models.VectorParams]:
    """A collection's vector fields. The unnamed one is ""."""
    return {"": vectors} if isinstance(vectors, models.VectorParams) else dict(vectors or {})


def bare_if_unnamed(named: dict[str, Any]) -> Any:
    return named[""] if named.keys() == {""} else named


def multivectors(vectors: Any) -> dict[str, VectorField]:
    return {
        name: VectorField(dim=params.size, metric=params.distance.value.lower())
        for name, params in by_name(vectors).items()
        if params.multivector_config is not None
    }


def check_datatypes(collection: str, vectors: Any, manifest: Manifest) -> None:
    if any(by_name(vectors)[name].datatype == models.Datatype.UINT8 for name in manifest.fields):
        raise SettingsError(f"{collection!r} declares uint8 multivectors, a plain cast that destroys unit vectors")
