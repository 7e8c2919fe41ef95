"""Storage presets, truncation, hints and budgets for each page, on every store."""

import numpy as np
import pytest

from magic_vdb import Compressor, EncodedPage, Hnsw, Ivf, MigrationError, PageError, SettingsError, Storage
from magic_vdb.scoring import maxsim
from tests import data
from tests.contract.conftest import DOCKER, on
from tests.contract.test_hook import assert_best

ENGINES = ["edge", "local-qdrant", "rig-grpc", "lite-rows", "old-rows", "double-structs", *DOCKER]
both_modes = pytest.mark.parametrize("keep_originals", [True, False], ids=["kept", "alone"])
OFFERED = {
    "edge": ["float32", "int8+hnsw", "4bit", "pq", "binary"],
    "rig-grpc": ["float32", "int8", "4bit", "pq", "binary", Storage(precision="int8", index=Hnsw(m=8, search=64))],
    "lite-rows": ["int8", "int8+hnsw", Storage(index=Ivf(lists=4, probes=4))],
    "old-rows": ["int8", "pq"],
    "double-structs": ["hnsw"],
    "docker-qdrant": ["int8", "4bit", "pq", "binary+hnsw"],
    "docker-rows": ["float16", "int8+hnsw", "pq"],
}
LACKING = {
    "edge": ["ivf"],
    "local-qdrant": ["int8", "4bit", "hnsw"],
    "rig-grpc": ["ivf"],
    "lite-rows": ["pq", "4bit", "binary"],
    "old-rows": ["int8+hnsw"],
    "double-structs": ["float16", "int8", "ivf"],
}


@both_modes
@pytest.mark.parametrize(
    ("site", "storage"), [(kind, one) for kind, some in OFFERED.items() for one in some], indirect=["site"], ids=str
)
def test_a_preset_is_stored_searched_and_verified(site, storage, keep_originals):
    client = site.hooked(Compressor(keep=0.3), storage=storage, keep_originals=keep_originals, rerank=4)
    pages = site.filled(client)
    site.optimize()
    for key in (2, 9):
        [(found, score, _)] = site.search(site.hooked(), query := data.query(pages[key]), 1)
        scored = pages[key] if keep_originals else site.facets()[key]
        assert (found, score) == (key, pytest.approx(maxsim([query], [scored])[0, 0], rel=0.03))
    assert str(storage) in site.migration().status().settings["storage"]
    if keep_originals:
        assert site.migration().verify().ok
    else:
        before = site.facets()[2]
        site.put(client, {30: before})
        np.testing.assert_allclose(site.facets()[30], before, atol=0.03 if storage == "4bit" else 0)


@pytest.mark.parametrize(("site", "presets"), LACKING.items(), indirect=["site"], ids=list(LACKING))
def test_a_preset_that_the_engine_lacks_is_refused_before_anything_is_made(site, presets):
    for storage in presets:
        with pytest.raises(SettingsError, match=r"has no .* storage"):
            site.create(site.hooked(storage=storage))
    assert site.names() == []
    site.filled(site.stock, 2)
    with pytest.raises(SettingsError, match=r"has no .* storage"):
        site.migration(storage=presets[0]).migrate()
    assert site.names() == [""]


@pytest.mark.parametrize(
    ("site", "default"),
    [("local-qdrant", "float16"), ("rig-grpc", "float16"), ("old-rows", "float16"), ("lite-rows", "float16")],
    indirect=["site"],
)
def test_the_default_is_float16_where_there_is_one_and_the_originals_keep_theirs(site, default):
    pages = site.filled(site.hooked(), 2)
    collection = site.collection()
    assert collection.manifest.storage.precision == default
    [stored], facets = site.stored()[1].vectors.values(), site.facets()[1]
    assert np.array_equal(facets, facets.astype(np.float16)) == (default == "float16")
    np.testing.assert_allclose(stored, pages[1], atol=1e-6)


@on("rig-grpc", "lite-rows")
def test_binary_is_refused_for_fit(site, calibration):
    with pytest.raises(SettingsError, match="binary storage would ruin"):
        site.hooked(Compressor(calibration, method="fit"), storage="binary")


@on("edge")
def test_a_migration_to_binary_storage_chooses_a_method_that_suits_it(site):
    site.filled(site.stock, 40)
    site.migration(storage="binary").migrate()
    assert site.collection().manifest.compressor.method.name == "ward"


@on("rig-grpc")
@pytest.mark.parametrize("scale", [1e-5, 1e6])
def test_lengths_that_float16_would_spoil_are_refused(site, scale):
    site.create(client := site.hooked(), "dot")
    with pytest.raises(PageError, match="storage='float32'"):
        site.put(client, {0: scale * data.page(0)})
    assert not site.dump()


@on(*ENGINES)
@both_modes
def test_truncated_facets_get_truncated_queries(site, keep_originals):
    compressor = Compressor(keep=0.3, dimensions=32)
    pages = site.filled(site.hooked(compressor, keep_originals=keep_originals))
    site.assert_holds(pages, compressor)
    query, facets = data.query(pages[5]), site.facets()
    assert_best(site.search(site.hooked(rerank=False), 2 * query), compressor.truncate(query), facets)
    if keep_originals:
        assert_best(site.search(site.hooked(rerank=4), query, 1), query, pages, 1)
        assert site.migration().verify(queries=[query]).agreement.mean == 1
    else:
        site.put(client := site.hooked(), {30: facets[5]})
        np.testing.assert_array_equal(site.facets()[30], facets[5])
        with pytest.raises(PageError, match="dimension 32, expected 48"):
            site.put(client, {31: data.page(0, dim=32)})


@on(*ENGINES)
@both_modes
def test_hints_travel_in_the_payload(site, keep_originals):
    compressor = Compressor(method="prune-merge:charts")
    site.create(client := site.hooked(compressor, keep_originals=keep_originals))
    pages = {key: EncodedPage(data.page(key), (6, 6, 2), np.random.default_rng(key).random(40)) for key in range(4)}
    with pytest.raises(ValueError, match=r"page 1 has no attention or grid"):
        site.put_hinted(client, {0: pages[0], 1: EncodedPage(data.page(1))})
    assert not site.dump()
    site.put_hinted(client, pages)
    site.assert_holds(pages, compressor)
    assert site.search(client, data.query(data.page(2)), 1)[0][0] == 2
    if keep_originals:
        # Other hints make other facets, and the originals hold what a repair or a rebuild needs.
        site.delete(site.stock, [3])
        site.put_hinted(site.stock, changed := {3: EncodedPage(data.page(3), (6, 6), np.arange(40))})
        assert site.migration().verify(repair=True).repaired == [3]
        site.migration(method="rows:columns").migrate(rebuild=True)
        site.assert_holds(pages | changed, Compressor(method="rows:columns"))


@on("edge", "rig-grpc", "lite-rows")
def test_a_migration_changes_storage_dimensions_and_budgets(site):
    pages = site.filled(site.stock)
    site.migration(storage="float32", keep=0.2, per_page=True).migrate()
    site.migration(per_page=True).migrate()
    site.assert_holds(pages, Compressor(keep=0.2).balanced(pages.values()))
    with pytest.raises(MigrationError, match="storage"):
        site.migration(storage="int8").migrate()
    site.migration(storage="int8", dimensions=32, per_page=False).migrate(rebuild=True)
    site.assert_holds(pages, Compressor(keep=0.2, dimensions=32))
    site.migration().finalize()
    site.put(client := site.hooked(), {40: data.page(40)})
    assert site.search(client, data.query(data.page(40)), 1)[0][0] == 40


@on("rig-grpc")
def test_facets_that_are_copied_between_kinds_of_storage_are_never_compressed_again(site):
    facets = data.page(0)
    for storage in ("float32", "float16", "4bit", "int8", "float32"):
        site.reset()
        site.create(client := site.hooked(Compressor(keep=0.3), storage=storage, keep_originals=False))
        for _ in range(2):
            site.put(client, {0: facets})
            facets = site.facets()[0]
            assert len(facets) == 12 + (storage == "4bit")


@on("rig-grpc", "double-structs")
def test_a_rebuild_that_no_page_suits_changes_nothing(site):
    pages = site.filled(site.hooked())
    with pytest.raises(SettingsError, match=r"was not changed.*no attention"):
        site.migration(method="prune").migrate(rebuild=True)
    site.assert_holds(pages, Compressor())


@on("rig-grpc")
def test_edited_hints_are_found_by_verify_and_a_rebuild_can_return_to_a_default_variant(site):
    site.create(client := site.hooked(Compressor(method="rows:columns"), storage="int8"))
    site.put_hinted(client, {0: EncodedPage(data.page(0), (5, 8))})
    client.set_payload(site.name, {"a": 1}, [0])
    assert site.migration().verify().ok
    client.set_payload(site.name, (turned := EncodedPage(data.page(0), (8, 5))).payload(), [0])
    assert site.migration().verify(repair=True).repaired == [0]
    site.assert_holds({0: turned}, Compressor(method="rows:columns"))
    site.migration(method="rows", storage="hnsw").migrate(rebuild=True)
    site.assert_holds({0: turned}, Compressor(method="rows"))
    assert site.migration().status().settings["storage"] == "int8+hnsw"


@on("rig-grpc")
def test_hints_that_were_spoiled_without_the_hook_break_no_search(site):
    site.create(client := site.hooked(Compressor(method="rows")))
    site.put_hinted(client, {key: EncodedPage(data.page(key), (5, 8)) for key in range(2)})
    site.stock.set_payload(site.name, {"magic_hints": "nonsense"}, [0])
    assert site.search(site.hooked(), data.query(data.page(0)), 1)[0][0] == 0
    assert [page for page, _ in site.migration().verify().bad] == [0]
