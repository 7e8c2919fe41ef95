"""Each method against an independent statement of it."""

import numpy as np
import ot
import pytest
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.cluster.vq import kmeans2
from scipy.special import softmax

from magic_vdb import Compressor, Fit, KMeans, Magic
from magic_vdb.compression.batch import Batch, Part, placed
from magic_vdb.compression.method import QueryTokens
from magic_vdb.compression.methods import fit
from magic_vdb.compression.probes import QueryModel
from magic_vdb.compression.transport import sinkhorn
from tests import data

PAGE = data.page(3, rows=90)


def pot_plan(facets, source, entropy, iterations):
    """POT scales its second marginal first, so ours is the second."""
    target = np.full(len(facets), source.sum() / len(facets))
    cost = 1 - facets.astype(np.float64) @ PAGE.T
    plan = ot.sinkhorn(target, source, cost, entropy, "sinkhorn_log", iterations, stopThr=0, warn=False)
    return plan / plan.sum(1, keepdims=True)


def paper_magic(pool, count, method):
    weight = softmax(pool.astype(np.float64) @ PAGE.T / method.temperature, axis=1).mean(0)
    source = np.ones(len(PAGE)) if method.source == "uniform" else len(PAGE) * weight + 1e-12
    picks = [np.argmax(PAGE @ PAGE.mean(0))]
    while len(picks) < count:
        picks.append(np.argmin((PAGE @ PAGE[picks].T).max(1)))
    facets = PAGE[picks]
    for _ in range(5):
        if method.target == "free":
            plan = softmax(facets @ PAGE.T / method.entropy, axis=0) * source
            plan /= plan.sum(1, keepdims=True)
        else:
            plan = pot_plan(facets, source, method.entropy, 5)
        facets = data.unit(0.018 * facets + 0.982 * plan @ PAGE)
    nearest = (PAGE @ facets.T).argmax(1)
    for facet in set(nearest) if method.readout else ():
        facets[facet] = data.unit((source * (nearest == facet)) @ PAGE)
    return facets


@pytest.mark.parametrize("entropy", [0.2, 0.05, 0.01, 0.001])
@pytest.mark.parametrize("iterations", [1, 5, 100])
def test_sinkhorn_agrees_with_pot(entropy, iterations):
    facets, source = data.query(PAGE, tokens=9), np.random.default_rng(0).random(90).astype(np.float32)
    plan, sums = sinkhorn(facets[None], PAGE[None], source[None], np.ones((1, 9), bool), entropy, iterations)
    np.testing.assert_allclose(
        (plan / sums)[0], pot_plan(facets, source.astype(np.float64), entropy, iterations), atol=1e-4
    )


@pytest.mark.parametrize(
    "method",
    [
        Magic(),
        Magic(source="uniform"),
        Magic(target="free"),
        Magic(readout=False),
        Magic(entropy=0.02, temperature=0.02),
    ],
    ids=["paper", "uniform source", "free target", "no readout", "sharp"],
)
def test_magic_and_its_ablations_follow_the_paper(calibration, method):
    [facets] = Compressor(calibration, method=method).compress([PAGE])
    np.testing.assert_allclose(facets, paper_magic(calibration.tokens.pool, 9, method), atol=1e-4)


@pytest.mark.parametrize("entropy", [0.05, 1e-5])
@pytest.mark.parametrize("iterations", [5, 200])
def test_magic_stays_finite_on_zero_demand_and_opposite_patches(calibration, entropy, iterations):
    token = calibration.tokens.pool[:1]
    page = np.concatenate([token, -token, -token, PAGE])
    method = Magic(entropy=entropy, temperature=1e-5, iterations=iterations)
    [facets] = Compressor(calibration, method=method, keep=0.5).compress([page])
    np.testing.assert_allclose(np.linalg.norm(facets, axis=1), 1, atol=1e-3)


def test_ward_agrees_with_scipy():
    labels = fcluster(linkage(PAGE, "ward"), 9, "maxclust")
    expected = data.unit(np.stack([PAGE[labels == label].mean(0) for label in range(1, 10)]))
    [facets] = Compressor().compress([PAGE])
    np.testing.assert_allclose(facets[(expected @ facets.T).argmax(1)], expected, atol=1e-5)


def test_fit_lowers_the_score_error_on_tokens_it_never_saw(calibration):
    page = data.pages(4)[3]
    tokens = data.query(page, seed=999, tokens=300)

    def error(method):
        [facets] = Compressor(calibration, method=method).compress([page])
        return np.mean(((tokens @ facets.T).max(1) - (tokens @ page.T).max(1)) ** 2)

    assert error("fit") < 0.5 * error("magic")


@pytest.mark.parametrize("spoil", [-1.0, np.nan])
def test_fit_keeps_its_start_when_fitting_goes_wrong(calibration, monkeypatch, spoil):
    starts = []
    monkeypatch.setattr(Fit, "_descend", lambda _, start, *rest: starts.append(start) or spoil * start)
    [facets] = Compressor(calibration, method="fit").compress([PAGE])
    np.testing.assert_allclose(facets, starts[0][0, :9], atol=1e-6)


@pytest.mark.parametrize("method", [Magic(), Magic(entropy=0.01), Fit(), KMeans()])
def test_the_torch_path_never_leaves_its_device(calibration, method):
    """A meta tensor has no data, so mixing in a host tensor or reading a value back raises."""
    batch = Batch.pad([Part(PAGE, 9), Part(PAGE[:81], 8)], on="meta")
    studied = method.study(calibration.tokens)
    facets = method.compress(batch, studied._make(placed(array, "meta") for array in studied))
    assert (facets.shape, facets.device.type, facets.dtype) == ((2, 10, data.DIM), "meta", torch.float32)


def test_kmeans_is_lloyds_algorithm_on_the_sphere():
    picks = [np.argmax(PAGE @ PAGE.mean(0))]
    while len(picks) < 9:
        picks.append(np.argmin((PAGE @ PAGE[picks].T).max(1)))
    centres = PAGE[picks]
    for _ in range(3):
        # On unit vectors, SciPy's nearest centre is the one with the largest cosine.
        centres = data.unit(kmeans2(PAGE, centres, iter=1, minit="matrix")[0])
    np.testing.assert_allclose(Compressor(method=KMeans(rounds=3)).compress([PAGE])[0], centres, atol=1e-5)


@pytest.mark.parametrize("rows", [30, 400, 1100])
def test_fit_finds_the_best_patches_along_the_axes_that_tokens_use(rows):
    """The tokens lie in 12 of 48 dimensions, so those decide every dot product."""
    tokens = data.unit(np.random.default_rng(0).standard_normal((300, 12)) @ data.page(1, 12))
    model, page = QueryModel.of(QueryTokens(tokens, tokens, tokens[:9]), 300, 0.9999), data.page(2, rows)
    page *= np.linspace(0.5, 1, rows, dtype=np.float32)[:, None]
    winners, scores = fit._best_patches(Batch.pad([Part(page, 2)], None), model)
    assert model.axes.shape == (48, 16)
    np.testing.assert_array_equal(winners[0], (model.known @ page.T).argmax(1))
    np.testing.assert_allclose(scores[0], (model.known @ page.T).max(1), atol=1e-5)
