"""Stands in for a client's private backend, the one layer that sees floats for REST, gRPC and local mode alike."""

import inspect
import logging
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import qdrant_client

from magic_vdb import MagicError
from magic_vdb.store import HookOptions
from magic_vdb.store.bridge import Run, in_thread, run_now
from magic_vdb_qdrant import schema, search, uploads, writes
from magic_vdb_qdrant.backend import Backend
from magic_vdb_qdrant.call import Call
from magic_vdb_qdrant.catalog import Catalog
from magic_vdb_qdrant.store import QdrantStore

log = logging.getLogger("magic_vdb")

HANDLERS: dict[str, Callable[[Call], Any]] = schema.HANDLERS | writes.HANDLERS | uploads.HANDLERS | search.HANDLERS


class Hook:
    """Sends the methods in HANDLERS through our logic, and everything else straight to the stock backend."""

    def __init__(self, stock: Any, options: HookOptions, init_options: dict[str, Any]) -> None:
        self.stock = stock
        self._catalog = Catalog(options)
        self._init_options = init_options
        self._is_async = inspect.iscoroutinefunction(stock.upsert)
        for method in HANDLERS:
            awaited = inspect.iscoroutinefunction(getattr(self.stock, method))
            setattr(self, method, partial(self._awaited if awaited else self._blocking, method))

    @classmethod
    def install(cls, client: Any, options: HookOptions) -> "Hook":
        stock = client._client.stock if type(client._client) is Hook else client._client
        hook = client._client = cls(stock, options, client.init_options)
        return hook

    def store(self, name: str) -> QdrantStore | None:
        """A blocking client's `Store` for a compressed collection."""
        backend = Backend(self.stock)
        collection = self._catalog.find(backend, name, writing=True)
        return QdrantStore(backend, collection) if collection else None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The stock client, LangChain and LlamaIndex all ask `isinstance` of the backend."""
        return type(self.stock)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        """An in-memory client can be copied and pickled. The copy reads the manifests afresh."""
        return Hook, (self.stock, self._catalog.options, self._init_options)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "stock"), name)

    async def _awaited(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        return await in_thread(partial(self._handle, self.stock, method, args, kwargs))

    def _blocking(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_async or Backend(self.stock).transport == "local":
            return self._handle(self.stock, method, args, kwargs, run_now)
        # An async client's uploads block its loop, so, like the stock ones, they use a connection of their own.
        options: dict[str, Any] = {**self._init_options, "check_compatibility": False}
        with closing(qdrant_client.QdrantClient(**options)) as twin:
            return self._handle(twin._client, method, args, kwargs, run_now)

    def _handle(self, stock: Any, method: str, args: tuple[Any, ...], kwargs: dict[str, Any], run: Run) -> Any:
        if args:
            kwargs |= zip(inspect.signature(getattr(stock, method)).parameters, args, strict=False)
        call = Call(Backend(stock, run), self._catalog, method, kwargs)
        try:
            return HANDLERS[method](call)
        except Exception as error:
            # Ingestion scripts often swallow exceptions, and a page that is not stored must leave a trace.
            if isinstance(error, MagicError) or (method not in search.HANDLERS and self._catalog.knows(call.name)):
                log.error("%s on %r failed: %s", method, call.name, error)
            raise
