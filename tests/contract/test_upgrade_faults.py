"""An upgrade of the last release's collection that is stopped at any write loses nothing, and can be run again."""

import itertools

from magic_vdb.connector import patience
from magic_vdb.migration import lease
from tests import data
from tests.contract.conftest import on
from tests.contract.sites import Qdrant
from tests.contract.test_faults import Crash
from tests.formats import test_samples
from tests.milvus.test_upgrade import PAGES, last_release, write_with  # noqa: F401

MOST_WRITES = 30


@on("rig-grpc", "gated-rows")
def test_a_crash_at_every_write_of_an_upgrade(site, last_release, monkeypatch):  # noqa: F811
    monkeypatch.setattr(patience, "TRIES", 1)
    monkeypatch.setattr(lease.Lease, "_wait_out", lambda self: lease.terms(site.database, site.name))
    first, is_qdrant = site.name, isinstance(site, Qdrant)
    page = (test_samples.PAGES if is_qdrant else PAGES)[1]
    if not is_qdrant:
        write_with(last_release, site, [f"live{nth}" for nth in range(MOST_WRITES)])
    for nth in itertools.count():
        site.name = "kept" if is_qdrant else f"{first}_live{nth}"
        if is_qdrant:
            for name in site.database.names():
                site.discard(name)
            test_samples.restore(site.stock, 3)
        before, crash = site.dump(), Crash(site, "after", nth)
        try:
            site.migration().migrate()
        except Exception as error:
            assert "injected" in str(error)  # noqa: PT017
        crash.end()
        assert site.search(site.hooked(), data.query(page), 1)[0][0] == 1
        site.migration().migrate()
        assert (site.migration().status().state, site.migration().verify().ok, site.dump()) == ("live", True, before)
        if not crash.happened:
            break
    assert nth > 4
