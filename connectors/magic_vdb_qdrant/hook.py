"""Stands in for a client's private backend, the one layer that sees floats for REST, gRPC and local mode alike."""

import inspect
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import qdrant_client

from magic_vdb.store import Catalog, Counters, HookOptions
from magic_vdb.store.bridge import Run, by_keyword, in_thread, run_now
from magic_vdb_qdrant import schema, search, uploads, writes
from magic_vdb_qdrant.backend import Backend
from magic_vdb_qdrant.call import Call

HANDLERS: dict[str, Callable[[Call], Any]] = schema.HANDLERS | writes.HANDLERS | uploads.HANDLERS | search.HANDLERS


class Hook:
    """Sends the methods in HANDLERS through our logic, and everything else straight to the stock backend."""

    def __init__(self, stock: Any, options: HookOptions, counters: Counters, init_options: dict[str, Any]) -> None:
        self.stock = stock
        self._catalog = Catalog(options, counters)
        self._init_options = init_options
        self._is_async = inspect.iscoroutinefunction(stock.upsert)
        for method in HANDLERS:
            awaited = inspect.iscoroutinefunction(getattr(self.stock, method))
            setattr(self, method, partial(self._awaited if awaited else self._blocking, method))

    @classmethod
    def install(cls, client: Any, options: HookOptions) -> None:
        client.counters = Counters()
        client._client = cls(cls.unhooked(client), options, client.counters, client.init_options)

    @staticmethod
    def unhooked(client: Any) -> Any:
        return client._client.stock if type(client._client) is Hook else client._client

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The stock client, LangChain and LlamaIndex all ask `isinstance` of the backend."""
        return type(self.stock)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        """An in-memory client can be copied and pickled. The copy reads the manifests afresh."""
        return Hook, (self.stock, self._catalog.options, self._catalog.counters, self._init_options)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "stock"), name)

    async def _awaited(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        stock = getattr(self.stock, method)
        call = Call(Backend(self.stock), self._catalog, method, by_keyword(stock, args, kwargs))
        if method not in schema.HANDLERS and self._catalog.passes(call.name):
            return await stock(**call.args)
        entry = self._catalog.recent(call.name)
        if method in search.HANDLERS and entry and entry.collection and not entry.collection.manifest.keep_originals:
            changes = self._catalog.run(
                call.name, method, partial(search.in_place, call, entry.collection), writing=False
            )
            return await stock(**call.args | changes)
        return await in_thread(partial(self._handle, self.stock, method, args, kwargs))

    def _blocking(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_async or Backend(self.stock).transport == "local":
            return self._handle(self.stock, method, args, kwargs, Backend(self.stock).in_turn)
        # An async client's uploads block its loop, so, like the stock ones, they use a connection of their own.
        options: dict[str, Any] = {**self._init_options, "check_compatibility": False}
        with closing(qdrant_client.QdrantClient(**options)) as twin:
            return self._handle(twin._client, method, args, kwargs, run_now)

    def _handle(self, stock: Any, method: str, args: tuple[Any, ...], kwargs: dict[str, Any], run: Run) -> Any:
        call = Call(Backend(stock, run), self._catalog, method, by_keyword(getattr(stock, method), args, kwargs))
        handle = partial(HANDLERS[method], call)
        return self._catalog.run(call.name, method, handle, writing=method not in search.HANDLERS)
