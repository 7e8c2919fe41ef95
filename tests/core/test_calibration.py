import json

import numpy as np
import pytest
import safetensors.numpy

from magic_vdb import Calibration, CalibrationError, Compressor, Fit, PageError, Ward
from magic_vdb.calibration.calibration import _winner
from magic_vdb.calibration.tokens import select_pool
from tests import data

PAGES = data.pages(8)


def test_a_saved_calibration_loads_the_same(calibration, tmp_path):
    calibration.save(tmp_path / "c.safetensors")
    loaded = Calibration.load(tmp_path / "c.safetensors")
    assert (loaded.model, loaded.dim, loaded.fingerprint) == ("made-up", data.DIM, calibration.fingerprint)
    assert (loaded.method, loaded.scores) == (calibration.method, calibration.scores)
    np.testing.assert_array_equal(*(Compressor(c, method="fit").compress(PAGES[:1])[0] for c in (loaded, calibration)))
    assert [path.name for path in tmp_path.iterdir()] == ["c.safetensors"]


def test_the_same_input_gives_the_same_fingerprint():
    first, again, other = (Calibration.build(data.queries(PAGES, n), PAGES).fingerprint for n in (20, 20, 21))
    assert first == again != other


def test_the_method_that_measures_best_is_recorded(monkeypatch):
    monkeypatch.setattr(Fit, "compress", lambda _, batch, tokens: -batch.patches[:, : batch.slots.shape[1]])
    built = Calibration.build(data.queries(PAGES, 40), PAGES)
    assert built.scores["fit"] < min(built.scores["magic"], built.scores["ward"])
    assert built.scores[built.method] == max(built.scores.values())


@pytest.mark.parametrize(
    ("leads", "method"), [([0.3, -0.1, 0, 0.1, 0], "fit"), ([0.3, -0.1, 0, 0.1, 0] * 40, "ward"), ([0] * 5, "fit")]
)
def test_a_lead_that_may_be_chance_does_not_displace_fit(leads, method):
    fit = np.full(len(leads), 0.6)
    assert _winner({"ward": fit + leads, "fit": fit}) == method


def test_100_000_queries_are_sampled():
    built = Calibration.build(data.queries(PAGES, 1000) * 100, iter(PAGES))
    assert [len(rows) for rows in built.tokens] == [1000, 4000, 128, 1000]


def test_each_pool_rule_picks_as_it_says():
    near, far = data.unit(PAGES[0][0] + 0.01 * data.page(1, rows=1500)), data.page(2, rows=1)
    tokens = np.concatenate([near, far])
    assert (select_pool(tokens, PAGES[0], "diverse")[1] == far).all()
    assert (select_pool(tokens, PAGES[0], "activation") @ PAGES[0][0]).min() > 0.99
    assert (select_pool(tokens, PAGES[0], "random") == tokens[:1000]).all()


def test_bad_input_is_named():
    queries = data.queries(PAGES, 20)
    with pytest.raises(CalibrationError, match="at least 20 queries, got 19"):
        Calibration.build(queries[1:], PAGES)
    with pytest.raises(CalibrationError, match="at least 2 pages, got 0"):
        Calibration.build(queries, [])
    with pytest.raises(PageError, match="query 20 has NaN"):
        Calibration.build([*queries, queries[0] * np.nan], PAGES)
    with pytest.raises(PageError, match=r"page \d has dimension 64, expected 48"):
        Calibration.build(queries, data.pages(2, dim=64))


def with_header(header):
    return safetensors.numpy.save({"pool": PAGES[0]}, {"magic_vdb": json.dumps(header)})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda good: b"", "truncated"),
        (lambda good: good[:100], "truncated"),
        (lambda good: good[:-1], "truncated"),
        (lambda good: b"\x80\x04 a pickle", "not a safetensors file"),
        (lambda good: safetensors.numpy.save({"weight": PAGES[0]}), "not a magic-vdb calibration"),
        (lambda good: good[:-1] + bytes([good[-1] ^ 1]), "does not match its fingerprint"),
        (lambda good: with_header({"version": 99}), "version 99.*upgrade"),
        (lambda good: with_header({"version": 1}), "damaged"),
        (lambda good: with_header([]), "damaged"),
    ],
)
def test_a_bad_file_is_named(calibration, tmp_path, spoil, message):
    (tmp_path / "bad").write_bytes(spoil(calibration.to_bytes()))
    with pytest.raises(CalibrationError, match=f"bad .*{message}"):
        Calibration.load(tmp_path / "bad")


@pytest.mark.parametrize(("lean", "method"), [(0, Fit(lift=0)), (1.5, Ward())])
def test_without_queries_fit_is_chosen_unless_all_patches_lean_one_way(lean, method):
    pages = [data.unit(page + lean * data.page(99, 1)) for page in data.pages(20)]
    calibration = Calibration.from_bytes(Calibration.build(None, pages).to_bytes())
    assert Compressor(calibration).settings.method == method
    assert Compressor(calibration, method=Fit()).settings.method == Fit()
