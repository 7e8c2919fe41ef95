"""What a hooked client does on every store."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from magic_vdb import Calibration, Compressor, ManifestError, PageError, SettingsError
from magic_vdb.scoring import maxsim
from tests import data
from tests.contract.conftest import CLIENTS, DOCKER, SYNC, on
from tests.contract.edge_site import Edge


def assert_best(hits, query, pages, limit=3):
    scores = dict(zip(pages, maxsim([query], list(pages.values()))[0].tolist(), strict=True))
    best = sorted(scores, key=scores.get, reverse=True)[:limit]
    assert [hit[0] for hit in hits] == best
    assert [hit[1] for hit in hits] == pytest.approx([scores[key] for key in best], abs=1e-3)


def test_writes_reach_the_facets_and_searches_score_the_originals(site, calibration):
    compressor = Compressor(calibration, method="fit")
    client = site.hooked(compressor, rerank=8)
    pages = site.filled(client, 20)
    site.assert_holds(pages, compressor)
    query = data.query(pages[7])
    assert_best(site.search(client, 3 * query, 1), query, pages, 1)
    assert site.search(client, query, 1)[0][2] == {"doc": "d1"}
    assert_best(site.search(client, query, doc="d2"), query, {k: page for k, page in pages.items() if k % 3 == 2})
    assert site.search(client, query, doc="none") == []
    assert (client.counters.pages_compressed, client.counters.searches_fell_back) == (20, 0)

    # Another client needs no calibration.
    other = site.hooked()
    pages |= {7: data.page(100, 12), 8: data.page(101, 90)}
    site.overwrite(other, {key: pages[key] for key in (7, 8)})
    site.delete(other, [1, 2])
    site.delete_doc(other, "d0")
    pages = {key: page for key, page in pages.items() if key % 3 and key > 2}
    site.assert_holds(pages, compressor)
    assert_best(site.search(other, query, 30), query, pages, 30)

    assert set(site.names()) - {"__facets"} == ({""} if isinstance(site, Edge) else {"", "__calibration"})
    site.drop(client)
    assert site.names() == []


@pytest.mark.parametrize("options", [{"rerank": False}, {"keep_originals": False}], ids=["no-rerank", "alone"])
def test_facets_alone_give_their_own_scores(site, calibration, options):
    compressor = Compressor(calibration, method="fit")
    client = site.hooked(compressor, **options)
    pages = site.filled(client)
    site.overwrite(client, {3: (shorter := data.page(50, 11))})
    site.delete(client, [4])
    pages = {key: page for key, page in (pages | {3: shorter}).items() if key != 4}
    site.assert_holds(pages, compressor)
    query, facets = data.query(pages[5]), site.facets()
    assert_best(site.search(client, 2 * query), query, facets)
    hits = site.search(client, query, doc="d2")
    assert_best(hits, query, {key: rows for key, rows in facets.items() if key % 3 == 2})
    assert hits[0][2] == {"doc": "d2"}
    assert bool(site.originals()) == ("rerank" in options)


@on(*SYNC)
def test_the_dot_product_keeps_lengths_and_other_metrics_are_refused(site):
    client = site.hooked()
    with pytest.raises(SettingsError, match="only cosine and dot"):
        site.create(client, "l2")
    assert site.names() == []
    pages = {key: page * (1 + key) for key, page in enumerate(data.pages(5))}
    site.create(client, "dot")
    site.put(client, pages)
    site.assert_holds(pages, Compressor())
    assert_best(site.search(client, query := data.query(data.page(0))), query, pages)


@on(*SYNC)
@pytest.mark.parametrize("keep_originals", [True, False])
def test_a_bad_page_stops_its_batch(site, keep_originals):
    client = site.hooked(keep_originals=keep_originals)
    site.create(client)
    nan = data.page(1)
    nan[5, 2] = np.nan
    for page, cause in [(nan, "NaN in row 5"), (data.page(1, dim=32), "dimension 32"), (0 * data.page(1), "zeros")]:
        with pytest.raises(PageError, match=f"page 1 .*{cause}"):
            site.put(client, {0: data.page(0), 1: page})
    assert not site.dump()


@on(*SYNC)
def test_a_client_for_another_model_is_refused(site, calibration):
    site.create(site.hooked(Compressor(calibration)))
    other = Calibration(calibration.tokens, model="another")
    with pytest.raises(ManifestError, match="another"):
        site.put(site.hooked(Compressor(other)), {0: data.page(0)})
    assert not site.dump()


@on(*SYNC)
@pytest.mark.parametrize("rerank", [2, False])
def test_writes_without_the_hook_neither_hide_nor_invent_a_page(site, rerank):
    client = site.hooked(rerank=rerank)
    pages = site.filled(client)
    site.put(site.stock, {40: data.page(40), 41: data.page(41)})
    site.delete(site.stock, [5])
    assert site.search(client, data.query(data.page(40)), 1)[0][0] == 40
    assert 40 not in [hit[0] for hit in site.search(client, data.query(data.page(40)), doc="d0")]
    assert 5 not in [hit[0] for hit in site.search(client, data.query(pages[5]))]


@on(*CLIENTS)
def test_an_alias_leads_to_the_facets(site):
    client = site.hooked()
    pages = site.filled(client, 3)
    site.alias(alias := f"{site.name}_alias")
    site.put(client, {3: data.page(3)}, name=alias)
    site.assert_holds(pages | {3: data.page(3)}, Compressor())
    assert site.search(client, data.query(data.page(3)), 1, name=alias)[0][0] == 3


@on(*CLIENTS)
def test_a_collection_made_without_the_hook_passes_through(site, caplog):
    pages = site.filled(site.stock, 4)
    client = site.hooked()
    site.put(client, {4: data.page(4)})
    assert_best(site.search(client, query := data.query(pages[2])), query, pages | {4: data.page(4)})
    assert site.names() == [""]
    assert caplog.text.count("magic-vdb migrate") == 1


@on("edge", "rig-grpc", "double-structs", "docker-qdrant", "docker-structs")
def test_writers_racing_on_the_same_pages_converge(site):
    site.filled(client := site.hooked(), 3)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda seed: site.overwrite(client, {seed % 2: data.page(seed, 20 + seed)}), range(24)))
    site.assert_holds(site.originals(), Compressor())


@on("edge", "rig-grpc", "lite-rows", "double-structs", *DOCKER)
@pytest.mark.parametrize("keep_originals", [True, False])
def test_a_larger_collection_is_searched_through_its_summaries(site, learned, keep_originals):
    pages = site.filled(site.hooked(Compressor(learned), keep_originals=keep_originals), 400)
    site.optimize()
    client = site.hooked()  # It fetches the summary from the database.
    for key in (3, 250, 399):
        query = data.query(pages[key], seed=1000)
        assert_best(site.search(client, query, 1), query, pages if keep_originals else site.facets(), 1)
    assert [path.partition(">")[0] for path in client.counters.paths] == ["summary"]
    assert client.counters.searches_fell_back == 0


@on("local-qdrant", "lite-rows")
def test_an_option_that_an_existing_collection_overrules_is_named(site, caplog):
    site.create(site.hooked(Compressor(keep=0.5)))
    site.put(site.hooked(), {0: data.page(0)})
    site.put(site.hooked(Compressor(keep=0.5)), {1: data.page(1)})
    assert not [record for record in caplog.records if record.name == "magic_vdb"]
    site.put(site.hooked(Compressor(keep=0.05, method="kmeans"), keep_originals=False), {2: data.page(2)})
    for words in ("keep is 0.5, not 0.05", "method is 'ward', not 'kmeans'", "keep_originals is True, not False"):
        assert caplog.text.count(words) == 1
