"""The methods that read a page's grid or attention, on worked examples and against SciPy."""

import json
import math
import tracemalloc

import numpy as np
import pytest
import torch
from scipy.cluster.hierarchy import fcluster, linkage

from magic_vdb import Chunk, Compressor, EncodedPage, PageError, Prune, PruneMerge, SettingsError
from magic_vdb.pages import MAX_ROWS
from tests import data

AXES = np.eye(16, dtype=np.float32)
HINTED = ["chunk", "rows", "rows:columns", "prune", *(f"prune-merge:{p}" for p in ("text", "mixed", "charts", "auto"))]


def facets(method, page, **budget):
    return Compressor(method=method, **budget).compress([page])[0]


def assert_ward_of(made, rows, points, count):
    labels = fcluster(linkage(points, "ward"), count, "maxclust")
    expected = data.unit(np.stack([rows[labels == label].mean(0) for label in range(1, count + 1)]))
    assert len(made) == count
    np.testing.assert_allclose(made[(expected @ made.T).argmax(1)], expected, atol=1e-5)


def test_chunk_is_ward_on_vectors_and_a_position_code():
    rows = data.page(1, rows=4 + 5 * 7)
    codes = np.zeros_like(rows)
    for y, x in np.ndindex(5, 7):
        waves = [wave(at / 10_000 ** (i / 12)) for at in (x, y) for wave in (math.sin, math.cos) for i in range(12)]
        codes[4 + 7 * y + x] = data.unit(np.array(waves))
    for spatial in (0.2, 0.8):
        made = facets(Chunk(spatial=spatial), EncodedPage(rows, (5, 7, 4)), facets=6)
        assert_ward_of(made, rows, (1 - spatial) * rows + spatial * codes, 6)


def test_rows_and_columns_are_means_followed_by_the_other_tokens():
    page = EncodedPage(AXES[:8], (2, 3, 1))
    for method, lines in {"rows": [[1, 2, 3], [4, 5, 6]], "rows:columns": [[1, 4], [2, 5], [3, 6]]}.items():
        expected = [*data.unit(AXES[lines].sum(1)), AXES[0], AXES[7]]
        np.testing.assert_allclose(facets(method, page), expected, atol=1e-6)
    colpali = EncodedPage(data.page(0, rows=1030), (32, 32))
    assert [len(facets("rows", colpali)), len(facets("rows", colpali, facets=8))] == [38, 8]


def test_prune_keeps_what_is_above_the_threshold_and_always_the_best():
    page = EncodedPage(AXES[:8], attention=[2, 4, 4, 4, 5, 5, 9, 7])  # The mean is 5, and the deviation 2.
    for k, kept in {0: [6, 7], -0.25: [4, 5, 6, 7], -1: [1, 2, 3, 4, 5, 6, 7], 9: [6]}.items():
        np.testing.assert_array_equal(facets(Prune(k=k), page), AXES[kept])
    np.testing.assert_array_equal(facets(Prune(k=-1), page, facets=2), AXES[[6, 7]])
    assert len(facets("prune", EncodedPage(AXES, attention=np.ones(16)))) == 1


def test_a_protected_box_keeps_the_patches_that_it_touches():
    page = EncodedPage(AXES, (4, 4), attention=AXES[0], protected=[(0.5, 0.6, 1, 0.75)])
    np.testing.assert_array_equal(facets("prune", page), AXES[[0, 10, 11]])
    np.testing.assert_array_equal(facets("prune", page, facets=2), AXES[[10, 11]])


def test_a_patch_is_dropped_only_for_a_neighbour_that_stays():
    # Each of the first three is 20 degrees from the next. The fifth repeats the first, but not beside it.
    angles = np.radians([0, 20, 40, 180, 0])
    rows = np.stack([np.cos(angles), np.sin(angles)], 1).astype(np.float32)
    method, hints = PruneMerge(k=-9, factor=1), {"grid": (1, 5), "attention": [5, 4, 3, 2, 1]}
    np.testing.assert_array_equal(facets(method, EncodedPage(rows, **hints)), rows[[0, 2, 3, 4]])
    kept = facets(method, EncodedPage(rows, **hints, protected=[(0.2, 0, 0.4, 1)]))
    np.testing.assert_array_equal(kept, rows[[0, 1, 3, 4]])


@pytest.mark.parametrize(
    ("preset", "coverage", "k", "factor", "alpha"),
    [("text", (0.4, 0.05), -0.5, 2, 1), ("mixed", (0.3, 0.2), -0.75, 4, 1), ("charts", (0.5, 0.31), -1, 4, 0.7)],
)
def test_each_preset_is_prune_and_then_ward_and_auto_picks_it(preset, coverage, k, factor, alpha):
    rng = np.random.default_rng(0)
    rows, attention = data.unit(rng.standard_normal((48, data.DIM))), rng.random(48)
    page, kept = (
        EncodedPage(rows, (6, 8), attention, coverage=coverage),
        attention > attention.mean() + k * attention.std(),
    )
    places = np.array(list(np.ndindex(6, 8)))[kept] / 10
    distances = [
        math.sqrt(alpha * (1 - rows[kept][i] @ rows[kept][j]) + (1 - alpha) * math.dist(places[i], places[j]) ** 2)
        for i, j in zip(*np.triu_indices(kept.sum(), 1), strict=True)
    ]
    for name in (preset, "auto"):
        assert_ward_of(facets(f"prune-merge:{name}", page), rows[kept], np.array(distances), kept.sum() // factor)


@pytest.mark.parametrize(
    ("method", "given", "missing"),
    [
        ("chunk", {}, "grid"),
        ("rows", {"attention": np.ones(16)}, "grid"),
        ("prune", {"grid": (4, 4)}, "attention"),
        ("prune-merge", {}, "attention"),
        ("prune-merge:charts", {"attention": np.ones(16)}, "grid"),
        ("prune-merge:auto", {"attention": np.ones(16), "grid": (4, 4)}, "coverage"),
    ],
)
def test_a_missing_hint_is_named(method, given, missing):
    with pytest.raises(ValueError, match=f"page 0 has no {missing}"):
        facets(method, EncodedPage(AXES, **given) if given else AXES)


@pytest.mark.parametrize(
    "hint",
    [
        *({"grid": grid} for grid in [(4, 5), (4, 4, 1), (0, 4), (2.5, 2), (16,), [[1, 1]], [[16]], [[-1]], "4x4"]),
        *({"attention": values} for values in [np.ones(15), np.full(16, np.nan), np.ones((1, 16))]),
        *({"protected": boxes} for boxes in [(0, 0, 1, 1), [(0, 0, 200, 100)], [(1, 1, 0, 0)]]),
        {"coverage": (40, 5)},
    ],
    ids=lambda hint: next(iter(hint)),
)
def test_a_hint_that_does_not_fit_is_named(hint):
    with pytest.raises(PageError, match=f"page 0 has an unusable {next(iter(hint))}"):
        facets("prune", EncodedPage(AXES, **{"grid": (4, 4), "attention": np.ones(16)} | hint))


@pytest.mark.parametrize("method", HINTED)
def test_hints_survive_padding_tensors_and_a_payload(method):
    rows, attention = data.page(2, rows=38), np.random.default_rng(0).random(38)
    expected = facets(method, EncodedPage(rows, (5, 7, 2), attention, coverage=(0, 1)))
    padded, seen = torch.tensor(np.pad(rows, ((3, 4), (0, 0)))), torch.tensor(np.pad(attention, (3, 4)))
    page = EncodedPage(padded, torch.arange(5, 40).reshape(5, 7), seen, coverage=(0, 1))
    for given in (page, EncodedPage.of(padded, json.loads(json.dumps(page.payload())))):
        np.testing.assert_allclose(facets(method, given), expected, atol=1e-6)
    np.testing.assert_array_equal(facets("ward", page), facets("ward", rows))


@pytest.mark.parametrize("method", ["chunk", "rows", "prune", "prune-merge:charts"])
def test_memory_is_bounded_at_the_row_limit(method):
    page = EncodedPage(data.page(0, rows=MAX_ROWS), (128, 256), np.random.default_rng(0).random(MAX_ROWS))
    tracemalloc.start()
    made = facets(method, page, facets=100, workers=1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (len(made), peak < 400e6) == (100, True)


@pytest.mark.parametrize("method", ["rows:diagonals", "ward:fast", "prune-merge:tables"])
def test_an_unknown_variant_is_refused(method):
    with pytest.raises(SettingsError, match=r"variants|should be"):
        Compressor(method=method)
