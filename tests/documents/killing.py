"""Stop a command at one of its changes to an embedded database."""

from itertools import count

import pytest
from pymilvus.client.grpc_handler import GrpcHandler
from qdrant_client.local.qdrant_local import QdrantLocal

from magic_vdb_edge import folder

CHANGES = {
    QdrantLocal: ["create_collection", "update_collection", "delete_collection", "upsert", "delete"],
    GrpcHandler: ["create_collection", "alter_collection_properties", "insert_rows", "upsert_rows", "delete"],
    folder.Shard: ["update", "note"],
}


class Killed(BaseException):
    pass


def is_killed(command, step):
    """At its nth change, if it makes so many. On Milvus, all but the last row of that write arrive."""
    steps = count()

    def dying(real, name):
        def call(self, *arguments, **options):
            if (now := next(steps)) < step:
                return real(self, *arguments, **options)
            if now == step and name.endswith("_rows") and len(arguments[1]) > 1:
                real(self, arguments[0], arguments[1][:-1], *arguments[2:], **options)
            raise Killed

        return call

    with pytest.MonkeyPatch.context() as patch:
        for owner, names in CHANGES.items():
            for name in names:
                patch.setattr(owner, name, dying(getattr(owner, name), name))
        try:
            command()
        except Killed:
            return True
    return False
