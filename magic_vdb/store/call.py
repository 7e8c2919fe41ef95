"""One call that a hook has intercepted."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from magic_vdb.store.bridge import Blocking
from magic_vdb.store.catalog import Catalog
from magic_vdb.store.collection import Collection
from magic_vdb.store.server import Server

Client = TypeVar("Client", bound=Blocking)


@dataclass(frozen=True)
class Intercepted(ABC, Generic[Client]):
    backend: Client
    catalog: Catalog
    method: str
    args: dict[str, Any]

    @property
    @abstractmethod
    def server(self) -> Server: ...

    @property
    def name(self) -> str:
        """The collection or alias that the user named."""
        return str(self.args.get("collection_name", ""))

    def collection(self, *, writing: bool) -> Collection | None:
        """None for a collection that passes through."""
        return self.catalog.find(self.server, self.name, writing=writing)

    def forward(self, **changes: Any) -> Any:
        """Make the user's call on the stock client, with some arguments changed."""
        return getattr(self.backend, self.method)(**self.args | changes)

    def forward_and_forget(self) -> Any:
        """For a call that may change what a name stands for. Aliases need no twin, as names are resolved first."""
        try:
            return self.forward()
        finally:
            self.catalog.forget()
