"""Points as pages, and pages as points: every form in which they arrive, and the vectors that are stored."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

import numpy as np
from pydantic_core import to_jsonable_python
from qdrant_client import grpc, models
from qdrant_client.conversions.conversion import GrpcToRest

from magic_vdb import PageError
from magic_vdb.connector.collection import Collection
from magic_vdb.connector.deriving import check
from magic_vdb.connector.page import Derived, Page, PageId
from magic_vdb.formats import stamp
from magic_vdb.formats.seal import is_sealed
from magic_vdb.hints import HINTS_KEY
from magic_vdb.pages import Matrix, as_matrix
from magic_vdb_qdrant import compat
from magic_vdb_qdrant.adapter import vectors
from magic_vdb_qdrant.adapter.manifest import QdrantManifest, manifest_of, ours

MAX_FLOATS = 2**20 - 1
"""What a Qdrant server accepts in one multivector."""


@dataclass(frozen=True)
class Point(Page):
    others: Mapping[str, Any] = field(default_factory=dict)
    """The vectors of every other field, which we only carry."""
    shard_key: Any = None
    """The one that it was read from."""

    def added(self, manifest: QdrantManifest) -> dict[str, Any]:
        """What is derived from it, by the names of the vectors."""
        named: dict[Any, Any] = {}
        for name, made in self.derived.items():
            names, mark = manifest.names(name), made.stamp.vector() if made.stamp else np.zeros(stamp.SIZE)
            named |= {names.facets: made.facets, names.summary: made.summary, names.stamp: mark}
        return {name: vector for name, vector in named.items() if name is not None}

    def stored(self, manifest: QdrantManifest) -> tuple[dict[str, Any], dict[str, Any]]:
        """The vectors and the payload to write. Hints stay only as long as the originals do."""
        if manifest.keep_originals or not self.derived:
            return {**self.others, **self.vectors, **self.added(manifest)}, dict(self.payload)
        return {**self.others, **self.added(manifest)}, {k: v for k, v in self.payload.items() if k != HINTS_KEY}


def from_stored(
    key: PageId, named: Mapping[str, Matrix], payload: Any, shard_key: Any, manifest: QdrantManifest
) -> Point:
    """From the arrays of our vectors and of the compressed fields."""
    originals, derived = {}, {}
    for name in manifest.fields:
        names = manifest.names(name)
        # A stock client may have written a whole page where facets should stand.
        if name in named and (names.original is not None or not is_sealed(named[name])):
            originals[name] = named[name]
        if names.facets in named and (names.original is not None or name not in originals):
            mark = stamp.Stamp.from_vector(named[names.stamp]) if names.stamp and names.stamp in named else None
            derived[name] = Derived(named[names.facets], named.get(names.summary or "_"), mark)
    return Point(key, originals, payload or {}, derived, shard_key=shard_key)


def parse(given: Any, collection: Collection, *, is_local: bool) -> Point:
    """From a PointStruct of either protocol, a Record, a PointVectors or a dict.

    It is refused here if Qdrant would refuse it halfway through a batch, or store it wrongly.
    """
    manifest, declared = manifest_of(collection), vectors.declared(collection.description)
    given = dict(GrpcToRest.convert_point_struct(given) if isinstance(given, grpc.PointStruct) else given)
    vector, key = given.get("vector"), point_id(given["id"])
    named = {} if vector is None else dict(vector) if isinstance(vector, Mapping) else {"": vector}
    # A stock client reads our vectors with the user's own. They are made again, unless they are all that is left.
    for name in manifest.fields:
        if manifest.finalized and name not in named and manifest.names(name).facets in named:
            named[name] = named[manifest.names(name).facets]
    left_out = {*manifest.fields, *ours({*named, *declared})}
    # The stock model checks everything but the pages, which it would only turn into lists.
    others = {name: value for name, value in named.items() if name not in left_out}
    rest = models.PointStruct(id=key, vector=others, payload=given.get("payload"))
    assert isinstance(rest.vector, dict)
    for name, value in rest.vector.items():
        is_matrix = isinstance(value, list) and value and isinstance(value[0], list)
        if is_matrix and name in declared and declared[name].multivector_config is None:
            raise PageError(subject(key, name), "is a matrix, but that field holds single vectors")

    pages = {n: multivector(named[n], subject(key, n), manifest.dims(n)) for n in manifest.fields if n in named}
    for name, rows in pages.items():
        stored = len(rows) if manifest.keep_originals else manifest.compressor.most(len(rows))
        if not is_local and stored > (limit := MAX_FLOATS // rows.shape[1]):
            raise PageError(
                subject(key, name),
                f"needs {stored:,} rows, past Qdrant's limit of {limit:,} at this dimension; split it, or store "
                "fewer rows with keep_originals=False",
            )
        half = declared[name].datatype == models.Datatype.FLOAT16 and declared[name].distance == models.Distance.DOT
        if half and manifest.keep_originals and np.abs(rows).max() > np.finfo(np.float16).max:
            raise PageError(subject(key, name), "has a value that overflows the field's float16")
    return Point(key, pages, to_jsonable_python(rest.payload or {}), others=rest.vector)


def checked(point: Point, collection: Collection) -> Point:
    check(point, collection.manifest, subject(point.id, ""))
    return point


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
        return compat.spelled(str(given), str(UUID(str(given))))
    except ValueError:
        raise PageError(f"page {given!r}", "has an id that is neither an integer nor a UUID") from None
