"""Whatever happened before, `index` leaves what a fresh run would. A stand-in model keeps these quick."""

import zlib
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from pymilvus import MilvusClient

from magic_vdb.connector.database import open_database
from magic_vdb.connector.page import Page
from magic_vdb.documents import indexing, queries, shelf
from magic_vdb.encoders import model
from magic_vdb.encoders.model import Model
from tests import data
from tests.documents import pdfs
from tests.documents.killing import is_killed
from tests.documents.shell import run

SITES = [("qdrant-edge", []), ("qdrant", []), ("milvus", []), ("milvus", ["--no-keep-originals"])]


class StandIn:
    name, resolution = "stand-in", None

    def encode_pages(self, pages):
        seeds = (zlib.crc32(page.encode() if isinstance(page, str) else page.tobytes()) for page in pages)
        return [data.unit(np.random.default_rng(seed).standard_normal((7, 32))).astype("f") for seed in seeds]

    encode_queries = encode_pages

    def split(self, text):
        return [text] * bool(text)


class Site:
    def __init__(self, folder, kind, options):
        self.docs, self.address, self.name = folder / "docs", f"{kind}:{folder}/pages.db", "docs"
        self.options = "--model", "stand-in", "--method", "ward", "--keep", 0.5, *options
        self.docs.mkdir()

    def fill(self, **texts):
        for path in self.docs.iterdir():
            path.unlink()
        for name, text in texts.items():
            (self.docs / f"{name}.txt").write_text("\f".join(text.split()))

    def command(self, *words, code=0):
        return run(*words, "--db", self.address, "--collection", self.name, "--json", code=code)

    def index(self, code=0):
        return self.command("index", self.docs, *self.options, "--prune", code=code)

    @contextmanager
    def opened(self):
        with closing(open_database(self.address)) as database:
            yield database, indexing.opened(database, self.name, Model(None))

    def contents(self):
        with self.opened() as (database, collection):
            pages = [
                page
                for span in database.spans(collection, 100)
                for page in database.read(collection, span, vectors=True)
            ]
        return {
            page.id: (
                page.payload.get("digest"),
                len(page.vectors.get(shelf.FIELD, ())),
                [len(made.facets) for made in page.derived.values()],
                page.difference,
            )
            for page in pages
        }


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    monkeypatch.setattr(model, "load_encoder", lambda *_, **__: StandIn())
    few = queries.bundled()[:20]
    monkeypatch.setattr(queries, "bundled", lambda: few)


@pytest.fixture(params=SITES, ids=["edge", "qdrant", "milvus", "milvus-facets"])
def site(request, tmp_path):
    return Site(tmp_path, *request.param)


@pytest.mark.parametrize("then", ["finished", "undone"])
def test_a_run_that_is_killed_at_any_step_of_adding_replacing_and_pruning(site, then):
    before, after = {"cut": "a b c", "gone": "d e"}, {"cut": "f g", "new": "h"}
    site.fill(**after if then == "finished" else before)
    site.index()
    fresh = site.contents()
    for step in count():
        site.fill(**before)
        site.index()
        site.fill(**after)
        if not is_killed(site.index, step):
            break
        site.fill(**after if then == "finished" else before)
        site.index()
        assert site.contents() == fresh, step
    assert step > 3


def test_a_run_that_is_killed_while_it_makes_the_collection(site):
    site.fill(one="a b")
    site.index()
    fresh = site.contents()
    for step in range(4):
        site.name = f"docs{step}"
        assert is_killed(site.index, step)
        site.index()
        assert site.contents() == fresh, step


@pytest.mark.parametrize("hooked", [True, False])
def test_a_page_that_another_client_deleted_comes_back(site, hooked):
    site.fill(one="a b c", two="d")
    site.index()
    fresh = site.contents()
    for position in range(3):
        page = shelf.page_id(site.docs / "one.txt", position)
        with site.opened() as (database, collection):
            if hooked or "qdrant" in site.address:
                database.delete(collection, [page])
            else:
                with closing(MilvusClient(site.address.removeprefix("milvus:"))) as stock:
                    stock.load_collection(site.name)
                    stock.delete(site.name, filter=f"page_id == {page}")
        assert site.index()["replaced"] == [str(site.docs / "one.txt")]
        assert site.contents() == fresh


def test_pages_of_the_last_release_are_searched_and_then_replaced_once(site):
    site.fill(one="a b")
    site.index()
    fresh, path = site.contents(), site.docs / "one.txt"
    payload = {"file": str(path), "page": 1, "digest": next(iter(fresh.values()))[0], "text": "a"}
    with site.opened() as (database, collection):
        vectors = {shelf.FIELD: StandIn().encode_pages(["a"])[0]}
        database.write(collection, [Page(shelf.page_id(path, at), vectors, payload) for at in (0, 1, 40)])
    assert site.command("search", "a")["hits"][0]["snippet"] == "a"
    assert (site.index()["replaced"], site.index()["unchanged"]) == ([str(path)], [str(path)])
    assert site.contents() == fresh


def test_an_unchanged_folder_loads_no_model_and_writes_nothing(site, monkeypatch):
    monkeypatch.setattr(indexing, "_PAGES_A_FLUSH", 8)
    monkeypatch.setattr(indexing, "_MOST_IN_MEMORY", 1)
    site.fill(long=" ".join(map(str, range(35))), short="a")
    assert site.index()["pages"] == 36
    monkeypatch.setattr(model, "load_encoder", None)
    assert not is_killed(site.index, 0)


def test_prune_empties_a_folder_and_spares_its_neighbours(site, tmp_path):
    site.fill(one="a b")
    for name in ("docs2.txt", "linked.txt"):
        (tmp_path / name).write_text(name)
    (site.docs / "link.txt").symlink_to(tmp_path / "linked.txt")
    site.command("index", site.docs, tmp_path / "docs2.txt", *site.options)
    (tmp_path / "docs2.txt").unlink()
    site.fill()
    (site.docs / "notes.odt").touch()
    result = site.index()
    assert [Path(file).name for file in result["removed"]] == ["one.txt", "linked.txt"]
    assert result["skipped"] == {str(site.docs / "notes.odt"): "of another suffix"}
    assert [hit["snippet"] for hit in site.command("search", "a")["hits"]] == ["docs2.txt"]


def test_a_visual_model_passes_over_the_html_in_a_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(StandIn, "resolution", 100)
    site = Site(tmp_path, "qdrant-edge", [])
    pdfs.write(site.docs / "a.pdf", ["words"])
    (site.docs / "b.html").write_text("<p>words")
    assert site.index()["skipped"] == {str(site.docs / "b.html"): "for text models"}


@pytest.mark.parametrize("resolution", [None, 100])
def test_all_of_a_long_text_is_stored(site, monkeypatch, resolution):
    monkeypatch.setattr(StandIn, "resolution", resolution)
    words = [f"word{number}" for number in range(9000)]
    monkeypatch.setattr("magic_vdb.documents.pdf.text", lambda *_: " ".join(words))
    pdfs.write(site.docs / "dense.pdf", ["dense"])
    site.index()
    with site.opened() as (database, collection):
        [hits] = database.search(collection, shelf.FIELD, StandIn().encode_queries(["a"]), 20)
    assert sorted(word for hit in hits for word in hit.payload["text"].split()) == sorted(words)


@pytest.mark.parametrize(
    ("named", "message"), [("a.txt b.odt", "must end in"), ("a.txt c.txt", "no file or folder"), ("empty", "no files")]
)
def test_inputs_are_checked_before_a_model_or_a_database_is_opened(tmp_path, monkeypatch, named, message):
    monkeypatch.setattr(model, "load_encoder", None)
    site = Site(tmp_path, "qdrant", [])
    (tmp_path / "empty").mkdir()
    for name in ("a.txt", "b.odt"):
        (tmp_path / name).write_text("words")
    assert message in site.command("index", *(tmp_path / n for n in named.split()), *site.options, code=1)["error"]
    assert not (tmp_path / "pages.db").exists()
