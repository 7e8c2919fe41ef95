"""Each program under examples/ runs, and prints what it should."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from milvus_lite.server_manager import server_manager_instance
from qdrant_client import models as m

from magic_vdb import Calibration, Compressor
from magic_vdb_qdrant import QdrantClient
from tests import data
from tests.documents.conftest import colbert, few_bundled_queries  # noqa: F401
from tests.documents.shell import run
from tests.qdrant.shapes import dense, multi, where
from tests.rigs import qdrant as rig

EXAMPLES = Path(__file__).parents[1] / "examples"
RETRIEVED = "Net debt fell to 2.1 billion in 2024.\nThe canteen now opens at eight.\n"
PRINTS = {
    "import_vectors": "zoo-2 Penguins huddle",
    "langchain_retriever": RETRIEVED,
    "llama_index_retriever": RETRIEVED,
    "hybrid_tenants": "fusion of all three: facets>originals, tenants ['acme']\n"
    "rescoring many: facets>originals, tenants ['acme']\n"
    "rescoring a few: originals, tenants ['acme']\n",
}


@pytest.mark.usefixtures("colbert", "few_bundled_queries")
@pytest.mark.parametrize("name", PRINTS)
def test_a_python_example(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(str(EXAMPLES / f"{name}.py"))
    server_manager_instance.release_all()
    assert PRINTS[name] in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:Failed to obtain server version")
@pytest.mark.skipif(not shutil.which("npm"), reason="it needs Node.js")
@pytest.mark.parametrize("summary", ["learned", "plain"])
def test_qdrants_javascript_client_finds_what_the_hook_does(summary, learned, tmp_path, monkeypatch):
    calibration = learned if summary == "learned" else Calibration(learned.tokens, reach=learned.reach)
    pages, engine = data.pages(400, rows=12), rig.Engine(tmp_path)
    monkeypatch.chdir(tmp_path)
    with rig.serve(engine) as address:
        client, url = QdrantClient(**address, compressor=Compressor(calibration)), f"http://127.0.0.1:{address['port']}"
        client.create_collection("c", {"page": multi(), "dense": dense()})
        vectors = ({"page": page, "dense": page.mean(0)[:4].tolist()} for page in pages)
        client.upload_collection("c", vectors, ({"tenant": f"t{at % 3}"} for at in range(400)), range(400), wait=True)
        query, near = 3 * data.query(pages[7]), pages[9].mean(0)[:4].tolist()
        Path("query.json").write_text(json.dumps({"tokens": query.tolist(), "dense": near, "tenant": "t1"}))
        Path("request.json").write_text(run("request", f"qdrant:{url}", "c", "--save-calibration", "c.safetensors"))
        files = "request.json", "c.safetensors", "query.json"
        found = json.loads(subprocess.check_output(["node", EXAMPLES / "javascript/search.js", url, "c", *files]))

        def hits(**request):
            return {hit.id: pytest.approx(hit.score, abs=1e-4) for hit in client.query_points("c", **request).points}

        stages = [
            m.Prefetch(query=near, using="dense", limit=10),
            m.Prefetch(query=query.tolist(), using="page", limit=10),
        ]
        found = {name: {hit["id"]: hit["score"] for hit in some} for name, some in found.items()}
        assert found["plain"] == hits(query=query, using="page")
        assert found["filtered"] == hits(query=query, using="page", query_filter=where("tenant", "t1"))
        # Fused ranks tie in pairs, and the engine may cut a pair either way.
        fused = hits(prefetch=stages, query=m.FusionQuery(fusion="rrf"), query_filter=where("tenant", "t1"), limit=20)
        assert found["hybrid"] == {key: fused[key] for key in found["hybrid"]}
        assert list(found["hybrid"].values()) == list(fused.values())[:10]
        assert list(client.counters.paths) == ["summary>facets>originals"]

        np.save("query.npy", query)
        exact = run("request", f"qdrant:{url}", "c", "--query", "query.npy", "--json")
        client.query_points("c", query, "page")
        assert exact["prefetch"] == engine.last_request.model_dump(mode="json", exclude_none=True)["prefetch"]
        sent = exact["prefetch"][0]["prefetch"][0]["query"]["nearest"]
        np.testing.assert_allclose(Calibration.load("c.safetensors").query_summary(query), sent, atol=1e-6)
    engine.close()
