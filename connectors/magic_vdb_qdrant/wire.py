"""Move pages to and from Qdrant, in requests that it accepts and without a Python object for each float."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from qdrant_client import grpc, models
from qdrant_client.conversions.conversion import GrpcToRest, RestToGrpc

from magic_vdb.pages import Matrix
from magic_vdb.store import Page, PageId
from magic_vdb.store.batching import by_bytes
from magic_vdb_qdrant.backend import Backend
from magic_vdb_qdrant.points import Point, point_id

REQUEST_BYTES = 24 * 2**20
"""A REST body is at most 32 MiB. A gRPC call has no such limit, but has 5 seconds."""

_JSON_FLOAT_BYTES = 24
_JSON_PAGES_A_READ = 12


def split(backend: Backend, points: Iterable[Point]) -> Iterator[list[Point]]:
    """Runs of points that each fit one request."""
    float_bytes = 4 if backend.transport == "grpc" else _JSON_FLOAT_BYTES

    def size(point: Point) -> int:
        floats = sum(map(_floats, (*point.page.vectors.values(), *point.others.values())))
        return floats * float_bytes + len(json.dumps(point.page.payload)) + 100

    return by_bytes(points, size, REQUEST_BYTES)


def structs(backend: Backend, points: Iterable[Point]) -> list[Any]:
    """What `upsert` takes."""
    if backend.transport == "grpc":
        return [_grpc_struct(point) for point in points]
    return [
        models.PointStruct.model_construct(id=point.page.id, vector=point.vector(), payload=dict(point.page.payload))
        for point in points
    ]


def read(
    backend: Backend, collection: str, ids: Sequence[PageId], fields: list[str], payload: Any, shard: Any
) -> Iterator[Page]:
    """The pages that exist, with the multivectors of `fields` and the payload that a selector picks."""
    if fields and backend.transport == "grpc":
        yield from _grpc_read(backend, collection, ids, fields, payload, shard)
        return
    step = _JSON_PAGES_A_READ if fields else max(len(ids), 1)
    for start in range(0, len(ids), step):
        for record in backend.retrieve(
            collection,
            list(ids[start : start + step]),
            with_payload=payload,
            with_vectors=fields or False,
            shard_key_selector=shard,
        ):
            named = record.vector if isinstance(record.vector, dict) else {"": record.vector}
            vectors = {name: np.array(named[name], np.float32, ndmin=2) for name in fields if named.get(name)}
            yield Page(point_id(record.id), vectors, record.payload or {}, record.shard_key)


def _floats(vector: Any) -> int:
    if isinstance(vector, models.SparseVector):
        return 2 * len(vector.values)
    if isinstance(vector, list) and vector:
        return len(vector) * (len(vector[0]) if isinstance(vector[0], list) else 1)
    return int(getattr(vector, "size", 0))


@cache
def _row_prefix(dim: int) -> bytes:
    """In a serialised MultiDenseVector, each row is these bytes and then its little-endian floats."""
    row: bytes = grpc.MultiDenseVector(vectors=[grpc.DenseVector(data=[1.0] * dim)]).SerializeToString()
    return row[: -4 * dim]


def _grpc_struct(point: Point) -> grpc.PointStruct:
    page = point.page
    struct = RestToGrpc.convert_point_struct(
        models.PointStruct.model_construct(id=page.id, vector=dict(point.others), payload=dict(page.payload))
    )
    unnamed = [*point.others, *page.vectors] == [""]
    for name, rows in page.vectors.items():
        prefix = np.frombuffer(_row_prefix(rows.shape[1]), np.uint8)
        data = np.hstack([np.tile(prefix, (len(rows), 1)), rows.astype("<f4", copy=False).view(np.uint8)])
        vector = struct.vectors.vector if unnamed else struct.vectors.vectors.vectors[name]
        vector.multi_dense.MergeFromString(data.tobytes())
    return struct


def _grpc_read(
    backend: Backend, collection: str, ids: Sequence[PageId], fields: list[str], payload: Any, shard: Any
) -> Iterator[Page]:
    request = grpc.GetPoints(
        collection_name=collection,
        ids=[RestToGrpc.convert_extended_point_id(page) for page in ids],
        with_payload=RestToGrpc.convert_with_payload_interface(payload),
        with_vectors=RestToGrpc.convert_with_vectors(fields),
        shard_key_selector=None if shard is None else RestToGrpc.convert_shard_key_selector(shard),
    )
    stock = backend.stock
    for record in backend.run(lambda: stock.grpc_points.Get(request, timeout=stock._timeout)).result:
        named = {"": record.vectors.vector} if record.vectors.HasField("vector") else record.vectors.vectors.vectors
        yield Page(
            point_id(record.id),
            {name: _grpc_matrix(named[name].multi_dense) for name in fields if name in named},
            GrpcToRest.convert_payload(record.payload),
            GrpcToRest.convert_shard_key(record.shard_key) if record.HasField("shard_key") else None,
        )


def _grpc_matrix(message: grpc.MultiDenseVector) -> Matrix:
    data = np.frombuffer(message.SerializeToString(), np.uint8).reshape(len(message.vectors), -1)
    return np.ascontiguousarray(data[:, -4 * len(message.vectors[0].data) :]).view("<f4")
