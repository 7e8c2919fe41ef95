"""What migrating means on Qdrant in particular."""

import uuid

import pytest
from qdrant_client import models as m

from magic_vdb import Migration, MigrationError
from tests import data
from tests.qdrant.conftest import REMOTE, on
from tests.qdrant.shapes import assert_mirrored, dense, dump, filled, multi, points


@on(*REMOTE)
def test_shard_keys_indexes_replication_and_metadata_are_carried_over(site):
    sharding = {"sharding_method": m.ShardingMethod.CUSTOM, "replication_factor": 2, "metadata": {"owner": "search"}}
    site.stock.create_collection("c", multi(), **sharding)
    site.stock.create_payload_index("c", "doc", m.PayloadSchemaType.KEYWORD)
    given = points(data.pages(6))
    given[5].id = str(uuid.uuid4())
    for key, some in (("eu", given[:2]), (7, given[2:])):
        site.stock.create_shard_key("c", key)
        site.stock.upsert("c", some, shard_key_selector=key)
    Migration(site.stock, "c").migrate()
    assert_mirrored(site.stock)
    assert site.stock.count("c__facets", shard_key_selector="eu").count == 2
    assert (site.engine.indexes["c__facets"], site.engine.created["c__facets"].replication_factor) == ({"doc"}, 2)
    site.hooked().update_collection("c", collection_params=m.CollectionParamsDiff(replication_factor=3))
    assert site.engine.created["c__facets"].replication_factor == 3

    Migration(site.stock, "c").finalize()
    assert site.stock.get_collection("c").config.metadata["owner"] == "search"
    assert {key: payload for key, (payload, _) in dump(site.stock, "c").items()} == {p.id: p.payload for p in given}


@on("local", "grpc")
def test_other_vectors_stay_with_the_originals_and_block_finalize(site):
    site.stock.create_collection("c", {"page": multi(), "title": dense()})
    site.stock.upsert("c", [*points(data.pages(2), "page"), m.PointStruct(id=9, vector={"title": [1, 0, 0, 0]})])
    assert Migration(site.stock, "c").migrate().pages == 3
    assert_mirrored(site.stock, fields=["page"])
    with pytest.raises(MigrationError, match=r"hold \['title'\]"):
        Migration(site.stock, "c").finalize()


@on("grpc")
def test_an_upload_that_is_under_way_notices_a_migration(site):
    filled(site.stock, 2)

    def pages():
        for index, page in enumerate(data.pages(12)):
            if index == 6:
                Migration(site.stock, "c").migrate()
            yield page

    site.hooked().upload_collection("c", pages(), ids=range(12), batch_size=2, wait=True)
    assert len(dump(site.stock, "c")) == 12
    assert_mirrored(site.stock)


@on("local")
def test_a_folder_that_is_open_in_one_thread_can_be_migrated(site, tmp_path):
    client = type(site.stock)(path=str(tmp_path / "folder"))
    filled(client, 3)
    assert Migration(client, "c").migrate().pages == 3
