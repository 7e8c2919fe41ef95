"""Drop-in Qdrant clients that compress multivectors. Only the import line changes."""

from magic_vdb.errors import needs_extra

with needs_extra("qdrant"):
    from qdrant_client import models

from magic_vdb_qdrant.client import AsyncQdrantClient, QdrantClient, attach

__all__ = ["AsyncQdrantClient", "QdrantClient", "attach", "models"]
