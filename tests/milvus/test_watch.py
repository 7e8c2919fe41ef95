"""Hooked clients find and mend what was written without the hook."""

import time
from types import SimpleNamespace

import pymilvus
import pytest
from pymilvus import DataType

from magic_vdb import Compressor
from magic_vdb_milvus import EmbeddingList
from magic_vdb_milvus.companion import watch
from magic_vdb_milvus.tables import backend
from tests import data
from tests.contract.conftest import on
from tests.contract.test_hook import assert_best
from tests.milvus.test_rows import create
from tests.rigs.milvus_double import require


@pytest.fixture
def clock(monkeypatch):
    """The watch's own. It stands still but for `wait`."""
    clock = SimpleNamespace(now=0.0)
    clock.wait = lambda seconds=watch.LEAST_REST + 0.01: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(watch, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def ids(hits):
    return sorted(hit[0] for hit in hits)


@on("lite-rows", "old-rows", "double-rows", "double-structs", "lite-rows-async")
def test_every_kind_of_stock_write_is_mended_at_the_next_look(site, clock):
    pages = site.filled(client := site.hooked(), 12)
    site.search(client, pages[0])
    site.put(site.stock, {20: data.page(20)})
    site.overwrite(site.stock, {1: data.page(50, len(pages[1]))})
    site.overwrite(site.stock, {2: pages[2]}, doc="moved")
    site.delete(site.stock, [3])
    pages = {key: page for key, page in pages.items() if key != 3} | {20: data.page(20), 1: data.page(50, 41)}
    assert not {2, 3} & set(ids(site.search(client, pages[2], 12, doc="d2")))

    clock.wait()
    assert ids(site.search(client, pages[2], doc="moved")) == [2]
    assert_best(site.search(client, query := data.query(pages[20]), 12), query, pages, 12)
    site.assert_holds(pages, Compressor())
    assert client.counters.searches_fell_back == 0


@on("lite-rows", "old-rows", "double-structs")
def test_a_collection_that_a_stock_client_made_again(site, clock):
    site.filled(client := site.hooked(), 5)
    site.search(client, data.page(0))
    site.discard(site.name)
    site.create(site.stock)
    site.put(site.stock, pages := {key: data.page(key + 70) for key in range(6)}, doc="new")
    clock.wait()
    client._hook.memory.catalog.forget()
    assert ids(site.search(client, pages[0], 10, doc="new")) == list(pages)
    site.assert_holds(pages, Compressor())


@on("lite-rows")
def test_vectors_that_are_replaced_under_the_same_keys_and_rows_that_are_added(site, clock):
    def rows(key, page, start=0):
        return [{"pk": 100 * key + at, "doc_id": key, "vector": row} for at, row in enumerate(page, start)]

    create(site, client := site.hooked(), {"doc_id": DataType.INT64})
    pages = {key: data.page(key, 20) for key in range(10)}
    client.insert(site.name, [row for key, page in pages.items() for row in rows(key, page)])
    client.search_pages(site.name, pages[0])
    pages |= {4: data.page(44, 20), 6: data.page(66, 30)}
    site.stock.upsert(site.name, [*rows(4, pages[4]), *rows(6, pages[6])])
    clock.wait()
    client.search_pages(site.name, pages[0])
    site.assert_holds(pages, Compressor())


@on("gated-rows")
@pytest.mark.parametrize("new", [2, 70])
def test_a_client_that_may_not_write_is_right_by_way_of_the_originals(site, clock, caplog, new):
    pages = site.filled(site.hooked(), 4)
    site.put(site.stock, added := {key: data.page(key, 8) for key in range(10, 10 + new)})
    site.gate.before = lambda method, _: require(method not in ("Insert", "Upsert", "Delete"), "permission deny")
    client, query = site.hooked(), data.query(added[11])
    for _ in range(2):
        assert_best(site.search(client, query), query, pages | added)
        clock.wait()
    assert client.counters.fallbacks == ({"out of date": 2} if new > watch.MOST_JOINING else {})
    assert caplog.text.count("cannot mend") == 1

    site.gate.before = lambda *_: None
    site.search(site.hooked(), query)
    fell_back = client.counters.searches_fell_back
    assert_best(site.search(client, query), query, pages | added)
    assert client.counters.searches_fell_back == fell_back
    site.assert_holds(pages | added, Compressor())


@on("gated-rows")
def test_a_large_difference_is_mended_in_steps_that_take_a_tenth_of_the_time(site, clock, monkeypatch):
    pages = site.filled(client := site.hooked(), 4)
    site.search(client, pages[0])
    site.put(site.stock, added := {key: data.page(key, 8) for key in range(10, 90)})
    looked, look = [], watch.Watch._look

    def timed(*args):
        started = clock.now
        site.gate.before = lambda *_: clock.wait(0.1)
        look(*args)
        site.gate.before = lambda *_: None
        looked.append(clock.now - started)

    monkeypatch.setattr(watch.Watch, "_look", timed)
    for _ in range(24):
        clock.wait(5)
        assert site.search(client, added[89], 1)[0][0] == 89
    site.assert_holds(pages | added, Compressor())
    assert len(looked) > 2
    assert sum(looked[:-1]) <= clock.now / 10


@on("lite-rows")
def test_a_bad_page_joins_every_search_and_is_not_mended_for_ever(site, clock):
    pages = site.filled(site.hooked(), 4)
    site.put(site.stock, {3: pages[3]})
    site.search(site.hooked(), pages[0])
    client = site.hooked(rerank=False)
    assert site.search(client, pages[3], 1)[0][0] == 3
    assert (client.counters.pages_compressed, client.counters.searches_fell_back) == (0, 0)


@on("double-structs")
def test_a_struct_search_finds_a_stock_page(site, clock):
    site.filled(client := site.hooked(rerank=10), 30)
    site.put(site.stock, {40: data.page(40)})
    assert client.search(site.name, [EmbeddingList(data.page(40)[:6])], limit=1)[0][0].id == 40
    assert 40 in site.facets()


@on("gated-rows")
def test_a_reader_has_the_collections_own_consistency_and_a_writer_sees_its_writes(site, monkeypatch):
    pages, levels = site.filled(client := site.hooked(), 3), set()
    described, query = client.describe_collection, type(site.stock).query

    def noting(*args, consistency_level=None, **options):
        levels.add(consistency_level)
        return query(*args, **options)

    monkeypatch.setattr(type(site.stock), "query", noting)
    bounded = {"consistency_level": pymilvus.client.types.ConsistencyLevel.Bounded}
    monkeypatch.setattr(backend.Backend, "describe_collection", lambda _, name: described(name) | bounded, False)
    site.search(site.hooked(), pages[0])
    assert levels == {"Session"}

    levels.clear()
    monkeypatch.setitem(backend._written_at, site.name, time.monotonic() - 60)
    site.search(site.hooked(), pages[0])
    assert levels == {None}


@on("old-rows")
def test_the_pages_of_a_released_partition_are_not_taken_for_deleted(site, clock):
    pages = site.filled(client := site.hooked(), 3)
    client.create_partition(site.name, "p")
    site.put(client, {3: data.page(3)}, partition_name="p")
    client.release_partitions(site.name, ["p"])
    assert ids(site.search(client, pages[0], 9)) == [0, 1, 2]
    assert site.store().count(site.store().facets) == 4
    client.load_partitions(site.name, ["p"])
    assert site.search(client, data.page(3), 1)[0][0] == 3
