"""Sends a client's calls through our handlers."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from magic_vdb.store import Catalog, HookOptions
from magic_vdb.store.bridge import Run, by_keyword, in_thread, run_now
from magic_vdb_milvus import lifecycle, search, writes
from magic_vdb_milvus.backend import Backend, Connection
from magic_vdb_milvus.call import Call
from magic_vdb_milvus.expressions import one_of
from magic_vdb_milvus.table import Table

HANDLERS: dict[str, Callable[[Call], Any]] = lifecycle.HANDLERS | writes.HANDLERS | search.HANDLERS
_OF_ROWS = {*writes.HANDLERS, *search.HANDLERS} - {"search_pages"}


class EscapedIds:
    """The stock client puts string ids between quotes as they are, so that one with a quote in it becomes a filter."""

    def _pack_pks_expr(self, schema_dict: dict[str, Any], pks: list[Any]) -> str:
        table = Table(schema_dict)
        return one_of(table.primary, table.keys(pks))


class Hook:
    def __init__(self, stock_class: type, options: HookOptions) -> None:
        self.catalog = Catalog(options)
        self.stock_class = stock_class
        self._connection = Connection()

    def blocking(
        self, client: Any, method: str, args: tuple[Any, ...], kwargs: dict[str, Any], run: Run = run_now
    ) -> Any:
        stock = unhooked(client, self.stock_class)
        arguments = by_keyword(getattr(stock, method), args, kwargs) if args else kwargs
        call = Call(Backend(stock, run, self._connection), self.catalog, method, arguments)
        return self.catalog.run(
            call.name, method, partial(HANDLERS[method], call), writing=method not in search.HANDLERS
        )

    async def awaited(self, client: Any, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        await client._get_connection()  # It connects lazily, and only whoever connected can close.
        if method in _OF_ROWS and self.catalog.passes(args[0] if args else kwargs.get("collection_name", "")):
            return await getattr(unhooked(client, self.stock_class), method)(*args, **kwargs)
        return await in_thread(partial(self.blocking, client, method, args, kwargs))


def unhooked(client: Any, stock_class: type) -> Any:
    """A stock client with the same state. Stock methods call each other, and must not come back through the hook."""
    twin: Any = object.__new__(_twin_class(stock_class))
    twin.__dict__ = client.__dict__
    return twin


@cache
def _twin_class(stock_class: type) -> type:
    return type(stock_class.__name__, (EscapedIds, stock_class), {"__del__": lambda _: None})
