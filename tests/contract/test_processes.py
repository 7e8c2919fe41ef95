"""Hooked writers in other processes, with the real timings, during a migration."""

import multiprocessing
import random
import time

from tests import data
from tests.contract.conftest import on


def write(kind, place, name, seed, ready, stop):
    site, rng = kind(place), random.Random(seed)
    site.name, client = name, site.hooked()
    ready.wait()
    while not stop.is_set():
        if key := rng.randrange(30):
            site.overwrite(client, {key: data.page(rng.randrange(10**6))})
        site.delete(client, [rng.randrange(30)] * (rng.random() < 0.3))


@on("rig-grpc", "double-structs")
def test_processes_that_write_the_same_pages_during_the_backfill(site, monkeypatch):
    monkeypatch.setattr("magic_vdb.connector.database.SETTLE", 3)
    site.filled(site.stock, 40)
    context = multiprocessing.get_context("spawn")
    ready, stop = context.Barrier(3, timeout=120), context.Event()
    place = getattr(site, "uri", None) or site.address
    writers = [context.Process(target=write, args=(type(site), place, site.name, n, ready, stop)) for n in range(2)]
    try:
        [writer.start() for writer in writers]
        ready.wait()
        site.migration().migrate(rate=15)
        time.sleep(0.5)
    finally:
        stop.set()
        [writer.join() for writer in writers]
    assert [writer.exitcode for writer in writers] == [0, 0]
    site.assert_holds(site.originals())
