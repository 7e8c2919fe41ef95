"""Every form in which points arrive, checked and brought to one form."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self
from uuid import UUID

import numpy as np
from pydantic_core import to_jsonable_python
from qdrant_client import grpc, models
from qdrant_client.conversions.conversion import GrpcToRest

from magic_vdb import PageError
from magic_vdb.pages import Matrix, as_matrix
from magic_vdb.store import Manifest, Page, PageId
from magic_vdb_qdrant.config import bare_if_unnamed


@dataclass(frozen=True)
class Point:
    page: Page
    """The id, the payload and the compressed fields."""
    others: Mapping[str, Any]
    """The vectors of every other field, which we only carry."""

    @classmethod
    def parse(cls, point: Any, manifest: Manifest) -> Self:
        """From a PointStruct of either protocol, a Record, a PointVectors or a dict."""
        fields = manifest.fields
        if isinstance(point, grpc.PointStruct):
            point = GrpcToRest.convert_point_struct(point)
        given = point if isinstance(point, Mapping) else dict(point)
        vector = given.get("vector")
        named = {} if vector is None else vector if isinstance(vector, Mapping) else {"": vector}
        # The stock model checks everything but the pages, which it would only turn into lists.
        rest = models.PointStruct(
            id=point_id(given["id"]),
            vector={name: value for name, value in named.items() if name not in fields},
            payload=given.get("payload"),
        )
        pages = {
            name: multivector(value, subject(rest.id, name), manifest.dims(name))
            for name, value in named.items()
            if name in fields
        }
        assert isinstance(rest.vector, dict)
        return cls(Page(point_id(rest.id), pages, to_jsonable_python(rest.payload or {})), rest.vector)

    def vector(self) -> Any:
        """All of its vectors, as the stock client takes them."""
        return bare_if_unnamed({**self.others, **{name: rows.tolist() for name, rows in self.page.vectors.items()}})


def unbatched(points: Any) -> Iterator[Any]:
    """The points of a list or of a column-wise Batch."""
    if not isinstance(points, models.Batch):
        yield from points
        return
    columns: Mapping[str, Any] = points.vectors if isinstance(points.vectors, dict) else {"": points.vectors}
    payloads = [None] * len(points.ids) if points.payloads is None else points.payloads
    if any(len(column) != len(points.ids) for column in (*columns.values(), payloads)):
        raise PageError("the batch", f"has {len(points.ids)} ids, but another number of vectors or payloads")
    for index, (key, payload) in enumerate(zip(points.ids, payloads, strict=True)):
        yield {"id": key, "vector": {name: column[index] for name, column in columns.items()}, "payload": payload}


def multivector(value: Any, subject: str, dims: tuple[int, ...]) -> Matrix:
    """As on a Qdrant server, a flat vector counts as one row."""
    flat = hasattr(value, "__len__") and len(value) in dims and np.isscalar(value[0])
    return as_matrix([value] if flat else value, subject, dims)


def subject(page: object, field: str) -> str:
    return f"page {page} (field {field!r})" if field else f"page {page}"


def point_id(given: Any) -> PageId:
    """An id as Qdrant returns it, whichever way a UUID was spelled."""
    if isinstance(given, grpc.PointId):
        given = GrpcToRest.convert_point_id(given)
    if isinstance(given, int | np.integer):
        return int(given)
    try:
        return str(UUID(str(given)))
    except ValueError:
        raise PageError(f"page {given!r}", "has an id that is neither an integer nor a UUID") from None
