"""`magic-vdb import`, on every embedded database."""

from contextlib import closing
from itertools import count

import numpy as np
import pandas as pd
import pytest

from magic_vdb import Text, TextStore
from magic_vdb.connector.database import open_database
from magic_vdb.documents import importing, indexing
from magic_vdb.encoders.model import Model
from magic_vdb_qdrant import QdrantClient
from tests import data
from tests.documents import byaldi
from tests.documents.killing import is_killed
from tests.documents.shell import run
from tests.integrations.conftest import Words
from tests.qdrant.shapes import dense, multi

PAGES = data.pages(7, rows=6)


class Site:
    def __init__(self, folder, kind):
        self.folder, self.address, self.name = folder, f"{kind}:{folder}/pages.db", "pages"

    def run(self, *words, code=0):
        return run("import", *words, "--db", self.address, "--collection", self.name, "--json", code=code)

    def contents(self):
        """By the id that the user gave: each page's rows, and the rest of its payload."""
        with closing(open_database(self.address)) as database:
            collection = indexing.opened(database, self.name, Model(None))
            spans, deriver = database.spans(collection, 100), collection.deriver(database)
            pages = [page for span in spans for page in database.read(collection, span, vectors=True)]
            assert not any(map(deriver.difference, pages))
        return {
            page.payload.get("magic_id", page.id): (
                page.vectors["vectors"],
                {key: value for key, value in page.payload.items() if not key.startswith("magic_")},
            )
            for page in pages
        }

    def assert_holds(self, pages):
        held = self.contents()
        assert held.keys() == pages.keys()
        for key, page in pages.items():
            np.testing.assert_allclose(held[key][0], page, atol=5e-3)


@pytest.fixture(params=["qdrant-edge", "qdrant", "milvus"])
def site(request, tmp_path):
    return Site(tmp_path, request.param)


@pytest.mark.parametrize(
    "ids",
    [[5, -1, 2**62, 0, 1, 2, 3], ["a", 'b" or 1', "7", "é\n", "x" * 600, "00000010-0000-0000-0000-00000000000a", "A"]],
    ids=["numbers", "text"],
)
def test_pages_arrive_with_their_ids_and_metadata(site, ids):
    columns = {"id": ids, "embedding": map(list, PAGES), "page_id": range(7), "score": [np.nan, *[0.5] * 6]}
    pd.DataFrame(columns | {"day": pd.Timestamp("2024-01-02")}).to_parquet(path := site.folder / "a.parquet")
    assert site.run(path)["pages"] == 7
    site.assert_holds(dict(zip(ids, PAGES, strict=True)))
    assert site.contents()[ids[3]][1] == {"page_id": 3, "score": 0.5, "day": "2024-01-02T00:00:00"}
    assert [site.run(path)[key] for key in ("pages", "unchanged")] == [0, 7]

    np.savez(other := site.folder / "b.npz", vectors=np.stack([data.page(50), np.nan * data.page(51)]), ids=ids[:2])
    for _ in range(2):
        assert list(site.run(other, code=1)["failed"].values()) == ["has NaN in row 0"]
    site.assert_holds(dict(zip(ids, [data.page(50), *PAGES[1:]], strict=True)))


def test_pages_without_ids_are_numbered_and_a_second_file_replaces_none(site):
    byaldi.write(first := site.folder / ".byaldi" / "papers", PAGES[:3])
    np.savez(second := site.folder / "more.npz", *PAGES[4:])
    site.run(first.parent)
    byaldi.write(first, PAGES[:4])
    site.run(first)
    for paths in ([second], [second, first]):
        site.run(*paths)
        site.assert_holds(dict(enumerate(PAGES)))
    assert site.contents()[3][1] == {"doc_id": 1, "page": 2, "file": "docs/1.pdf", "year": 2021}
    assert run("status", site.address, site.name, "--json")["settings"]["model"] == "vidore/colpali-v1.2"
    byaldi.write(first, PAGES)
    assert "no ids to tell them apart" in site.run(first, code=1)["error"]
    np.savez(second, vectors=PAGES[0], ids=[5])
    assert "is the number that a page of" in site.run(second, code=1)["error"]
    np.savez(second, data.page(0, dim=32))
    assert "dimension 32" in site.run(second, code=1)["error"]


def test_a_text_store_finds_imported_pages_by_their_ids_whatever_their_metadata(site):
    metadata = {"unfinished": True, "digest": "d", "link": "l"}
    pd.DataFrame({"id": ["1", "-2"], "x": map(list, PAGES[:2]), "text": "t", **metadata}).to_parquet(
        site.folder / "a.parquet"
    )
    site.run(site.folder / "a.parquet")
    with TextStore(site.address, site.name, Words()) as store:
        assert store.get(["1", "-2"]) == [Text("t", metadata, "1"), Text("t", metadata, "-2")]
        store.delete(["1"])
        assert [text.id for text in store.search("word", filter=metadata)] == ["-2"]


def test_files_of_one_named_array_do_not_replace_each_other(tmp_path):
    site = Site(tmp_path, "qdrant-edge")
    for at in range(2):
        np.savez(tmp_path / f"{at}.npz", x=PAGES[at])
        site.run(tmp_path / f"{at}.npz")
    site.assert_holds(dict(enumerate(PAGES[:2])))


def test_a_collection_whose_points_have_other_vectors_is_refused(tmp_path):
    with closing(QdrantClient(path=f"{tmp_path}/pages.db")) as client:
        client.create_collection("pages", {"vectors": multi(), "dense": dense()})
    np.savez(tmp_path / "a.npz", *PAGES)
    assert "was not made by" in Site(tmp_path, "qdrant").run(tmp_path / "a.npz", code=1)["error"]


def test_rows_that_differ_in_length_keep_their_lengths(site):
    np.savez(path := site.folder / "a.npz", *(pages := [3 * page for page in PAGES]))
    site.run(path)
    site.assert_holds(dict(enumerate(pages)))


def test_a_run_that_is_killed_at_any_write_is_resumed(site, monkeypatch, calibration):
    monkeypatch.setattr(importing, "PAGES_A_WRITE", 3)
    monkeypatch.setattr(importing, "CHECKPOINT_SECONDS", 0)
    np.savez(path := site.folder / "a.npz", *PAGES)
    calibration.save(tokens := site.folder / "c.safetensors")
    skipped = set()
    for step in count():
        site.name = f"pages{step}"
        if not is_killed(lambda: site.run(path, "--calibration", tokens), step):
            break
        skipped.add(site.run(path, "--calibration", tokens)["unchanged"])
        site.assert_holds(dict(enumerate(PAGES)))
    assert skipped >= {0, 3, 6}


@pytest.mark.parametrize(
    ("command", "arrays", "message"),
    [
        ("import", {"vectors": np.stack(PAGES[:1] * 2), "ids": [4, 4]}, "repeats the id 4"),
        ("import", {"vectors": np.stack(PAGES[:1] * 2), "ids": [0.5, 1]}, "no integer or text"),
        ("import", {"vectors": np.zeros((2, 3, 4))}, "only zeros"),
        ("import", {"vectors": np.zeros((0, 3, 4))}, "no array|no pages"),
        ("index", {"vectors": PAGES[0]}, "magic-vdb import"),
    ],
)
def test_inputs_are_checked_before_the_database_is_opened(tmp_path, command, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    for path in (tmp_path / "a.npz", tmp_path):
        result = run(command, path, "--db", f"qdrant:{tmp_path}/db", "--collection", "c", "--json", code=1)
        assert any(words in result["error"] for words in message.split("|"))
    assert not (tmp_path / "db").exists()


def test_calibrate_and_evaluate_read_the_same_files(tmp_path):
    byaldi.write(tmp_path / "index", pages := data.pages(24))
    pd.DataFrame({"x": map(list, data.queries(pages, 24))}).to_parquet(tmp_path / "q.parquet")
    given = "--pages", tmp_path / "index", "--queries", tmp_path / "q.parquet", "--json"
    assert run("calibrate", tmp_path / "c.safetensors", *given)["pages"] == 24
    assert run("evaluate", "--method", "ward", "--keep", 0.5, *given)["queries"] == 24
