"""Hooked and stock clients write at random, on threads and for several tenants, and exact search judges every hit."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from magic_vdb import Compressor
from magic_vdb.scoring import maxsim
from tests import data
from tests.contract.conftest import DOCKER, on
from tests.contract.sites import Qdrant

TENANTS, PAGES_EACH = ("a", "b", "c"), 6


@on("edge", "rig-grpc", "lite-rows", "old-rows", "double-structs", *DOCKER)
@pytest.mark.parametrize("seed", [0])
def test_no_hit_is_another_tenants_no_page_is_hidden_and_no_original_changes(site, calibration, seed):
    site.create(site.hooked(Compressor(calibration)))
    held, start = {tenant: {} for tenant in TENANTS}, threading.Barrier(len(TENANTS))
    # On Milvus, a stock write is found by a look within seconds. On Qdrant it holds for the very next search.
    is_immediate = isinstance(site, Qdrant)

    def work(number, hooked):
        rng, tenant, unseen = random.Random(f"{seed} {number}"), TENANTS[number], set()
        own = held[tenant]
        start.wait()
        for _ in range(14):
            key, client = number * PAGES_EACH + rng.randrange(PAGES_EACH), rng.choice([hooked, hooked, site.stock])
            if rng.random() < 0.75:
                own[key] = data.page(rng.randrange(10**6), rng.randrange(8, 40))
                site.overwrite(client, {key: own[key]}, tenant)
            else:
                own.pop(key, None)
                site.delete(client, [key])
            unseen = unseen | {key} if client is site.stock and not is_immediate else unseen - {key}
            target = rng.choice([*own] or [None])
            query = data.query(own[target] if own else data.page(0), tokens=12)
            hits = site.search(hooked, query, 1, tenant)
            for found, score, payload in hits:
                assert (payload["doc"], score) == (tenant, pytest.approx(maxsim([query], [own[found]])[0, 0], abs=1e-3))
            assert target in unseen or [hit[0] for hit in hits] == [target] * bool(own)

    with ThreadPoolExecutor(len(TENANTS)) as pool:
        list(pool.map(work, range(len(TENANTS)), [site.hooked(rerank=2) for _ in TENANTS]))
    pages = {key: page for own in held.values() for key, page in own.items()}
    originals = site.originals()
    assert originals.keys() == pages.keys()
    for key, page in pages.items():
        np.testing.assert_allclose(originals[key], page, atol=1e-6)
    assert site.migration().verify(repair=True).ok
    site.assert_holds(pages, Compressor(calibration))
