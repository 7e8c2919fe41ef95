"""The public clients."""

from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any, TypeVar

import pymilvus

from magic_vdb.compression import Compressor
from magic_vdb.connector.counters import Counters
from magic_vdb.connector.monitor import Monitor
from magic_vdb.connector.options import HookOptions
from magic_vdb.connector.page import PageHit
from magic_vdb.errors import SettingsError
from magic_vdb.formats.storage import Storage
from magic_vdb_milvus.compat import EscapedIds
from magic_vdb_milvus.handlers.hook import HANDLERS, Hook
from magic_vdb_milvus.tables.manifest import OwnOptions

Class = TypeVar("Class", bound=type)


def attach(
    client: Any,
    compressor: Compressor | None = None,
    *,
    page_key: str | Sequence[str] = (),
    sequence: str | None = None,
    fields: str | Sequence[str] | None = None,
    keep_originals: bool = True,
    rerank: bool | int = True,
    skip_payload: str | Sequence[str] = (),
    storage: str | Storage | None = None,
    monitor: Monitor | None = None,
) -> Any:
    """Hook a stock client, sync or async, in place, and return it.

    Args:
        client: Attaching again replaces the options.
        compressor: Sets up new collections; an existing one keeps its stored settings. The default is `Compressor()`.
        page_key: For collections with a row for each patch: the column, or columns, that name a row's page.
        sequence: The column that numbers a page's rows. The default is `seq_id`, where there is one.
        fields: The fields to compress. Needed when rows of patches have several.
        keep_originals: False stores the facets alone, under the collection's own name. There is no way back.
        rerank: How many candidates the originals rescore. True chooses a depth, and False lets the facets score.
        skip_payload: Bulky columns or dynamic keys to leave out of the companion.
        storage: The facets' precision and index, such as "int8" or "float16+hnsw". See `Storage`.
        monitor: Compares a share of the searches with exact search, or saves a sample of the queries.
    """
    if not isinstance(client, pymilvus.MilvusClient | pymilvus.AsyncMilvusClient):
        raise SettingsError(f"attach takes a MilvusClient or an AsyncMilvusClient, got {type(client).__name__}")
    options = _options(locals())
    if isinstance(client, _Hooked):
        client._hook = Hook(client._hook.stock_class, options)
    else:
        stock_class: Any = type(client)
        client._hook, client.__class__ = Hook(stock_class, options), _hooked_class(stock_class)
    return client


def _options(arguments: dict[str, Any]) -> HookOptions:
    """From the `locals()` of a function that takes them all."""
    own = OwnOptions(**{name: arguments[name] for name in OwnOptions.model_fields})
    return HookOptions.among(arguments, dict(own))


class _Hooked(EscapedIds):
    _hook: Hook

    def __init__(
        self,
        *args: Any,
        compressor: Compressor | None = None,
        page_key: str | Sequence[str] = (),
        sequence: str | None = None,
        fields: str | Sequence[str] | None = None,
        keep_originals: bool = True,
        rerank: bool | int = True,
        skip_payload: str | Sequence[str] = (),
        storage: str | Storage | None = None,
        monitor: Monitor | None = None,
        **kwargs: Any,
    ) -> None:
        options = _options(locals())
        super().__init__(*args, **kwargs)
        is_async = isinstance(self, pymilvus.AsyncMilvusClient)
        self._hook = Hook(pymilvus.AsyncMilvusClient if is_async else pymilvus.MilvusClient, options)

    @property
    def counters(self) -> Counters:
        return self._hook.memory.catalog.counters


class _Blocking(_Hooked):
    def search_pages(
        self,
        collection_name: str,
        query: Any,
        limit: int = 10,
        *,
        filter: str = "",
        filter_params: dict[str, Any] | None = None,
        partition_names: list[str] | None = None,
        offset: int = 0,
        output_fields: list[str] | None = None,
        field: str | None = None,
        tokens_per_request: int | None = None,
        consistency_level: str | None = None,
        timeout: float | None = None,
    ) -> list[PageHit]:
        """The best pages for a (tokens, dim) query, by MaxSim over the rows of each that pass the filter.

        Args:
            filter: A Milvus expression. A value that is set on one row alone counts for the blank rows of its page.
            output_fields: The payload keys to return. The default is all of them.
            field: Which compressed field to search, if there are several.
            tokens_per_request: For servers that cap the vectors in one search.
        """
        return list(self._hook.blocking(self, "search_pages", (), dict(locals())))


class _Async(_Hooked):
    async def search_pages(
        self,
        collection_name: str,
        query: Any,
        limit: int = 10,
        *,
        filter: str = "",
        filter_params: dict[str, Any] | None = None,
        partition_names: list[str] | None = None,
        offset: int = 0,
        output_fields: list[str] | None = None,
        field: str | None = None,
        tokens_per_request: int | None = None,
        consistency_level: str | None = None,
        timeout: float | None = None,
    ) -> list[PageHit]:
        """The best pages for a (tokens, dim) query, as with `MilvusClient.search_pages`."""
        return list(await self._hook.awaited(self, "search_pages", (), dict(locals())))


def _intercepting(hooked: Class) -> Class:
    """Give a class a method for each stock one that has a handler, with its signature and docstring."""

    def method(name: str) -> Callable[..., Any]:
        def blocking(self: Any, *args: Any, **kwargs: Any) -> Any:
            return self._hook.blocking(self, name, args, kwargs)

        async def awaited(self: Any, *args: Any, **kwargs: Any) -> Any:
            return await self._hook.awaited(self, name, args, kwargs)

        return wraps(getattr(hooked, name))(awaited if issubclass(hooked, _Async) else blocking)

    for name in (HANDLERS.keys() - {"search_pages"}) & set(dir(hooked)):
        setattr(hooked, name, method(name))
    return hooked


@_intercepting
class MilvusClient(_Blocking, pymilvus.MilvusClient):  # type: ignore[misc]
    """`pymilvus.MilvusClient`, which also takes the options of `attach`, and has `search_pages`."""


@_intercepting
class AsyncMilvusClient(_Async, pymilvus.AsyncMilvusClient):  # type: ignore[misc]
    """`pymilvus.AsyncMilvusClient`, which also takes the options of `attach`, and has `search_pages`."""


@cache
def _hooked_class(stock_class: type) -> type:
    ours = _Async if issubclass(stock_class, pymilvus.AsyncMilvusClient) else _Blocking
    return _intercepting(type(stock_class.__name__, (ours, stock_class), {}))
