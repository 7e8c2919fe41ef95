"""Every private name of qdrant-client that we use, each difference between its versions, and nothing else."""

from importlib.metadata import version
from typing import Any, Literal

import numpy as np
from qdrant_client import models

from magic_vdb.errors import too_old

INSTALLED = version("qdrant-client")
VERSION = tuple(map(int, INSTALLED.split(".")[:2]))
if VERSION < (1, 18):
    raise too_old("qdrant-client", INSTALLED, "1.18")

CODES_IN_MEMORY: dict[str, Any] = {"memory": "pinned"} if hasattr(models, "Memory") else {"always_ram": True}
"""The setting of a quantization that keeps its codes in memory."""
ON_DISK: dict[str, Any] = {"on_disk": True} | ({"memory": None} if hasattr(models, "Memory") else {})
"""The settings of a vector that leave it on disk."""


def memory(settings: Any) -> str | None:
    """Where a vector or its codes are kept, such as "cold", by a setting that came in 1.19."""
    return placed.value if (placed := getattr(settings, "memory", None)) else None


def four_bits() -> models.Datatype:
    if not hasattr(models.Datatype, "TURBO4"):
        raise too_old("qdrant-client", INSTALLED, "1.19", "4bit storage")
    return models.Datatype.TURBO4


def wants_prefetch_scores(request: models.QueryRequest) -> bool:
    """It can from 1.21."""
    return bool(getattr(request, "with_prefetch_scores", False))


def backend_of(client: Any) -> Any:
    """The object behind a client that speaks REST, gRPC or local mode. It is the one layer that sees floats for all."""
    return client._client


def replace_backend(client: Any, backend: Any) -> None:
    client._client = backend


def transport(backend: Any) -> Literal["local", "rest", "grpc"]:
    prefer_grpc = getattr(backend, "_prefer_grpc", None)
    return "local" if prefer_grpc is None else "grpc" if prefer_grpc else "rest"


def is_early_local(backend: Any) -> bool:
    """Before 1.20, local mode differs from a server in three ways that our vectors run into.

    A stage's filter does not reach its prefetches, `update_vectors` stops at the first point that its filter leaves
    out, and a search fails on any point that lacks the multivector.
    """
    return VERSION < (1, 20) and transport(backend) == "local"


def fill_lacking_multivectors(local: Any, name: str) -> None:
    """With a row of zeros. Local mode goes on counting such a vector as absent."""
    collection = local._get_collection(name)
    for field, held in collection.multivectors.items():
        for at in (at for at, rows in enumerate(held) if not rows.size):
            held[at] = np.zeros((1, collection.multivectors_config[field].size), np.float32)


def spelled(given: str, canonical: str) -> str:
    """The spelling of a UUID to use. Before 1.20, local mode takes each spelling for another id."""
    return given if VERSION < (1, 20) else canonical


def grpc_timeout(backend: Any) -> Any:
    return backend._timeout
