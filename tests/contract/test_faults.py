"""A command that is stopped anywhere, and run again, ends as an uninterrupted one does."""

import itertools
import json
import signal
import subprocess
import sys
import time

import pytest
from typer.testing import CliRunner

from magic_vdb import AccessError, Compressor
from magic_vdb.cli import app
from magic_vdb.connector import patience
from magic_vdb.connector.collection import Collection
from magic_vdb.migration import backfill, lease
from tests.contract.conftest import GATED, on
from tests.contract.edge_site import Edge
from tests.rigs import milvus_double, namespace
from tests.rigs.qdrant.engine import Refused


class Crash:
    """At the nth write, the database stops answering, as it does for a process that has been killed."""

    def __init__(self, site, moment, nth):
        self.site, self.left, self.happened = site, nth, False
        site.gate.before = self.refuse
        setattr(site.gate, moment, self.count)

    def refuse(self, *_):
        if self.happened:
            raise self.site.FAULT

    def count(self, method, name):
        self.left -= method in self.site.WRITES
        self.happened = self.left < 0
        self.refuse()

    def end(self):
        self.site.gate.before = self.site.gate.after = lambda *_: None


@pytest.fixture(autouse=True)
def _small_steps(monkeypatch):
    monkeypatch.setattr(lease, "SECONDS", 0.5)
    monkeypatch.setattr(backfill, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Collection, "span_size", 2)


@on("edge", *GATED)
@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("command", ["migrate", "finalize", "remove"])
def test_a_crash_at_every_write(site, calibration, monkeypatch, command, moment):
    monkeypatch.setattr(patience, "TRIES", 1)
    monkeypatch.setattr(lease.Lease, "_wait_out", lambda self: lease.terms(site.database, site.name))
    compressor = Compressor(calibration, method="magic")
    for nth in itertools.count():
        site.reset()
        pages = site.filled(site.stock if command == "migrate" else site.hooked(compressor), 4)
        site.alias(alias := f"{site.name}_users")
        before, run = site.dump(), getattr(site.migration(calibration=calibration, method="magic"), command)
        crash = Crash(site, moment, nth)
        try:
            run()
        except Exception as error:
            assert "injected" in str(error)  # noqa: PT017
        crash.end()
        assert site.search(site.hooked(), pages[2][:9], 1, name=alias)[0][0] == 2
        run()
        state = {"migrate": "live", "finalize": "facets_alone", "remove": "uncompressed"}[command]
        assert site.migration().status().state == state
        if command == "remove":
            assert site.names() == [""]
        else:
            site.assert_holds(pages, compressor)
        assert isinstance(site, Edge) or site.database.describe(alias).name == site.database.describe(site.name).name
        assert command == "finalize" or site.dump() == before
        assert not any("lease" in name for name in site.names())
        if not crash.happened:
            assert nth > 4
            return


@on(*GATED)
def test_passing_faults_are_outlasted(site):
    pages, seen = site.filled(site.stock, 8), itertools.count()

    def now_and_then(method, name):
        if method in site.WRITES and next(seen) % 7 == 6:
            raise site.FAULT

    site.gate.after = now_and_then
    site.migration().migrate()
    site.gate.after = lambda *_: None
    site.assert_holds(pages, Compressor())


def address(site):
    return f"milvus:{site.uri}" if hasattr(site, "uri") else f"qdrant:http://127.0.0.1:{site.address['port']}"


@on("rig-rest", "gated-rows")
def test_kill_9_resumes_from_the_checkpoint(site, monkeypatch):
    pages, before = site.filled(site.stock, 60), site.dump()
    arguments = ["migrate", address(site), site.name, "--json", *["--page-key", "doc_id"] * bool(site.options)]
    with subprocess.Popen([sys.executable, "-m", "magic_vdb", *arguments, "--rate", "8"]) as process:
        while not (checkpoint := site.migration().status().checkpoint):
            assert process.poll() is None
            time.sleep(0.1)
        process.send_signal(signal.SIGKILL)
    compressed, compress = [], Compressor.compress
    monkeypatch.setattr(
        Compressor, "compress", lambda self, pages: compress(self, (compressed.append(p) or p for p in pages))
    )
    result = CliRunner().invoke(app, arguments)
    assert (result.exit_code, json.loads(result.stdout)["state"]) == (0, "live")
    assert 0 < len(compressed) <= 60 - checkpoint
    site.assert_holds(pages)
    assert site.dump() == before


@on("old-rows")
def test_a_server_that_is_killed_and_restarted(site, old_milvus, monkeypatch):
    monkeypatch.setattr(patience, "FIRST_PAUSE", 0.25)
    monkeypatch.setattr(lease, "SECONDS", 15)
    pages, before, steps = site.filled(site.stock, 20), site.dump(), itertools.count()

    def restart(*_):
        if next(steps) == 3:
            old_milvus.kill()
            old_milvus.start()

    site.migration(progress=restart).migrate()
    site.assert_holds(pages, Compressor())
    assert site.dump() == before


@on("rig-grpc", "rig-rest", "gated-rows")
def test_a_token_for_one_collection_gets_a_clear_error(site):
    site.filled(site.stock, 2)

    def scoped(method, name):
        if name and name != site.name:
            raise milvus_double.Refused("permission deny to user") if site.options else Refused(403, "Forbidden")

    site.gate.before = scoped
    with pytest.raises(AccessError, match="one collection is not enough"):
        site.migration().migrate()


def test_on_ray_with_a_worker_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    namespace.require()
    command = namespace.confined(sys.executable, "-m", "tests.contract.on_ray")
    done = subprocess.run(command, cwd=namespace.ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
