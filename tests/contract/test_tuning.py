"""`tune`, the tuning before a cut-over, and what a client reports of its own searches."""

import numpy as np
import pytest
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from tenacity import Retrying, stop_after_delay, wait_fixed

from magic_vdb import Compressor, MigrationError, Monitor, SettingsError, VerificationError
from magic_vdb.documents import queries as query_files
from magic_vdb.formats.manifest import Depths
from magic_vdb.migration import recall, tuning
from magic_vdb.scoring import agreement, maxsim, top
from magic_vdb.search import stages
from tests import data
from tests.contract import sites
from tests.contract.conftest import on

BOTH = "rig-grpc", "lite-rows"


def families(count, size=12):
    """Short pages in families that are much alike, so that a query's best 10 stand out as they do in real data."""
    rng = np.random.default_rng(0)
    kin = [data.page(family, 8) for family in range(-(-count // size))]
    return [data.unit(kin[at // size] + 0.07 * rng.standard_normal(kin[0].shape)) for at in range(count)]


def asked(pages, count, seed=0):
    rng = np.random.default_rng(seed)
    return [data.query(pages[at], seed + at, 4) for at in rng.integers(len(pages), size=count)]


def filled(site, client, pages):
    site.create(client)
    site.put(client, dict(enumerate(pages)))


def store_depths(site, **depths):
    collection = site.collection()
    site.database.apply(collection, collection.manifest.but(depths=Depths(**depths)))


def eventually(check):
    for attempt in Retrying(stop=stop_after_delay(30), wait=wait_fixed(0.05), reraise=True):
        with attempt:
            assert check()


@on("edge", *BOTH)
def test_tuned_depths_give_their_recall_on_other_queries(site):
    pages, others = families(480), site.hooked()
    filled(site, site.hooked(Compressor(facets=3)), pages)
    result = site.migration().tune(asked(pages, 40), recall=0.9)
    assert result.chosen.recall.low >= 0.9 > max([0, *(one.recall.low for one in result.trials[:-2])])
    assert site.migration().status().search["summary"] == result.chosen.summary < 200
    unseen = asked(pages, 20, seed=1)
    found = [[key for key, _, _ in site.search(others, query, 10)] for query in unseen]
    assert np.mean(list(map(agreement, found, top(maxsim(unseen, pages), 10)))) >= 0.9
    assert all(path.startswith("summary") for path in others.counters.paths)


@on(*BOTH)
@pytest.mark.parametrize("doubt", ["made from pages", "too few", "one filter"])
def test_doubtful_queries_do_not_lower_the_depths(site, doubt, monkeypatch):
    monkeypatch.setattr(recall, "_MADE_UP", 10)
    pages = families(300)
    filled(site, site.hooked(Compressor(facets=3)), pages)
    store_depths(site, pages=stages.rounded(300), summary=120, facets=40)
    only = '{"must": {"key": "doc", "match": {"value": "d1"}}}' if isinstance(site, sites.Qdrant) else 'doc == "d1"'
    queries = {"made from pages": None, "too few": asked(pages, 1), "one filter": asked(pages, 10)}[doubt]
    result = site.migration().tune(queries, recall=0.8, filter=only if doubt == "one filter" else None)
    assert (result.chosen.summary, result.chosen.facets) == (120, 40)
    assert doubt in result.advice[0]


@on("rig-grpc")
def test_a_migration_goes_live_only_on_depths_that_meet_the_target(site, monkeypatch):
    for name, value in {"_DEEPEST": 30, "_DEEPER": 0, "_LAST_RESORT": 30}.items():
        monkeypatch.setattr(tuning, name, value)
    monkeypatch.setattr(stages, "_usual_depths", lambda _: Depths(pages=400, summary=30, facets=20))
    monkeypatch.setattr("magic_vdb.migration.planning.calibrated", lambda *_: None)
    pages = data.pages(300, rows=8)
    filled(site, site.stock, pages)
    with pytest.raises(VerificationError, match=r"no depths are sure to give a recall of 0\.98.*summaries miss too"):
        site.migration().migrate(queries=asked(pages, 40))
    assert site.migration().status().state == "building"
    assert not site.migration().tune(asked(pages, 40)).ok
    assert site.collection().manifest.depths is None

    monkeypatch.setattr(tuning, "_LAST_RESORT", 10_000)
    report = site.migration().cutover(queries=asked(pages, 40))
    assert report.agreement.mean >= 0.98
    assert site.collection().manifest.depths == report.tuning.depths


@on("rig-grpc")
def test_a_cutover_tunes_again_for_a_higher_target_than_the_stored_one(site, monkeypatch):
    monkeypatch.setattr(recall, "_MADE_UP", 40)
    filled(site, site.hooked(Compressor(facets=3)), families(300))
    store_depths(site, pages=stages.rounded(300), summary=20, facets=20, recall=0.6)
    site.migration().rollback()
    assert site.migration().cutover(recall=0.5).tuning is None
    site.migration().rollback()
    assert site.migration().cutover(recall=0.95).tuning.chosen.recall.low >= 0.95


@on("local-qdrant")
def test_a_small_collection_keeps_the_depths_that_it_will_grow_into(site):
    pages = data.pages(15)
    site.create(client := site.hooked())
    with pytest.raises(SettingsError, match="has no pages"):
        site.migration().tune(asked(pages, 40))
    site.put(client, dict(enumerate(pages)))
    result = site.migration().tune(asked(pages, 40))
    assert (result.ok, "nothing was stored" in result.advice[0], site.collection().manifest.depths) == (
        True,
        True,
        None,
    )


@on("rig-grpc")
def test_pages_that_tie_are_as_good_as_each_other(site):
    pages = [page for page in data.pages(8, rows=8) for _ in range(40)]
    filled(site, site.hooked(Compressor(facets=3)), pages)
    assert site.migration().tune(asked(pages, 20), recall=0.9).chosen.summary


@on("edge", *BOTH)
def test_facets_alone_are_tuned_against_a_scan_of_the_facets(site):
    pages = families(300)
    filled(site, site.hooked(Compressor(facets=3), keep_originals=False), pages)
    result = site.migration().tune(asked(pages, 20), recall=0.8)
    assert (result.reference, result.chosen.facets) == ("facets", None)
    assert result.chosen.summary == site.migration().status().search["summary"] < 150


@on("local-qdrant")
def test_what_tune_refuses(site):
    pages = list(site.filled(site.stock).values())
    with pytest.raises(MigrationError, match="no facets yet"):
        site.migration().tune()
    site.migration().migrate()
    for settings, message in [
        ({"recall": 98}, "under 1"),
        ({"queries": []}, "no queries"),
        ({"rate": 0}, "positive"),
        ({"queries": asked(pages, 2), "filter": "doc == 1"}, "not a Qdrant filter"),
    ]:
        with pytest.raises(SettingsError, match=message):
            site.migration().tune(**settings)


@on(*BOTH, "rig-rest-async")
def test_a_monitor_finds_the_recall_that_searches_really_get(site, tmp_path):
    pages = data.pages(150, rows=8)
    filled(site, site.hooked(Compressor(facets=1)), pages)
    client = site.hooked(rerank=10, monitor=Monitor(compare=1, save_queries=tmp_path / "asked"))
    queries, shares = asked(pages, 6), []
    for query, exact in zip(queries, top(maxsim(queries, pages), 10), strict=True):
        shares.append(agreement([key for key, _, _ in site.search(client, query, 10)], exact))
        eventually(lambda: site.idle() or client.counters.searches_compared == len(shares))
    assert client.counters.recall == pytest.approx(np.mean(shares))
    assert client.counters.recall < 0.9
    assert client.counters.searches == 6
    eventually(lambda: len(query_files.read(tmp_path / "asked" / site.name)) == 6)
    np.testing.assert_allclose([one.vectors for one in query_files.read(tmp_path / "asked" / site.name)], queries, 1e-5)


@on(*BOTH)
def test_metrics_tell_what_the_counters_do(site):
    if not hasattr(metrics, "test_reader"):  # A process takes only one provider.
        metrics.test_reader = InMemoryMetricReader()
        metrics.set_meter_provider(MeterProvider([metrics.test_reader]))

    def points():
        found = metrics.test_reader.get_metrics_data()
        listed = found.resource_metrics[0].scope_metrics[0].metrics if found else []
        return {
            (metric.name, *point.attributes.values()): getattr(point, "value", None)
            for metric in listed
            for point in metric.data.data_points
        }

    before, client = points(), site.hooked(monitor=Monitor())
    pages = site.filled(client)
    if isinstance(site, sites.Qdrant):  # On Milvus, the client would give this page facets.
        site.put(site.stock, {99: data.page(99)})
    site.search(client, data.query(pages[0]))
    lacking = int(isinstance(site, sites.Qdrant))
    eventually(lambda: client.counters.pages_without_facets == {site.name: lacking})
    site.migration().rollback()
    site.search(rolled_back := site.hooked(), data.query(pages[0]))
    after, [reason] = points(), rolled_back.counters.fallbacks
    assert after["magic_vdb.pages.without_facets", site.name] == lacking
    for key, gain in [(("magic_vdb.pages.compressed",), 12), (("magic_vdb.searches", "originals", reason), 1)]:
        assert after[key] - before.get(key, 0) == gain
    assert {("magic_vdb.stage.duration", stage) for stage in client.counters.seconds} <= after.keys()
    assert {"compress", "summarise"} < client.counters.seconds.keys()
