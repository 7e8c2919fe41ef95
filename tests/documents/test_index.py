"""From files to answers, with the real ColBERTv2."""

import subprocess
import sys

import numpy as np
import pytest
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from PIL import Image

from magic_vdb import Compressor
from magic_vdb.documents import files, queries, samples
from magic_vdb.encoders import sentence_transformers_pooler
from magic_vdb.encoders.model import Model
from tests.documents.conftest import COLBERT
from tests.documents.shell import run


def write_pdf(path, *texts):
    with PdfPages(path) as pdf:
        for text in texts:
            (figure := Figure()).text(0.05, 0.5, text)
            pdf.savefig(figure)


@pytest.mark.parametrize(("kind", "more"), [("qdrant-edge", []), ("milvus", []), ("milvus", ["--no-keep-originals"])])
def test_index_search_and_index_again(kind, more, tmp_path, colbert, monkeypatch):
    few = queries.bundled()[::8]
    monkeypatch.setattr(queries, "bundled", lambda: few)
    monkeypatch.setattr(files, "MAX_TEXT_BYTES", 10_000)
    (docs := tmp_path / "docs").mkdir()
    write_pdf(
        docs / "zoo.pdf", "Penguins huddle to survive the Antarctic winter.", "", "Camels store fat in their humps."
    )
    long = "The committee met and adjourned. " * 90 + "Finally, \x1b[31m sourdough needs a lively starter."
    (docs / "long.TXT").write_text(long, "utf-16")
    (docs / "broken.pdf").write_bytes(b"%PDF-1.4 nothing")
    (docs / "huge.md").write_text("x" * 10_001)
    (docs / "._zoo.pdf").write_bytes(b"hidden")
    Image.new("RGB", (9, 9)).save(docs / "scan.pdf")
    where = "--db", f"{kind}:{tmp_path}/pages.db", "--collection", "docs"

    def best(text):
        hit = run("search", text, *where, "--limit", 1, "--json")["hits"][0]
        return hit["file"].rpartition("/")[2], hit["page"], hit["snippet"]

    first = run("index", docs, *where, "--model", COLBERT, "--keep", 0.5, *more, "--json", code=1)
    assert (len(first["added"]), first["pages"]) == (2, 4)
    assert ["broken" in first["failed"][str(docs / "broken.pdf")], len(first["failed"])] == [True, 3]
    assert best("desert animal with a hump") == ("zoo.pdf", 3, "Camels store fat in their humps.")
    assert "sourdough" in best("baking sourdough bread")[2]
    shown = run("search", "sourdough committee", *where)
    assert (shown.count("long.TXT, page 1"), "\x1b" in shown) == (1, False)

    write_pdf(docs / "zoo.pdf", "Owls hunt mice at night.")
    again = run("index", docs / "zoo.pdf", docs / "long.TXT", *where, "--json")
    assert (again["replaced"], again["unchanged"]) == ([str(docs / "zoo.pdf")], [str(docs / "long.TXT")])
    assert [hit["snippet"] for hit in run("search", "camels", *where, "--json")["hits"] if "zoo" in hit["file"]] == [
        "Owls hunt mice at night."
    ]
    assert first["blank"] == {str(docs / "zoo.pdf"): [2]}
    (docs / "zoo.pdf").rename(docs / "birds.pdf")
    (docs / "bare.txt").write_bytes("Penguins huddle".encode("utf-16-le"))
    pruned = run("index", docs, *where, "--prune", "--json", code=1)
    assert (pruned["removed"], pruned["added"]) == ([str(docs / "zoo.pdf")], [str(docs / "birds.pdf")])
    assert "byte-order mark" in pruned["failed"][str(docs / "bare.txt")]
    assert not any("zoo" in hit["file"] for hit in run("search", "owls", *where, "--json")["hits"])
    assert "is for the model" in run("index", docs, *where, "--model", "another/model", code=1)
    assert "migrate --rebuild" in run("index", docs, *where, "--keep", 0.2, code=1)
    assert "visual model" in run("search", "owls", *where, "--heatmaps", tmp_path, code=1)


def test_a_sample_fills_up_from_the_longest_file(tmp_path, colbert):
    write_pdf(tmp_path / "long.pdf", *(f"page number {at}" for at in range(30)))
    (tmp_path / "short.txt").write_text("one page")
    (tmp_path / "broken.pdf").touch()
    titles = samples.from_files([tmp_path], Model(COLBERT), 20)
    assert len(titles) == 20
    assert max(int(title.rpartition(" ")[2]) for title in titles) > 20


@pytest.mark.parametrize("text", ["word " * 1500, "检索" * 700, "a.b,c;" * 400, "short"])
def test_a_long_page_is_split_and_never_cut_short(colbert, text):
    parts = colbert.split(text)
    assert "".join(parts).replace(" ", "") == text.replace(" ", "")
    assert max(len(colbert._model.tokenizer.tokenize(part)) for part in parts) <= 509


def test_attention_lines_up_with_the_rows_and_the_pooler_is_accepted(colbert):
    text = "Penguins, unlike camels, huddle to survive the winter."
    page = colbert.inspect_page(text, attention=True)
    np.testing.assert_allclose(page.vectors, colbert.encode_pages([text])[0], atol=1e-4)
    assert (page.grid, len(page.attention)) == (None, len(page.vectors))
    pooler = sentence_transformers_pooler(Compressor(facets=3))
    [pooled] = colbert._model.encode_document([text], token_pooling=pooler)
    np.testing.assert_allclose(pooled, Compressor(facets=3).compress([page.vectors])[0], atol=1e-4)
    assert len(colbert._model.encode_query(["penguins"], token_pooling=pooler)[0]) == 32


def test_help_imports_nothing_heavy():
    check = "import sys, magic_vdb.cli; assert not {'numpy', 'pydantic', 'torch'} & sys.modules.keys()"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
