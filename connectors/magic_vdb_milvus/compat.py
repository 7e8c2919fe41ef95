"""Every private name of pymilvus that we use, and each difference between its versions or its two clients."""

import inspect
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from functools import cache
from typing import Any

import numpy as np
import pymilvus
from pymilvus import DataType
from pymilvus.client import types
from pymilvus.grpc_gen import milvus_pb2

from magic_vdb.errors import too_old
from magic_vdb_milvus.expressions import one_of
from magic_vdb_milvus.table import Table

__all__ = ["EmbeddingList"]

VERSION = tuple(map(int, re.findall(r"\d+", pymilvus.__version__)[:3]))
if VERSION < (2, 6):
    raise too_old("pymilvus", pymilvus.__version__, "2.6")

HAS_STRUCTS = VERSION >= (2, 6, 5)
"""The two versions before that have them too, but their async client leaves them out of a description."""


def require_structs() -> None:
    if not HAS_STRUCTS:
        raise too_old("pymilvus", pymilvus.__version__, "2.6.5", "A struct array")


if hasattr(DataType, "STRUCT"):
    from pymilvus.client.embedding_list import EmbeddingList
else:

    class EmbeddingList:  # type: ignore[no-redef]
        def __init__(self, *_: object, **__: object) -> None:
            require_structs()


class EscapedIds:
    """The stock client puts string ids between quotes as they are, so that one with a quote in it becomes a filter."""

    def _pack_pks_expr(self, schema_dict: dict[str, Any], pks: list[Any]) -> str:
        table = Table(schema_dict)
        return one_of(table.primary, table.keys(pks))


def unhooked(client: Any, stock_class: type) -> Any:
    """A stock client with the same state. Stock methods call each other, and must not come back through the hook."""
    twin: Any = object.__new__(_twin_class(stock_class))
    twin.__dict__ = client.__dict__
    return twin


@cache
def _twin_class(stock_class: type) -> type:
    return type(stock_class.__name__, (EscapedIds, stock_class), {"__del__": lambda _: None})


async def connect(client: Any) -> None:
    """Later async clients connect lazily, and only whoever connected can close."""
    if inspect.isawaitable(connecting := client._get_connection()):
        await connecting


def schema(described: Mapping[str, Any], columns: list[Any]) -> pymilvus.CollectionSchema:
    """From columns as a description gives them. Only later clients find the struct arrays among the others."""
    plain, structs = ([one for one in columns if ("struct_fields" in one) == wanted] for wanted in (False, True))
    return pymilvus.CollectionSchema.construct_from_dict({**described, "fields": plain, "struct_fields": structs})


def one_partition(stock: Any, partition: str | None) -> Any:
    """For `get_load_state`, where the sync client takes a name and the async one a list."""
    return [partition] if partition and isinstance(stock, pymilvus.AsyncMilvusClient) else partition


def is_loaded(reply: Any) -> bool:
    """The first async clients reply with the bare state."""
    return bool((reply["state"] if isinstance(reply, Mapping) else reply) == types.LoadState.Loaded)


def require_listing_on_lite() -> None:
    """Lite writes its replies with the client's own message types, and needs a field that the first ones lack."""
    if "shards_num" not in milvus_pb2.ShowCollectionsResponse.DESCRIPTOR.fields_by_name:
        raise too_old("pymilvus", pymilvus.__version__, "2.6.1", "Listing the collections of Milvus Lite")


def rows_of(reply: Any) -> list[dict[str, Any]]:
    """The rows of a query, with vectors as arrays. The stock reply decodes cell by cell, which is far slower."""
    if not isinstance(reply, types.HybridExtraList) or not reply:
        return list(reply)
    rows, left = list(list.__iter__(reply)), []
    for column in reply._lazy_field_data:
        size = 4 * len(rows) * column.vectors.dim
        if (
            column.type == DataType.FLOAT_VECTOR
            and 4 * len(column.vectors.float_vector.data) == size
            and not column.valid_data
        ):
            # On the wire, the values are the end of the message, as little-endian float32.
            values = np.frombuffer(column.vectors.float_vector.SerializeToString()[-size:], "<f4")
            for row, vector in zip(rows, values.reshape(len(rows), -1), strict=True):
                row[column.field_name] = vector
        elif not (column.is_dynamic and {b"{}"}.issuperset(column.scalars.json_data.data)):
            left.append(column)
    reply._lazy_field_data = left
    return list(reply) if left else rows


def asked_by(request: Any) -> dict[str, Any]:
    """An `AnnSearchRequest`, under the names of the arguments of `search`."""
    ask = {"data": request.data, "anns_field": request.anns_field, "search_params": request.param}
    return ask | {"filter": request.expr, "filter_params": request.expr_params}


def asking(request: Any, ask: Mapping[str, Any]) -> Any:
    """A copy of an `AnnSearchRequest` that asks for this."""
    request = copy(request)
    request._data, request._anns_field = ask["data"], ask["anns_field"]
    request._param, request._expr = ask["search_params"], ask["filter"]
    return request


@contextmanager
def unlogged(expected: re.Pattern[str]) -> Iterator[None]:
    """The stock client prints a traceback for each error, even one that answers a question of ours."""

    def is_news(record: logging.LogRecord) -> bool:
        return not expected.search(record.getMessage())

    logger = logging.getLogger("pymilvus.decorators")
    logger.addFilter(is_news)
    try:
        yield
    finally:
        logger.removeFilter(is_news)
