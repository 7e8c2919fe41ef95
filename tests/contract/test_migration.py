"""Migrating a collection that the hook never touched, on every store."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

from magic_vdb import Compressor, ManifestError, MigrationError, SettingsError, VerificationError
from magic_vdb.migration import lease
from magic_vdb.migration.lease import Lease
from magic_vdb.store import catalog
from tests import data
from tests.contract.conftest import DOCKER, GATED, SYNC, on
from tests.contract.test_hook import assert_best

SERVED = [*GATED, "old-rows", *DOCKER]


def fell_back(site, client, pages):
    """Whether a search, which must be right either way, went to the originals."""
    time.sleep(catalog.MAX_AGE)
    before, query = client.counters.searches_fell_back, data.query(next(iter(pages.values())))
    assert_best(site.search(client, query), query, pages)
    return client.counters.searches_fell_back > before


@on(*SYNC, "rig-rest-async", "lite-rows-async")
def test_migrate_rollback_cutover_and_finalize(site, calibration, monkeypatch):
    monkeypatch.setattr("magic_vdb.migration.backfill.span_size", lambda _: 8)
    monkeypatch.setattr("magic_vdb.store.audit.span_size", lambda _: 8)
    pages, client = site.filled(site.stock, 20), site.hooked()
    compressor, before = Compressor(calibration, keep=0.2, method="magic"), site.dump()
    site.server.point(alias := f"{site.name}_users", site.name)
    migration = site.migration(calibration=calibration, keep=0.2, method="magic")
    assert migration.status().state == "uncompressed"

    estimate = migration.dry_run()
    assert site.names() == [""]
    assert estimate.pages == pytest.approx(20, abs=1)
    assert estimate.memory_before == pytest.approx(sum(page.nbytes for page in pages.values()), rel=0.02)
    halved = estimate.settings["storage"] == "float16"
    assert estimate.memory_after / estimate.memory_before == pytest.approx(0.105 if halved else 0.21, rel=0.05)

    report = migration.migrate(cutover=False)
    assert (report.pages, report.repaired, site.dump()) == (20, [], before)
    site.assert_holds(pages, compressor)
    assert fell_back(site, client, pages)

    migration = site.migration()
    migration.cutover(alias=(reads := f"{site.name}_reads"))
    status = migration.status()
    assert (status.state, status.facets.pages, status.settings["keep"], status.alias) == ("live", 20, 0.2, reads)
    assert site.server.resolve(reads).name == f"{site.name}__facets"
    assert not fell_back(site, client, pages)

    with pytest.raises(SettingsError, match="drop that one first"):
        migration.rollback(alias="another")
    migration.rollback()
    site.put(client, {20: data.page(20)})
    site.assert_holds(pages := pages | {20: data.page(20)}, compressor)
    assert site.server.resolve(reads).name == site.name
    assert fell_back(site, client, pages)
    with pytest.raises(MigrationError, match="cut over first"):
        migration.finalize()
    migration.cutover()

    assert migration.finalize().pages == 21
    assert (migration.finalize(), migration.status().state) == (None, "facets_alone")
    site.put(site.hooked(), {21: data.page(21)}, name=alias)
    site.overwrite(client, {0: data.page(22)})
    site.delete(client, [1])
    del pages[1]
    site.assert_holds(pages | {21: data.page(21), 0: data.page(22)}, compressor)
    for name in (site.name, alias, reads):
        hits = site.search(client, 3 * (query := data.query(pages[5])), name=name)
        assert_best(hits, query, site.facets())
        assert hits[0][2] == {"doc": "d2"}
    for command in (migration.rollback, migration.migrate, migration.verify):
        with pytest.raises(MigrationError, match="facets alone"):
            command()
    if "Qdrant" in type(site).__name__:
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
    assert (report.stale, report.payload, report.extra, report.missing) == ([0], [1], [2], [20])
    assert sorted(migration.verify(repair=True).repaired) == [0, 1, 2, 20]
    site.assert_holds(pages | {0: data.page(50, len(pages[0])), 20: data.page(2, 42)}, Compressor())


@on(*SYNC)
def test_other_settings_are_refused_by_name_unless_rebuilding(site, calibration):
    pages, client = site.filled(site.stock, 6), site.hooked()
    site.migration(keep=0.2).migrate()
    with pytest.raises(MigrationError, match=r"keep is 0.2, not 0.3.*--rebuild"):
        site.migration(keep=0.3).migrate()
    states = []

    def watch(*_):
        states.append(fell_back(site, client, pages))

    # The same count of facets, so only the stamp can tell them from the old ones.
    site.migration(calibration=calibration, method="magic", progress=watch).migrate(rebuild=True)
    assert states == [True] * len(states) != []
    site.assert_holds(pages, Compressor(calibration, keep=0.2, method="magic"))
    site.migration(facets=3, skip_payload="doc").migrate(rebuild=True)
    site.assert_holds(pages, Compressor(calibration, facets=3, method="magic"))
    assert not fell_back(site, client, pages)
    with pytest.raises(MigrationError, match=r"only its originals hold \['doc'\]"):
        site.migration().finalize()


@on("local-qdrant", "rig-grpc", "lite-rows", "old-rows", "double-structs")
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


@on("local-qdrant", "rig-grpc", "lite-rows", "double-structs")
def test_agreement_is_measured_and_can_block_the_cutover(site, monkeypatch):
    pages = site.filled(site.stock, 60)
    queries, migration = data.queries(list(pages.values()), 20), site.migration(facets=1)
    report = migration.migrate(queries=queries, min_agreement=1, cutover=False)
    assert (report.agreement.mean, report.agreement.low) == (1, pytest.approx(0.839, abs=1e-3))
    assert report.agreement_alone.low < report.agreement_alone.mean < 0.9
    monkeypatch.setattr("magic_vdb.store.shortlist.Shortlist.depth", lambda _, wanted: wanted)
    with pytest.raises(VerificationError, match=f"agreement is {report.agreement_alone.mean:.1f}"[:-1]):
        migration.cutover(queries=queries, min_agreement=0.95)


@on("rig-grpc", "lite-rows", "old-rows", "double-structs", *DOCKER)
def test_parked_originals_get_their_settings_back(site):
    pages, migration = site.filled(site.stock, 4), site.migration()
    migration.migrate(cutover=False)
    before = site.server.placement(site.collection())
    migration.cutover(park_originals=True)
    migration.cutover(park_originals=True)
    assert site.server.placement(site.collection()) != before
    assert not fell_back(site, site.hooked(), pages)
    migration.rollback()
    assert site.server.placement(site.collection()) == before


@on("local-qdrant", "lite-rows", *SERVED)
def test_the_lease_keeps_a_second_command_out_until_it_expires(site, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS", 1.0)
    site.filled(site.stock, 2)
    with Lease(site.server, site.name, "migrate") as first:
        with pytest.raises(MigrationError, match="`migrate` is at work"):
            site.migration().migrate()
        assert site.migration().status().running == "migrate"
        first._done.set()
        site.migration().migrate()
        with pytest.raises(MigrationError, match="took over"):
            first.check()
    assert site.names() == ["", "__facets"]


@on(*SERVED)
def test_of_racing_commands_one_gets_the_lease(site):
    start, end = threading.Barrier(4), threading.Barrier(4)

    def wins(_):
        start.wait()
        try:
            with Lease(site.server, site.name, "migrate"):
                return end.wait() >= 0
        except MigrationError:
            return end.wait() < 0

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(wins, range(4))) == 1


@on(*SERVED)
def test_hooked_writes_during_a_migration_and_a_finalize_are_all_there(site):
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
            site.migration().migrate(rate=40)
            time.sleep(0.2)
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr("magic_vdb.migration.target.SETTLE", 1.5)
                site.migration().finalize()
            time.sleep(0.3)
        finally:
            stop.set()
        [writer.result() for writer in writers]
    site.assert_holds(pages, Compressor())


@on(*GATED)
def test_a_collection_recreated_after_a_stopped_finalize_is_never_deleted(site, monkeypatch):
    monkeypatch.setattr(catalog, "MAX_HOLD", 0.1)
    pages, migration = site.filled(client := site.hooked(), 3), site.migration()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(type(site.server), "promote", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        migration.finalize()
    assert site.search(client, pages[1][:5], 1)[0][0] == 1
    with pytest.raises(ManifestError, match="being finalized"):
        site.put(client, {5: data.page(5)})
    with pytest.raises(ManifestError, match="only copy"):
        site.create(client)

    site.create(site.stock)
    site.put(site.stock, {9: data.page(9)})
    recreated = site.dump()
    for command in (migration.finalize, migration.rollback, lambda: migration.verify(repair=True), migration.migrate):
        with pytest.raises(ValueError, match=r"recreated|only copy"):
            command()
    assert site.dump() == recreated
    site.drop(client)
    migration.finalize()
    site.assert_holds(pages, Compressor())


@on("local-qdrant", "lite-rows")
def test_what_cannot_be_done_is_refused_before_anything_is_written(site):
    for command in ("migrate", "status", "verify", "cutover", "rollback", "finalize"):
        with pytest.raises(MigrationError, match="no collection"):
            getattr(site.migration(), command)()
    site.filled(site.stock, 2)
    site.server.point(f"{site.name}_users", site.name)
    with pytest.raises(MigrationError, match="run `magic-vdb migrate`"):
        site.migration().cutover()
    for settings, options, message in [
        ({"fields": "nothing"}, {}, "fields must be among"),
        ({"method": "fit"}, {}, "needs a calibration"),
        ({}, {"rate": 0}, "rate"),
        ({}, {"min_agreement": 0.9}, "needs queries"),
        ({}, {"queries": [np.ones((2, 3))]}, "dimension 3"),
        ({}, {"alias": f"{site.name}_users"}, "is taken"),
        ({}, {"ray": "auto"}, "KIND:URL"),
    ]:
        with pytest.raises(ValueError, match=message):
            site.migration(**settings).migrate(**options)
    if site.options:
        for key, message in [(None, "--page-key"), ("pk", "rows share"), ("typo", "typo")]:
            with pytest.raises((SettingsError, ValueError), match=message):
                site.migration(page_key=key).migrate()
    assert site.names() == [""]


@on("local-qdrant", "lite-rows", "double-structs")
def test_facets_of_an_earlier_collection_are_not_trusted(site):
    site.filled(site.hooked(), 6)
    site.discard(site.name)
    site.create(site.stock)
    site.put(site.stock, pages := {key: data.page(key + 70, 40 + key) for key in range(6)})
    assert fell_back(site, client := site.hooked(rerank=3), pages)
    assert site.migration().migrate().repaired == []
    assert site.search(client, pages[4][:9], 1)[0][0] == 4
    site.assert_holds(pages, Compressor())


@on("local-qdrant", "rig-grpc", "gated-rows")
def test_work_that_outlasts_a_finalize_leaves_the_facets_alone(site):
    pages, late = site.filled(site.hooked(), 3), site.collection()
    store = site.server.store(late)
    site.migration().finalize()
    with suppress(Exception):
        late.mirror(store).refresh(list(pages))
    site.assert_holds(pages, Compressor())


@on("local-qdrant", "lite-rows")
def test_a_finalize_that_fails_undoes_only_its_own_steps(site, monkeypatch):
    pages = site.filled(site.hooked(), 3)
    site.server.point(alias := f"{site.name}_users", site.name)

    def interrupt(*_):
        raise KeyboardInterrupt

    drop = type(site.server).drop

    def drop_leases(server, name):
        (drop if "lease" in name else interrupt)(server, name)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(type(site.server), "drop", drop_leases)
        site.migration().finalize()
    with pytest.raises(KeyboardInterrupt):
        site.migration(progress=interrupt).finalize()
    assert site.server.resolve(alias).name == site.name

    def overtaken(*_):
        site.server.drop(f"{site.name}__lease0")
        site.migration().finalize()
        interrupt()

    with pytest.raises(MigrationError, match="took over"):
        site.migration(progress=overtaken).finalize()
    assert site.migration().status().state == "facets_alone"
    site.assert_holds(pages, Compressor())
