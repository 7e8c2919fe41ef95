"""A stand-in for a Qdrant server: the real Rust engine behind loopback gRPC and REST, with the server's limits."""

from contextlib import contextmanager

from tests.rigs.qdrant.engine import Engine
from tests.rigs.qdrant.grpc_server import serve_grpc
from tests.rigs.qdrant.rest_server import serve_rest


@contextmanager
def serve(engine):
    """Yields the arguments that connect a client."""
    with serve_grpc(engine) as grpc_port, serve_rest(engine) as port:
        yield {"host": "127.0.0.1", "port": port, "grpc_port": grpc_port, "check_compatibility": False}


__all__ = ["Engine", "serve"]
