"""Each page's samples run, in order: its Python, and its `magic-vdb` commands. Its links lead somewhere."""

import re
import runpy
import shlex
import shutil
from contextlib import closing
from pathlib import Path
from string import Template

import numpy as np
import pandas
import pymilvus
import pytest
import qdrant_client
from milvus_lite.server_manager import server_manager_instance

from magic_vdb import Calibration, Compressor
from magic_vdb.compression import methods
from magic_vdb.documents import queries as query_files
from tests import data
from tests.documents import byaldi
from tests.documents.conftest import COLBERT, colbert, few_bundled_queries  # noqa: F401
from tests.documents.shell import run
from tests.qdrant.shapes import multi
from tests.rigs import qdrant as rig
from tests.stored import store

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", MANUAL, ids=lambda path: path.name)


def blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def given():
    """What the samples take a reader to have."""
    pages = data.pages(12, dim=128)
    queries = data.queries(pages, 24)
    calibration = Calibration.build(queries, pages, model=COLBERT)
    hinted = {"vectors": data.page(0, 1030, 128), "attention": np.random.default_rng(0).random(1030)}
    named = {"pages": pages, "queries": queries, "query": queries[0], "texts": ["Camels store fat in their humps."]}
    return named | hinted | {"calibration": calibration, "compressor": Compressor(calibration)}


def lay_out(folder, given, url):
    (folder / "papers").mkdir()
    for number, text in enumerate(["Recall is the share of relevant pages found.", "Net debt fell in 2024."]):
        (folder / "papers" / f"{number}.txt").write_text(text)
    (folder / "english.csv").write_text("query\n" + "\n".join(query.text for query in query_files.bundled()))
    np.savez(folder / "french.npz", *given["queries"])
    np.savez(folder / "held-out.npz", *(data.query(given["pages"][at % 12], 100 + at) for at in range(40)))
    np.savez(folder / "more.npz", *given["pages"][:2])
    pandas.DataFrame({"embedding": map(list, given["pages"])}).to_parquet(folder / "pages.parquet")
    byaldi.write(folder / ".byaldi" / "papers", given["pages"], COLBERT)
    given["calibration"].save(folder / "colbert.safetensors")
    with closing(qdrant_client.QdrantClient(url, check_compatibility=False)) as stock:
        stock.create_collection("pages", multi(128))
        stock.upload_collection("pages", [page.tolist() for page in given["pages"]], ids=range(12), wait=True)


@pytest.mark.filterwarnings("ignore:Failed to obtain server version")
@pytest.mark.usefixtures("colbert", "few_bundled_queries")
@pytest.mark.parametrize("page", [page for page in MANUAL[3:] if blocks(page)], ids=lambda path: path.name)
def test_the_samples_run(page, given, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, variables = dict(given), {}
    with closing(rig.Engine(tmp_path)) as engine, rig.serve(engine) as address:
        lay_out(tmp_path, given, url := f"http://127.0.0.1:{address['port']}")
        names["existing_client"] = qdrant_client.QdrantClient(":memory:")
        if "search_pages" in page.read_text():
            store("milvus:pages.db", "colpali", "vector", given["pages"][:1])
            names["existing_milvus_client"] = pymilvus.MilvusClient("pages.db")
        for language, text in blocks(page):
            text = text.replace("http://localhost:6333", url).replace('"doc_id"', '"page_id"')
            if language == "python":
                exec(text, names)
                continue
            for words in filter(None, (shlex.split(line, comments=True) for line in text.splitlines())):
                if words[0] == "magic-vdb":
                    run(*(Template(word).substitute(variables) for word in words[1:]))
                elif "=" in words[0]:
                    variables.update([words[0].split("=", 1)])
    server_manager_instance.release_server(str(tmp_path / "pages.db"))


@pytest.mark.usefixtures("colbert", "few_bundled_queries")
def test_the_readme_runs_unaltered_with_nothing_given(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "docs", "docs")
    [program] = (text for language, text in blocks(ROOT / "README.md") if language == "python")
    shell = "".join(text for language, text in blocks(ROOT / "README.md") if language == "sh")
    exec(program, {})
    assert capsys.readouterr().out == "Camels store fat in their humps.\n"
    commands = re.findall(r"^magic-vdb (.*)", shell, re.MULTILINE)
    *_, found = (run(*shlex.split(command)) for command in commands)
    assert "recall" in found


def test_the_api_reference_is_what_the_docstrings_give():
    assert runpy.run_path(ROOT / "scripts/reference.py")["page"]() == (ROOT / "docs/api.md").read_text()


def test_a_method_takes_one_new_file(tmp_path, monkeypatch, request):
    [(_, source)] = blocks(ROOT / "docs/architecture.md")
    (tmp_path / "turns.py").write_text(source)
    monkeypatch.setattr(methods, "__path__", [*methods.__path__, str(tmp_path)])
    methods.by_name.cache_clear()
    request.addfinalizer(methods.by_name.cache_clear)
    [facets] = Compressor(method="turns").compress([page := data.page(0)])
    np.testing.assert_allclose(facets, data.unit(page.reshape(10, 4, -1).mean(0)), atol=1e-5)


@every_page
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = (page.parent / file).read_text() if file else page.read_text()
        headings = [
            re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-") for title in re.findall(r"#+ (.*)", target)
        ]
        assert anchor in ["", *headings], file
