"""The database `qdrant-edge:FOLDER`: Qdrant's own engine, embedded, with a shard for each collection."""

from magic_vdb.errors import needs_extra

with needs_extra("edge"):
    import qdrant_edge  # noqa: F401
