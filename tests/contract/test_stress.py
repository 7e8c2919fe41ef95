"""Many writers, lost connections and a full disk. The two sides then agree, or `verify` says where they differ."""

import asyncio
import json
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from magic_vdb import Compressor
from tests import data
from tests.contract import on_full_disk
from tests.contract.conftest import on
from tests.rigs import namespace


def assert_verify_tells_the_truth(site):
    """It names exactly the pages that an independent comparison does, and a repair leaves none."""
    pages, facets = site.originals(), site.facets()
    wanted = dict(zip(pages, Compressor().compress(pages.values()), strict=True))
    wrong = {
        key
        for key in {*wanted, *facets}
        if np.shape(facets.get(key)) != np.shape(wanted.get(key))
        or not np.allclose(facets[key], wanted[key], atol=2e-3)
    }
    report = site.migration().verify()
    assert {*report.missing, *report.extra, *report.stale} == wrong
    assert site.migration().verify(repair=True).ok
    site.assert_holds(pages, Compressor())
    return wrong


@on("edge", "local-qdrant", "rig-grpc", "lite-rows", "double-structs", "docker-qdrant", "docker-structs")
def test_eight_threads_write_delete_and_search_on_one_client(site):
    site.filled(client := site.hooked(), 6)

    def work(seed):
        rng = random.Random(seed)
        for _ in range(4):
            # Rows have no key to race on, so each thread has a page of its own there.
            key = 2 + (seed if site.options else rng.randrange(2))
            site.overwrite(client, {key: data.page(rng.randrange(10**6), rng.randrange(10, 40))})
            assert site.search(client, data.query(data.page(0)), 1)[0][0] == 0
            if rng.random() < 0.3:
                site.delete(client, [key])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    site.assert_holds(site.originals(), Compressor())


@on("rig-grpc-async", "double-structs-async")
def test_many_tasks_write_the_same_pages_and_the_loop_never_compresses(site, monkeypatch):
    site.filled(client := site.hooked(), 3)
    calls, compress = [], Compressor.compress

    class Recorder:
        def __getattr__(self, method):
            return lambda *args, **kwargs: calls.append(getattr(client.client, method)(*args, **kwargs))

    def off_the_loop(*args):
        with pytest.raises(RuntimeError, match="no running event loop"):
            asyncio.get_running_loop()
        return compress(*args)

    async def together():
        await asyncio.gather(*calls)

    monkeypatch.setattr(Compressor, "compress", off_the_loop)
    for seed in range(80):  # More than the bridge has threads.
        site.overwrite(Recorder(), {seed % 10: data.page(seed, 10 + seed % 20)})
    site.runner.run(together())
    site.assert_holds(site.originals(), Compressor())


@pytest.mark.parametrize("kind", ["qdrant", "milvus"])
def test_a_full_disk_loses_no_acknowledged_page(kind, tmp_path):
    namespace.require()
    (disk := tmp_path / "disk").mkdir()
    program = sys.executable, "-m", on_full_disk.__name__, kind, disk, tmp_path / "copy"
    done = subprocess.run(["unshare", "-rm", *program], cwd=namespace.ROOT, capture_output=True, text=True, timeout=200)
    outcome = json.loads(done.stdout or pytest.fail(done.stderr[-2000:]))
    assert re.search("No space left|disk is full", outcome["error"])
    with closing(on_full_disk.opened(kind, tmp_path / "copy")) as site:
        site.hooked().load_collection(site.name) if kind == "milvus" else None
        stored = site.originals()
        assert len(outcome["written"]) > 3
        for key in outcome["written"]:
            np.testing.assert_allclose(stored[key], data.page(key), atol=1e-6)
        assert assert_verify_tells_the_truth(site) <= {len(outcome["written"])}
