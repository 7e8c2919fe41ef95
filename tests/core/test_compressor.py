import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_info

from magic_vdb import Calibration, Compressor, Magic, MagicError, PageError, SettingsError
from magic_vdb.compression.budget import Budget
from magic_vdb.compression.method import QueryTokens
from magic_vdb.pages import MAX_ROWS
from tests import data

PAGE = data.page(0, rows=50)
every_method = pytest.mark.parametrize("method", ["fit", "magic", "ward", "kmeans"])


def read_only(page):
    page = page.copy()
    page.flags.writeable = False
    return page


def values(page):
    return [[float(value) for value in (row.tolist() if hasattr(row, "tolist") else row)] for row in page]


FORMS = {
    "list": lambda page: page.tolist(),
    "list of tensors": lambda page: list(torch.tensor(page).bfloat16()),
    "float64": lambda page: page.astype(np.float64),
    "float16": lambda page: page.astype(np.float16),
    "big-endian": lambda page: page.astype(">f4"),
    "bfloat16": lambda page: torch.tensor(page).bfloat16(),
    "requiring grad": lambda page: torch.tensor(page, requires_grad=True),
    "read-only": read_only,
    "not contiguous": lambda page: np.asfortranarray(page.repeat(2, 0))[::2],
    "padded": lambda page: np.pad(page, ((3, 60), (0, 0))),
}


@every_method
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_page_gives_the_same_facets(calibration, method, form):
    exact_in_every_type = np.round(PAGE * 128) / 128
    compressor, given = Compressor(calibration, method=method), FORMS[form](exact_in_every_type)
    before = values(given)
    [facets] = compressor.compress([given])
    assert (facets.shape, facets.dtype) == ((5, data.DIM), np.float32)
    np.testing.assert_array_equal(facets, compressor.compress([exact_in_every_type])[0])
    assert values(given) == before


@every_method
def test_a_padded_batch_counts_real_rows_only(calibration, method):
    batch = torch.zeros(2, 90, data.DIM)
    batch[0, :50], batch[1, -20:] = torch.tensor(PAGE), torch.tensor(PAGE[:20])
    assert [len(facets) for facets in Compressor(calibration, method=method).compress(batch)] == [5, 2]


@every_method
def test_degenerate_pages(calibration, method):
    same = PAGE[:1].repeat(30, 0)
    one, copies = Compressor(calibration, method=method).compress([PAGE[:1], same])
    np.testing.assert_array_equal(one, PAGE[:1])
    np.testing.assert_allclose(copies, same[:3], atol=1e-3)
    [whole] = Compressor(calibration, method=method, facets=500).compress([PAGE])
    np.testing.assert_array_equal(whole, PAGE)
    assert not np.shares_memory(whole, PAGE)
    assert Compressor(calibration, method=method).compress([]) == []


@every_method
@pytest.mark.parametrize("scale", [1e-3, 40])
def test_facets_keep_the_scale_of_a_page_that_is_not_normalised(calibration, method, scale):
    plain, scaled = Compressor(calibration, method=method).compress([PAGE, scale * PAGE])
    np.testing.assert_allclose(scaled / scale, plain, atol=2e-3)


@every_method
@pytest.mark.parametrize("dim", [48, 320, 4096])
def test_any_dimension(method, dim):
    page = data.page(0, dim=dim)
    tokens = data.query(page, tokens=100)
    [facets] = Compressor(Calibration(QueryTokens(tokens, tokens[9:], tokens[:9])), method=method).compress([page])
    assert facets.shape == (4, dim)
    assert (page @ facets.T).max(1).min() > 0.5


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        (np.where(np.arange(50)[:, None] == 9, np.nan, PAGE), "has NaN in row 9"),
        (np.where(np.arange(50)[:, None] == 2, -np.inf, PAGE), "has infinity in row 2"),
        (PAGE.astype(np.float64) * 1e60, "has a value that overflows"),
        ([[1.0] * 48, [1.0] * 47], "is ragged"),
        ([], "is empty"),
        (np.zeros((0, 48)), "is empty"),
        (np.zeros((4, 48)), "has only zeros"),
        (PAGE[:, :40], "has dimension 40, expected 48"),
        (PAGE[0], r"must have the shape \(rows, dimension\)"),
        (PAGE[None], "must have .* remove the batch axis"),
        ("text", "must hold real numbers"),
        (None, "must hold real numbers"),
        (np.broadcast_to(PAGE[0], (10**9, 48)), "has 1,000,000,000 rows, past the limit of 32,768"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_page_is_named_with_its_cause(page, cause):
    with pytest.raises(PageError, match=f"page 1 {cause}") as caught:
        Compressor().compress([PAGE, page])
    assert isinstance(caught.value, MagicError)
    assert isinstance(caught.value, ValueError)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@every_method
def test_memory_is_bounded_at_the_row_limit(calibration, method):
    page = data.page(0, rows=MAX_ROWS)
    tracemalloc.start()
    [facets] = Compressor(calibration, method=method, keep=0.02, workers=1).compress([page])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(facets) == 656
    assert peak < 400e6


@pytest.mark.parametrize("facets", [1, 2, 4096])
def test_a_page_in_parts_still_meets_its_budget(calibration, facets):
    [made] = Compressor(calibration, method="magic", facets=facets).compress([data.page(0, rows=4097)])
    assert made.shape == (facets, data.DIM)


@pytest.mark.parametrize(("keep", "rows", "count"), [(0.07, 100, 7), (0.1, 1030, 103), (0.1, 1031, 104), (1e-9, 5, 1)])
def test_the_budget_rounds_up_in_decimal(keep, rows, count):
    assert Budget(keep=keep).count(rows) == count


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": 0}, "keep"),
        ({"keep": 1.5}, "keep"),
        ({"keep": float("nan")}, "keep"),
        ({"facets": 0}, "facets"),
        ({"keep": 0.1, "facets": 3}, "either keep or facets"),
        ({"method": "kmeanz"}, "'fit', 'kmeans', 'magic'"),
        ({"method": "fit"}, "needs a calibration"),
        ({"workers": 0}, "workers"),
        ({"device": "abacus"}, "device"),
        ({"calibration": "file.safetensors"}, "Calibration"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(SettingsError, match=message):
        Compressor(**options)


def test_the_default_method_is_the_calibrations_or_ward(calibration):
    assert Compressor().method == "ward"
    assert Compressor(Calibration(calibration.tokens, method="magic")).method == "magic"


@every_method
@settings(max_examples=15)
@given(sizes=st.lists(st.integers(1, 70), min_size=2, max_size=8), keep=st.sampled_from([0.05, 0.1, 0.5, 0.99]))
def test_facets_depend_on_neither_neighbours_nor_threads(calibration, method, sizes, keep):
    pages = [data.page(seed, rows) for seed, rows in enumerate(sizes)]
    together = Compressor(calibration, method=method, keep=keep, workers=3).compress(pages)
    for page, facets in zip(pages, together, strict=True):
        [alone] = Compressor(calibration, method=method, keep=keep, workers=1).compress([page])
        assert len(facets) == Budget(keep=keep).count(len(page))
        np.testing.assert_allclose(facets, alone, atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("method", ["fit", "magic", "ward", Magic(entropy=0.01, temperature=0.01, readout=False)])
def test_torch_agrees_with_numpy(calibration, method):
    pages = data.pages(12, rows=60)
    on_numpy, on_torch = (Compressor(calibration, method=method, device=d).compress(pages) for d in (None, "cpu"))
    for left, right in zip(on_numpy, on_torch, strict=True):
        assert right.dtype == np.float32
        np.testing.assert_allclose(left, right, atol=1e-3)


def test_a_compressor_pickles_and_threads_share_it(calibration):
    compressor, pages, blas = Compressor(calibration, method="fit"), data.pages(6), threadpool_info()
    expected = pickle.loads(pickle.dumps(compressor)).compress(pages)
    with ThreadPoolExecutor(8) as pool:
        for facets in pool.map(compressor.compress, [pages] * 8):
            assert all(map(np.array_equal, facets, expected))
    assert threadpool_info() == blas


def test_the_core_loads_neither_torch_nor_a_database_client():
    program = (
        "import sys, magic_vdb, magic_vdb.cli; magic_vdb.Compressor().compress([[[1, 0], [0, 1]]]);"
        "print({'torch', 'qdrant_client'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(MagicError, match=r"pip install 'magic-vdb\[torch\]'"):
        Compressor(device="cuda")
