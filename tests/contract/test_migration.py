"""Migrating a collection that the hook never touched, on every store."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from magic_vdb import Compressor, MigrationError, SettingsError, VerificationError
from magic_vdb.connector import catalog
from magic_vdb.connector.collection import Collection
from magic_vdb.migration import lease
from magic_vdb.migration.lease import Lease
from magic_vdb.search.stages import Stages
from tests import data
from tests.contract.conftest import DOCKER, GATED, SYNC, on
from tests.contract.sites import Qdrant
from tests.contract.test_hook import assert_best

SERVED = ["edge", *GATED, "old-rows", *DOCKER]


def fell_back(site, client, pages):
    """Whether a search, which must be right either way, went to the originals."""
    time.sleep(catalog.MAX_AGE)
    before, query = client.counters.searches_fell_back, data.query(next(iter(pages.values())))
    assert_best(site.search(client, query), query, pages)
    return client.counters.searches_fell_back > before


@on(*SYNC, "rig-rest-async", "lite-rows-async")
def test_migrate_rollback_cutover_and_finalize(site, calibration, monkeypatch):
    monkeypatch.setattr(Collection, "span_size", 8)
    pages, client = site.filled(site.stock, 20), site.hooked()
    compressor, before = Compressor(calibration, keep=0.2, method="magic"), site.dump()
    site.alias(alias := f"{site.name}_users")
    migration = site.migration(calibration=calibration, keep=0.2, method="magic")
    assert migration.status().state == "uncompressed"

    estimate = migration.dry_run()
    assert site.names() == [""]
    assert estimate.pages == pytest.approx(20, abs=1)
    assert estimate.patches == pytest.approx(sum(map(len, pages.values())), rel=0.02)
    assert estimate.facets / estimate.patches == pytest.approx(0.21, rel=0.05)
    assert estimate.disk_finalized < estimate.disk_before < estimate.disk_after

    report = migration.migrate(cutover=False)
    assert (report.pages, report.repaired, site.dump()) == (20, [], before)
    site.assert_holds(pages, compressor)
    assert fell_back(site, client, pages)

    migration = site.migration()
    migration.cutover()
    status = migration.status()
    assert (status.state, status.facets.pages, status.settings["keep"]) == ("live", 20, 0.2)
    assert not fell_back(site, client, pages)

    migration.rollback()
    site.put(client, {20: data.page(20)})
    site.assert_holds(pages := pages | {20: data.page(20)}, compressor)
    assert fell_back(site, client, pages)
    with pytest.raises(MigrationError, match="cut over first"):
        migration.finalize()
    migration.cutover()

    assert migration.finalize().pages == 21
    assert (migration.finalize(), migration.status().state) == (None, "facets_alone")
    time.sleep(catalog.MAX_AGE)
    site.put(site.hooked(), {21: data.page(21)}, name=alias)
    site.overwrite(client, {0: data.page(22)})
    site.delete(client, [1])
    del pages[1]
    site.assert_holds(pages | {21: data.page(21), 0: data.page(22)}, compressor)
    for name in (site.name, alias):
        hits = site.search(client, 3 * (query := data.query(pages[5])), name=name)
        assert_best(hits, query, site.facets())
        assert hits[0][2] == {"doc": "d2"}
    for command in (migration.rollback, migration.migrate, migration.verify, migration.remove):
        with pytest.raises(MigrationError, match="facets alone"):
            command()
    if isinstance(site, Qdrant):
        site.drop(client)
        assert site.names() == []


@on(*SYNC)
def test_verify_goes_by_content_and_repair_mends(site):
    pages = site.filled(site.hooked(), 8)
    site.overwrite(site.stock, {0: data.page(50, len(pages[0]))})
    site.overwrite(site.stock, {1: pages[1]}, doc="renamed")
    site.delete(site.stock, [2])
    site.put(site.stock, {20: pages.pop(2)})
    migration = site.migration()
    with pytest.raises(VerificationError, match="--repair") as refusal:
        migration.cutover()
    report = refusal.value.report
    # On Qdrant, an overwrite or a delete takes the facets with it.
    expected = ([], [], [], [0, 1, 20]) if isinstance(site, Qdrant) else ([0], [1], [2], [20])
    assert (report.stale, report.payload, report.extra, report.missing) == expected
    assert sorted(migration.verify(repair=True).repaired) == sorted(page for kind in expected for page in kind)
    site.assert_holds(pages | {0: data.page(50, len(pages[0])), 20: data.page(2, 42)}, Compressor())


@on(*SYNC)
def test_other_settings_are_refused_by_name_unless_rebuilding(site, calibration):
    pages, client = site.filled(site.stock, 6), site.hooked()
    site.migration(keep=0.2).migrate()
    with pytest.raises(MigrationError, match=r"keep is 0.2, not 0.3.*--rebuild"):
        site.migration(keep=0.3).migrate()
    states = []

    def watch(step, *_):
        if step == "Compressing" and not states:
            states.append(fell_back(site, client, pages))

    # The same count of facets, so only the stamp can tell them from the old ones.
    site.migration(calibration=calibration, method="magic", progress=watch).migrate(rebuild=True)
    assert states == [True]
    site.assert_holds(pages, Compressor(calibration, keep=0.2, method="magic"))
    site.migration(facets=3, skip_payload="doc").migrate(rebuild=True)
    site.assert_holds(pages, Compressor(calibration, facets=3, method="magic"))
    assert not fell_back(site, client, pages)
    if not isinstance(site, Qdrant):  # There no payload is copied, so none is skipped.
        with pytest.raises(MigrationError, match=r"only its originals hold \['doc'\]"):
            site.migration().finalize()


@on("edge", "local-qdrant", "rig-grpc", "lite-rows", "old-rows", "double-structs")
def test_a_bad_page_is_named_and_blocks_the_cutover_until_it_is_skipped(site):
    pages = site.filled(site.stock, 4)
    site.put(site.stock, {7: 0 * data.page(7)})
    expected = {7: "has only zeros"}
    if site.options:
        site.put(site.stock, {3: pages.pop(3)})
        expected[3] = "has more than one row with seq_id 0, as when a key is used twice"
    if str(getattr(site, "uri", "")).endswith(".db"):
        site.put(site.stock, {8: np.nan * data.page(8)})
        expected[8] = "has NaN in row 0"
    migration = site.migration()
    with pytest.raises(VerificationError, match="--skip-bad") as refusal:
        migration.migrate()
    assert dict(refusal.value.report.bad) == expected
    assert migration.status().state == "building"
    site.assert_holds(pages, Compressor())
    migration.migrate(skip_bad=True)
    assert site.search(site.hooked(), pages[2][:5], 1)[0][0] == 2
    with pytest.raises(VerificationError, match="mend or delete"):
        migration.finalize()
    assert migration.status().state == "live"


@on("edge", "local-qdrant", "rig-grpc", "lite-rows", "double-structs")
def test_agreement_is_measured_and_can_block_the_cutover(site, monkeypatch):
    pages = site.filled(site.stock, 60)
    queries, migration = data.queries(list(pages.values()), 20), site.migration(facets=1)
    report = migration.migrate(queries=queries, min_agreement=1, cutover=False)
    assert (report.agreement.mean, report.agreement.low) == (1, pytest.approx(0.963, abs=1e-3))
    assert report.agreement_alone.low < report.agreement_alone.mean < 0.9
    monkeypatch.setattr("magic_vdb.migration.verification.stages", lambda *_: Stages(None, 10))
    with pytest.raises(VerificationError, match=f"agreement is {report.agreement_alone.mean:.1f}"[:-1]):
        migration.cutover(queries=queries, min_agreement=0.95)


@on("edge", "rig-grpc", "lite-rows", "old-rows", "double-structs", *DOCKER)
def test_parked_originals_get_their_settings_back(site):
    pages, migration = site.filled(site.stock, 4), site.migration()
    migration.migrate(cutover=False)
    before = site.placement()
    migration.cutover(park_originals=True)
    migration.cutover(park_originals=True)
    assert site.placement() != before
    assert not fell_back(site, site.hooked(), pages)
    migration.rollback()
    assert site.placement() == before


@on("local-qdrant", "lite-rows", *SERVED)
def test_the_lease_keeps_a_second_command_out_until_it_expires(site, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS", 1.0)
    site.filled(site.stock, 2)
    with Lease(site.database, site.name, "migrate") as first:
        with pytest.raises(MigrationError, match="`migrate` is at work"):
            site.migration().migrate()
        assert site.migration().status().running == "migrate"
        first._done.set()
        site.migration().migrate()
        with pytest.raises(MigrationError, match="took over"):
            first.check()
    assert set(site.names()) - {"__facets"} == {""}


@on(*SERVED)
def test_of_racing_commands_one_gets_the_lease(site):
    start, end = threading.Barrier(4), threading.Barrier(4)

    def wins(_):
        start.wait()
        try:
            with Lease(site.database, site.name, "migrate"):
                return end.wait() >= 0
        except MigrationError:
            return end.wait() < 0

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(wins, range(4))) == 1


@on(*SERVED)
def test_hooked_writes_during_a_migration_and_a_finalize_are_all_there(site, settling):
    pages, clients = site.filled(site.stock, 40), [site.hooked(), site.hooked()]
    stop = threading.Event()

    def write(side):
        for step in range(10_000):
            if stop.is_set():
                return
            key = 2 * (step * 7 % 25) + side
            if step % 3:
                pages[key] = data.page(1000 * side + step + 100, 30 + step % 20)
                site.overwrite(clients[side], {key: pages[key]})
            else:
                site.delete(clients[side], [key])
                pages.pop(key, None)

    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(write, side) for side in range(2)]
        try:
            site.migration(method="ward").migrate(rate=40)
            time.sleep(0.2)
            site.migration().finalize()
            time.sleep(0.3)
        finally:
            stop.set()
        [writer.result() for writer in writers]
    site.assert_holds(pages, Compressor())


@on("local-qdrant", "lite-rows")
def test_what_cannot_be_done_is_refused_before_anything_is_written(site):
    for command in ("migrate", "status", "verify", "cutover", "rollback", "finalize", "remove"):
        with pytest.raises(MigrationError, match="no collection"):
            getattr(site.migration(), command)()
    site.filled(site.stock, 2)
    site.alias(f"{site.name}_users")
    with pytest.raises(MigrationError, match="run `magic-vdb migrate`"):
        site.migration().cutover()
    for settings, options, message in [
        ({"fields": "nothing"}, {}, "fields must be among"),
        ({"method": "fit"}, {}, "needs a calibration"),
        ({}, {"rate": 0}, "rate"),
        ({}, {"min_agreement": 0.9}, "needs queries"),
        ({}, {"queries": [np.ones((2, 3))]}, "dimension 3"),
        ({}, {"ray": "auto"}, "KIND:URL"),
    ]:
        with pytest.raises(ValueError, match=message):
            site.migration(**settings).migrate(**options)
    if site.options:
        for key, message in [(None, "--page-key"), ("pk", "rows share"), ("typo", "typo")]:
            with pytest.raises((SettingsError, ValueError), match=message):
                site.migration(page_key=key).migrate()
    assert site.names() == [""]


@on(*SYNC)
def test_remove_leaves_the_collection_as_it_was_before_the_migration(site, calibration):
    pages, client = site.filled(site.stock, 6), site.hooked()
    site.search(client, pages[0])  # Local mode normalises its rows again at the first search.
    before = site.dump(), site.placement(), dict(site.database.describe(site.name).notes)
    site.migration(calibration=calibration).migrate(park_originals=True)
    site.delete(client, [99])
    for _ in range(2):
        site.migration().remove()
        assert (site.dump(), site.placement(), dict(site.database.describe(site.name).notes)) == before
        assert (site.names(), site.migration().status().state) == ([""], "uncompressed")
    site.put(client, {6: data.page(6)})  # It has not heard of the removal yet.
    site.migration().migrate()
    site.assert_holds(pages | {6: data.page(6)}, Compressor())


@on("edge", "rig-grpc", "lite-rows")
def test_a_migration_without_a_calibration_learns_a_summary_from_the_pages(site):
    pages = site.filled(site.stock, 300)
    site.migration().migrate()
    assert site.migration().status().settings["summary"] == "learned"
    assert site.migration().migrate().repaired == []
    query, client = data.query(pages[123]), site.hooked()
    assert_best(site.search(client, query, 1), query, pages, 1)
    assert client.counters.searches_fell_back == 0
