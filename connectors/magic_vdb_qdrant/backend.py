"""The stock backend, seen as blocking whether or not it is async."""

import threading
from collections.abc import Callable
from typing import Any, Literal
from weakref import WeakKeyDictionary

import grpc
from qdrant_client.http.exceptions import UnexpectedResponse

from magic_vdb.store.bridge import Blocking, run_now

_turns: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


class Backend(Blocking):
    @property
    def transport(self) -> Literal["local", "rest", "grpc"]:
        prefer_grpc = getattr(self.stock, "_prefer_grpc", None)
        return "local" if prefer_grpc is None else "grpc" if prefer_grpc else "rest"

    def in_turn(self, call: Callable[[], Any]) -> Any:
        """A `run` for a blocking backend. Local mode is not safe for threads, so there they take turns."""
        if self.transport != "local":
            return run_now(call)
        with _turns.setdefault(self.stock, threading.RLock()):
            return run_now(call)


def is_refusal(error: Exception) -> bool:
    """Whether the server will not take a request as it stands, as opposed to having failed."""
    if isinstance(error, UnexpectedResponse):
        return error.status_code in (400, 403)
    codes = grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.PERMISSION_DENIED
    return isinstance(error, grpc.RpcError) and error.code() in codes


def is_forbidden(error: Exception) -> bool:
    if isinstance(error, UnexpectedResponse):
        return error.status_code in (401, 403)
    codes = grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.UNAUTHENTICATED
    return isinstance(error, grpc.RpcError) and error.code() in codes


def is_not_found(error: Exception) -> bool:
    """Each transport has its own way to say that a collection does not exist."""
    if isinstance(error, UnexpectedResponse):
        return error.status_code == 404
    if isinstance(error, grpc.RpcError):
        return bool(error.code() == grpc.StatusCode.NOT_FOUND)
    return isinstance(error, ValueError) and str(error).startswith("Collection ") and str(error).endswith("not found")
