from functools import cache

import pytest

from magic_vdb.documents import queries
from magic_vdb.encoders import load_encoder, model

COLBERT = "colbert-ir/colbertv2.0"
_loaded = cache(lambda name: load_encoder(name))


@pytest.fixture
def colbert(monkeypatch, tmp_path):
    """Commands share one copy of the model, and cache into the test's own folder."""
    monkeypatch.setattr(model, "load_encoder", lambda name, **_: _loaded(name))
    monkeypatch.setattr("magic_vdb.evaluation.cache.folder", lambda: tmp_path / "cache")
    return _loaded(COLBERT)


@pytest.fixture
def few_bundled_queries(monkeypatch):
    few = queries.bundled()[::10]
    monkeypatch.setattr(queries, "bundled", lambda: few)
