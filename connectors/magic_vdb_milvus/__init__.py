"""Drop-in Milvus clients that compress multivectors. Only the import line changes."""

from magic_vdb.errors import needs_extra

with needs_extra("milvus"):
    from pymilvus import DataType
    from pymilvus.client.embedding_list import EmbeddingList

from magic_vdb.store import PageHit
from magic_vdb_milvus.client import AsyncMilvusClient, MilvusClient, attach

__all__ = ["AsyncMilvusClient", "DataType", "EmbeddingList", "MilvusClient", "PageHit", "attach"]
