"""The migration commands, on each embedded database."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from magic_vdb.cli import app
from tests import data
from tests.stored import store


@pytest.mark.parametrize("kind", ["qdrant-edge", "qdrant", "milvus"])
def test_an_operators_whole_day(kind, tmp_path, calibration):
    address, pages = f"{kind}:{tmp_path}/pages.db", data.pages(9)
    store(address, "c", "page", pages, {"title": "[red]"})
    calibration.save(tmp_path / "c.safetensors")
    np.savez(tmp_path / "q.npz", *data.queries(pages, 5))

    def run(command, *options, code=0):
        result = CliRunner().invoke(app, [command, address, "c", *map(str, options)])
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in options else result.output

    settings = [
        "--keep",
        0.2,
        "--calibration",
        tmp_path / "c.safetensors",
        *["--page-key", "page_id"] * (kind == "milvus"),
    ]
    assert "expected time" in run("migrate", *settings, "--dry-run")
    assert run("status", "--json")["state"] == "uncompressed"
    assert "magic-vdb migrate" in run("verify", "--json", code=1)["error"]
    assert run("migrate", *settings, "--no-cutover", "--json")["state"] == "building"
    assert "keep is 0.2, not 0.5" in run("migrate", "--keep", 0.5, code=1)
    assert "100.0% of exact search" in run("cutover", "--queries", tmp_path / "q.npz", "--min-agreement", 0.9)
    tuned = run("tune", "--queries", tmp_path / "q.npz", "--report", tmp_path / "new" / "tuning.html", "--json")
    assert (tuned["source"], tuned["chosen"]["recall"]["mean"]) == ("given", 1)
    assert "give a recall of <b>1.000</b>" in (tmp_path / "new" / "tuning.html").read_text()
    assert "200 queries (pages)" in run("tune")
    assert run("rollback", "--json")["state"] == "rolled_back"
    assert run("migrate", "--json")["facets"]["pages"] == 9
    assert "--yes" in run("finalize", code=1)
    assert run("verify", "--json")["ok"]
    assert "facets_alone" in run("finalize", "--yes")
